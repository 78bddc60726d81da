"""One segment in, one update and its statistics out."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from trpo.compute.resources import Bundle
from trpo.constrained import constrained_step
from trpo.learning.action_value import ActionValueEstimator
from trpo.learning.batch import Batch
from trpo.learning.constraints import Constraints, Costs
from trpo.learning.estimator import Context, Estimate, Estimator
from trpo.learning.gae import AdvantageEstimator
from trpo.learning.objective import BatchObjective, Bonus
from trpo.learning.refresh import refresh_normalizers, warm_normalizers
from trpo.learning.schedules import scheduled
from trpo.models.acceleration import accelerated
from trpo.models.heads import BoxHead
from trpo.models.networks import Custom, Network, share_storage, trainable
from trpo.models.policy import Policy
from trpo.models.stored import StoredModule
from trpo.rollout.segment import Segment
from trpo.settings.schema import TrustRegionSettings
from trpo.trust_region import Step, trust_region_step

ESTIMATORS: dict[str, type[Estimator]] = {
    "gae": AdvantageEstimator,
    "action_value": ActionValueEstimator,
}


class Agent(StoredModule):
    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        """Moves `policy` from the CPU to `device`, and trains its tensors."""
        super().__init__()
        self.settings, self.device = policy.settings, device
        self.estimator = ESTIMATORS[self.settings.estimator](policy, custom, device)
        self.constraints = (
            Constraints(policy, custom, device) if self.settings.constraints else None
        )
        self.policy = accelerated(policy.to(device))
        self.flat = share_storage(trainable(policy))
        self.log_stds = [h.log_std.detach() for h in self.policy.heads if isinstance(h, BoxHead)]
        self.networks = [part for part in self.modules() if isinstance(part, Network)]

    def update(
        self, segment: Segment, context: Context, reward_limit: float = math.inf
    ) -> tuple[Step, dict[str, float]]:
        """Estimate, step the policy while the critics learn, then refresh the normalisers."""
        settings, limits = self.settings, self._limits()
        resources, seeds, progress, rest, _ = context
        batch = Batch.of(segment, self.device, 1.0 if settings.clip_rewards else reward_limit)
        is_new = not self.policy.encoder.is_warm()
        if is_new:
            warm_normalizers(self.policy, batch, resources)

        (terms, finish), costs = self._estimate(batch, context)
        objective = BatchObjective(
            self.policy,
            terms,
            resources,
            Bonus(
                scheduled(settings.entropy_bonus, settings.final_entropy_bonus, progress),
                scheduled(settings.log_barrier, settings.final_log_barrier, progress),
            ),
            limits.curvature_fraction,
            seeds("curvature"),
            costs.surrogates if costs else (),
        )
        max_kl = scheduled(limits.max_kl, limits.final_max_kl, progress)
        if costs:
            bounds = costs.excesses, costs.margins, max_kl
            step, choice = constrained_step(self.flat, objective, *bounds, limits)
        else:
            step = Step(rest) if rest else trust_region_step(self.flat, objective, max_kl, limits)
        statistics = finish() | _step_statistics(step, max_kl)
        statistics |= costs.finish(choice) if costs else {}

        statistics["policy/entropy"] = objective.entropy.item()
        refresh = partial(refresh_normalizers, self.policy, self.networks, batch, resources, max_kl)
        drift = 0.0 if is_new or rest else refresh()
        self._bound_noise(progress)
        return step, statistics | {"policy/normalization_drift": drift}

    def _estimate(self, batch: Batch, context: Context) -> tuple[Estimate, Costs | None]:
        costs = None
        if self.constraints:
            fits = Bundle(context.resources)
            held = context._replace(resources=fits.holding())
            costs = self.constraints.estimate(self.policy, batch, held)
            context = context._replace(resources=fits.starting())
        return self.estimator.estimate(self.policy, batch, context), costs

    def set_noise(self, log_std: float) -> None:
        for own in self.log_stds:
            own.fill_(log_std)

    def _bound_noise(self, progress: float) -> None:
        own = self.settings.policy
        ends = own.final_log_std, own.final_min_log_std, own.final_max_log_std
        exact, floor, ceiling = (
            None if end is None else scheduled(own.log_std, end, progress) for end in ends
        )
        for log_std in self.log_stds:
            for bounds in ((own.min_log_std, None), (floor, None), (exact, exact), (None, ceiling)):
                if bounds != (None, None):
                    log_std.clamp_(*bounds)

    def _limits(self) -> TrustRegionSettings:
        """A Gaussian's Fisher matrix grows as 1/σ², and relative damping grows with it."""
        limits = self.settings.trust_region
        if not (limits.relative_damping and self.log_stds):
            return limits
        precision = (-2 * torch.cat(self.log_stds)).exp().mean().item()
        return replace(limits, damping=limits.damping * precision)

    def stored(self) -> dict[str, Any]:
        return {"policy": self.policy, "constraints": self.constraints} | self.estimator.stored()


def _step_statistics(step: Step, max_kl: float) -> dict[str, float]:
    fields = {**vars(step), "max_kl": max_kl, "accepted": step.rejection is None}
    return {f"trust_region/{k}": float(v) for k, v in fields.items() if k != "rejection"}
