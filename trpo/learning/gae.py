"""`estimator=gae`, which is plain TRPO: L = mean of π(a|s) / π_old(a|s) · A."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.learning.batch import Batch
from trpo.learning.estimator import Estimate, Estimator, Gains, Seeds, Term, finite_loss
from trpo.learning.states import Rows, even_slices
from trpo.learning.targets import generalized_advantages
from trpo.models.critic import Critic, Dataset
from trpo.models.encoder import Features, take
from trpo.models.networks import Custom, Network
from trpo.models.normalization import Moments
from trpo.models.policy import Policy
from trpo.models.stored import copy_into


class Advantages(NamedTuple):
    batch: Batch
    standardized: Tensor
    weights: Tensor
    """Each row's share of the mean over all ranks; zero for a step that was no transition."""
    returns: Tensor
    return_moments: Moments
    moments: Moments

    def gains(self, old: Joint, rows: Rows) -> Gains:
        actions = [take(samples, rows) for samples in self.batch.samples]
        weighted = take(self.weights, rows) * take(self.standardized, rows)
        old_log_probs = old.log_prob(actions)
        return lambda new: (new.log_prob(actions) - old_log_probs).exp() * weighted

    def explained_variance(self) -> float:
        variance = self.return_moments.variance
        return (1 - self.moments.variance / variance).where(variance > 0, 0).item()


class AdvantageEstimator(Estimator):
    """With memory, V reads the state that the policy had at each step, as one more input."""

    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        super().__init__()
        self.settings, own = policy.settings, policy.settings.critic
        shape: Any = {"extra_size": policy.state_size, "layer_norm": own.layer_norm}
        network = Network(policy.encoder, custom, own.hidden_sizes, own.activation, 1, **shape)
        self.critic = Critic(network, own.learning_rate, device)

    def estimate(
        self, policy: Policy, batch: Batch, resources: Resources, seeds: Seeds
    ) -> Estimate:
        features = policy.encoder.features(batch.observations)
        advantages = self.advantages(batch, features, resources)
        visited = batch.visited(policy, features, advantages.weights)
        finish = self.start_fit(advantages, features, resources, seeds("critic"))
        return Estimate([Term(visited, advantages.gains)], finish)

    def advantages(self, batch: Batch, features: Features, resources: Resources) -> Advantages:
        @torch.no_grad()
        def values_at(rows: slice) -> Tensor:
            states = None if batch.states is None else batch.states[rows]
            return self.critic(features.select(rows), states)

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

        both = batch.at_steps(torch.stack((returns, advantages), 1))
        count, means, variances = Moments.of(both).over(resources.ranks)
        return_moments, moments = map(partial(Moments, count), means, variances)
        standardized = ((advantages - moments.mean) * moments.inverse_std()).float()
        weights = batch.valid.flatten().float() / max(count, 1)
        return Advantages(batch, standardized, weights, returns, return_moments, moments)

    def start_fit(
        self, advantages: Advantages, features: Features, resources: Resources, seed: int
    ) -> Callable[[], dict[str, float]]:
        """Begin to fit V to the returns. Each rank fits its own rows, and they average."""
        own, critic, batch = self.settings.critic, self.critic, advantages.batch
        critic.rescale(advantages.return_moments)
        data = Dataset(features, batch.states, critic.targets(advantages.returns), batch.valid_rows)
        # Counted from the settings, so that every rank takes the same number of steps.
        minibatches = -(-self.settings.batch_size // own.minibatch_size)
        tensors = critic.fitted_tensors()
        result = resources.background(
            partial(_fit, critic, tensors, data, own.epochs, minibatches, seed)
        )

        def finish() -> dict[str, float]:
            fitted, loss = result()
            copy_into(tensors, fitted)
            resources.ranks.average([*tensors, loss])
            return {
                "critic/loss": finite_loss(loss, "critic"),
                "critic/explained_variance": advantages.explained_variance(),
            }

        return finish

    def stored(self) -> dict[str, Any]:
        return {"value": {"critic": self.critic}}


def _fit(critic: Critic, start: list[Tensor], *arguments: Any) -> tuple[list[Tensor], Tensor]:
    """It may run on another process's copy of the critic, so the tensors go there and back."""
    copy_into(critic.fitted_tensors(), start)
    return critic.fitted_tensors(), critic.fit(*arguments)
