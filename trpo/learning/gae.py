"""Estimators turn a batch into the surrogate that the trust-region step maximises."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.learning.batch import Batch, even_slices
from trpo.learning.targets import generalized_advantages
from trpo.models.critic import Critic, Lesson
from trpo.models.encoder import Features, take
from trpo.models.networks import Custom, Network
from trpo.models.normalization import Moments
from trpo.models.policy import Policy


class Estimate(NamedTuple):
    advantages: Tensor
    """Standardised."""
    weights: Tensor
    """Each row's share of the mean over all ranks; zero for a step that was no transition."""
    returns: Tensor
    return_moments: Moments
    advantage_moments: Moments

    def surrogate(self, joint: Joint, ratios: Tensor, rows: Tensor | slice) -> Tensor:
        return ratios * take(self.advantages, rows)

    def explained_variance(self) -> Tensor:
        variance = self.return_moments.variance
        return (1 - self.advantage_moments.variance / variance).where(variance > 0, 0)


class AdvantageEstimator(nn.Module):
    """Plain TRPO: L = mean of π(a|s) / π_old(a|s) · A, with standardised GAE advantages A.

    With memory, V reads the state that the policy had at each step, as an input like any other.
    """

    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        super().__init__()
        self.settings = policy.settings
        critic = self.settings.critic
        network = Network(
            policy.encoder,
            custom,
            critic.hidden_sizes,
            critic.activation,
            1,
            extra_size=policy.state_size,
            layer_norm=critic.layer_norm,
        )
        self.critic = Critic(network, critic.learning_rate, device)

    def forward(self, batch: Batch, features: Features, resources: Resources) -> Estimate:
        def values_at(rows: slice) -> Tensor:
            with torch.no_grad():
                states = None if batch.states is None else batch.states[rows]
                return self.critic.forward(features.select(rows), states)

        parts = even_slices(len(batch.observations[0]), 2 * resources.chunk_rows)
        all_values = torch.cat(list(resources.threads.map(values_at, parts)))
        values = all_values[: batch.size].view_as(batch.rewards)
        advantages = generalized_advantages(
            batch.rewards,
            values,
            all_values[batch.next_rows],
            batch.terminated,
            batch.truncated,
            self.settings.gamma,
            self.settings.gae_lambda,
        ).flatten()
        returns = advantages + values.flatten()

        both = Moments.of(batch.at_steps(torch.stack((returns, advantages), 1)))
        (both,) = resources.ranks.combine([both])
        return_moments, advantage_moments = (
            Moments(both.samples, mean, variance) for mean, variance in zip(*both[1:], strict=True)
        )
        return Estimate(
            ((advantages - both.mean[1]) * both.inverse_std()[1]).float(),
            batch.valid.flatten().float() / max(both.samples, 1),
            returns,
            return_moments,
            advantage_moments,
        )

    def lesson(self, batch: Batch, features: Features, estimate: Estimate, seed: int) -> Lesson:
        """Rescale V for these returns, and say how to fit it. Each rank fits its own rows."""
        settings = self.settings.critic
        self.critic.rescale(estimate.return_moments)
        targets = self.critic.targets(estimate.returns)
        # Counted from the settings, so that every rank takes the same number of steps.
        minibatches = -(-self.settings.batch_size // settings.minibatch_size)
        return Lesson(
            features, batch.states, targets, batch.valid_rows, settings.epochs, minibatches, seed
        )
