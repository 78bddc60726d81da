"""One segment in, one update and its statistics out."""

from functools import partial
from typing import Any

import torch

from trpo.compute.resources import Resources
from trpo.compute.seeding import derive_seed
from trpo.distributions import Joint
from trpo.learning.action_value import ActionValueEstimator
from trpo.learning.batch import Batch
from trpo.learning.estimator import Estimator
from trpo.learning.gae import AdvantageEstimator
from trpo.learning.objective import BatchObjective
from trpo.models.acceleration import accelerated
from trpo.models.heads import BoxHead
from trpo.models.networks import Custom, share_storage, trainable
from trpo.models.policy import Policy
from trpo.models.stored import StoredModule
from trpo.rollout.segment import Segment
from trpo.trust_region import Step, trust_region_step

ESTIMATORS: dict[str, type[Estimator]] = {
    "gae": AdvantageEstimator,
    "action_value": ActionValueEstimator,
}
DRIFT_ROWS = 128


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

    def update(
        self, segment: Segment, number: int, progress: float, resources: Resources
    ) -> tuple[Step, dict[str, float]]:
        """Estimate, step the policy while the critics learn, then refresh the normalisers."""
        settings, limits = self.settings, self.settings.trust_region
        seeds = partial(derive_seed, settings.seed, number, resources.ranks.rank)
        batch = Batch.of(segment, self.device, settings.clip_rewards)
        is_new = not self.policy.encoder.is_warm()
        if is_new:
            # A new policy ignores its input, so this cannot move it: the batch stays on-policy.
            self._refresh_normalizers(batch, resources)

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
        drift = 0.0 if is_new else self._refresh_normalizers(batch, resources)
        self._schedule_noise(progress)
        return step, statistics | {"policy/normalization_drift": drift}

    def _refresh_normalizers(self, batch: Batch, resources: Resources) -> float:
        """Gives the KL by which this moved the policy."""
        before = self._sample_distribution(batch)
        observations = [batch.at_steps(values) for values in batch.observations]
        self.policy.encoder.refresh(observations, resources.ranks)
        return before.kl(self._sample_distribution(batch)).mean().item()

    @torch.no_grad()
    def _sample_distribution(self, batch: Batch) -> Joint:
        # An odd stride, so that the sample does not fall on a few environments.
        rows = slice(0, batch.size, batch.size // DRIFT_ROWS | 1)
        inputs = self.policy.encoder([values[rows] for values in batch.observations])
        states = None if batch.states is None else batch.states[rows]
        outputs, _ = self.policy.network(inputs, None, states)
        return self.policy.distribution(outputs, None if batch.masks is None else batch.masks[rows])

    def _schedule_noise(self, progress: float) -> None:
        settings = self.settings.policy
        for head in self.policy.heads:
            if isinstance(head, BoxHead) and settings.final_log_std is not None:
                head.log_std.fill_(scheduled(settings.log_std, settings.final_log_std, progress))

    def stored(self) -> dict[str, Any]:
        return {"policy": self.policy} | self.estimator.stored()


def _step_statistics(step: Step, max_kl: float) -> dict[str, float]:
    fields = {**vars(step), "max_kl": max_kl, "accepted": step.rejection is None}
    return {f"trust_region/{k}": float(v) for k, v in fields.items() if k != "rejection"}
