"""One segment in, one update and its statistics out."""

import math
from functools import partial
from typing import Any

import torch

from trpo.compute.resources import Resources
from trpo.compute.seeding import derive_seed
from trpo.learning.action_value import ActionValueEstimator
from trpo.learning.batch import Batch
from trpo.learning.estimator import Estimator
from trpo.learning.gae import AdvantageEstimator
from trpo.learning.objective import BatchObjective
from trpo.learning.refresh import refresh_normalizers, warm_normalizers
from trpo.models.acceleration import accelerated
from trpo.models.heads import BoxHead
from trpo.models.networks import Custom, Network, share_storage, trainable
from trpo.models.policy import Policy
from trpo.models.stored import StoredModule
from trpo.rollout.segment import Segment
from trpo.trust_region import Step, trust_region_step

ESTIMATORS: dict[str, type[Estimator]] = {
    "gae": AdvantageEstimator,
    "action_value": ActionValueEstimator,
}


def scheduled(start: float, end: float | None, progress: float) -> float:
    """A linear schedule over progress from 0 to 1, which holds its end from then on."""
    if end is None:
        return start
    return end if progress >= 1 else start + (end - start) * progress


class Agent(StoredModule):
    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        """Moves `policy` from the CPU to `device`, and trains its tensors."""
        super().__init__()
        self.settings, self.device = policy.settings, device
        self.estimator = ESTIMATORS[self.settings.estimator](policy, custom, device)
        self.policy = accelerated(policy.to(device))
        self.flat = share_storage(trainable(policy))
        self.networks = [part for part in self.modules() if isinstance(part, Network)]

    def update(
        self,
        segment: Segment,
        number: int,
        progress: float,
        resources: Resources,
        reward_limit: float = math.inf,
    ) -> tuple[Step, dict[str, float]]:
        """Estimate, step the policy while the critics learn, then refresh the normalisers."""
        settings, limits = self.settings, self.settings.trust_region
        seeds = partial(derive_seed, settings.seed, number, resources.ranks.rank)
        batch = Batch.of(segment, self.device, 1.0 if settings.clip_rewards else reward_limit)
        is_new = not self.policy.encoder.is_warm()
        if is_new:
            warm_normalizers(self.policy, batch, resources)

        terms, finish = self.estimator.estimate(self.policy, batch, resources, seeds)
        objective = BatchObjective(
            self.policy,
            terms,
            resources,
            settings.entropy_bonus,
            limits.curvature_fraction,
            seeds("curvature"),
        )
        max_kl = scheduled(limits.max_kl, limits.final_max_kl, progress)
        step = trust_region_step(self.flat, objective, max_kl, limits)
        statistics = finish() | _step_statistics(step, max_kl)

        statistics["policy/entropy"] = objective.entropy.item()
        refresh = partial(refresh_normalizers, self.policy, self.networks, batch, resources, max_kl)
        drift = 0.0 if is_new else refresh()
        if (final := settings.policy.final_log_std) is not None:
            self.set_noise(scheduled(settings.policy.log_std, final, progress))
        return step, statistics | {"policy/normalization_drift": drift}

    def set_noise(self, log_std: float) -> None:
        for head in self.policy.heads:
            if isinstance(head, BoxHead):
                head.log_std.detach().fill_(log_std)

    def stored(self) -> dict[str, Any]:
        return {"policy": self.policy} | self.estimator.stored()


def _step_statistics(step: Step, max_kl: float) -> dict[str, float]:
    fields = {**vars(step), "max_kl": max_kl, "accepted": step.rejection is None}
    return {f"trust_region/{k}": float(v) for k, v in fields.items() if k != "rejection"}
