"""One segment in, one update and its statistics out."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from trpo.compute.resources import Resources
from trpo.compute.seeding import derive_seed, stream
from trpo.distributions import Joint
from trpo.learning.action_value import ActionValueEstimator
from trpo.learning.batch import Batch
from trpo.learning.gae import AdvantageEstimator
from trpo.learning.objective import BatchObjective, Surrogate
from trpo.models.heads import BoxHead
from trpo.models.networks import Custom, share_storage, trainable
from trpo.models.policy import Policy
from trpo.rollout.segment import Segment
from trpo.trust_region import Step, trust_region_step

DRIFT_ROWS = 128


def scheduled(start: float, end: float | None, progress: float) -> float:
    """A linear schedule over progress from 0 to 1, which holds its end from then on."""
    if end is None:
        return start
    return end if progress >= 1 else start + (end - start) * progress


class Agent(nn.Module):
    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        """Takes over a policy that is on the CPU."""
        super().__init__()
        self.settings, self.device = policy.settings, device
        self.value = AdvantageEstimator(policy, custom, device)
        uses_action_value = self.settings.estimator == "action_value"
        self.action_value = (
            ActionValueEstimator(policy, custom, device) if uses_action_value else None
        )
        self.policy = policy.to(device)
        self.flat = share_storage(trainable(policy))

    def update(
        self, segment: Segment, number: int, progress: float, resources: Resources
    ) -> tuple[Step, dict[str, float]]:
        """Estimate, step the policy while the critic is fitted, then refresh the normalisers."""
        settings, policy, ranks = self.settings, self.policy, resources.ranks
        generator = partial(stream, settings.seed, number, ranks.rank)
        batch = Batch.of(segment, self.device)
        if settings.clip_rewards:
            batch = replace(batch, rewards=batch.rewards.clamp(-1, 1))
        is_warm = policy.encoder.is_warm()
        if not is_warm:
            # A new policy ignores its input, so this cannot move it: the batch stays on-policy.
            self._refresh_normalizers(batch, resources)

        features = policy.encoder.features(batch.observations)
        estimate = self.value.forward(batch, features, resources)
        seed = derive_seed(settings.seed, number, ranks.rank, "critic")
        lesson = self.value.lesson(batch, features, estimate, seed)
        fitting = resources.start_fit(self.value.critic, lesson)
        measures: dict[str, Tensor] = {}
        surrogate: Surrogate = estimate.surrogate
        if self.action_value:
            replaying = generator("action value")
            loss = self.action_value.fit(policy, batch, estimate, resources, replaying)
            measures["replay/loss"] = loss
            if settings.action_value.replayed_states:
                batch, estimate = self.action_value.add_replayed_states(
                    policy, batch, estimate, replaying
                )
                features = policy.encoder.features(batch.observations)
            surrogate = self.action_value.surrogate(policy, features, estimate, replaying)

        limits = settings.trust_region
        max_kl = scheduled(limits.max_kl, limits.final_max_kl, progress)
        objective = BatchObjective(
            policy, batch, features, estimate.weights, surrogate, resources, generator("curvature")
        )
        step = trust_region_step(self.flat, objective, max_kl, limits)

        measures["critic/loss"] = fitting()
        ranks.average([*self.value.critic.fitted_tensors(), measures["critic/loss"]])
        measures["critic/explained_variance"] = estimate.explained_variance()
        measures["policy/entropy"] = objective.entropy

        # Images are normalised when they are read, so this waits until the critic is done.
        before = self._sample_distribution(batch)
        if is_warm:
            self._refresh_normalizers(batch, resources)
        measures["policy/normalization_drift"] = before.kl(self._sample_distribution(batch)).mean()
        self._schedule_noise(progress)

        statistics = {tag: value.item() for tag, value in measures.items()}
        fields = {**vars(step), "max_kl": max_kl, "accepted": step.rejection is None}
        del fields["rejection"]
        return step, statistics | {f"trust_region/{k}": float(v) for k, v in fields.items()}

    def _refresh_normalizers(self, batch: Batch, resources: Resources) -> None:
        observations = [batch.at_steps(values) for values in batch.observations]
        self.policy.encoder.refresh(observations, resources.ranks.combine)

    @torch.no_grad()
    def _sample_distribution(self, batch: Batch) -> Joint:
        # An odd stride, so that the sample does not fall on a few environments.
        rows = slice(0, batch.size, batch.size // DRIFT_ROWS | 1)
        inputs = self.policy.encoder.forward([values[rows] for values in batch.observations])
        states = None if batch.states is None else batch.states[rows]
        outputs, _ = self.policy.network.forward(inputs, None, states)
        return self.policy.distribution(outputs, None if batch.masks is None else batch.masks[rows])

    def _schedule_noise(self, progress: float) -> None:
        settings = self.settings.policy
        for head in self.policy.heads:
            if isinstance(head, BoxHead) and settings.final_log_std is not None:
                head.log_std.fill_(scheduled(settings.log_std, settings.final_log_std, progress))
