"""`estimator=gae`, which is plain TRPO: L = mean of π(a|s) / π_old(a|s) · A."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.learning.batch import Batch
from trpo.learning.estimator import Context, Estimate, Estimator, Gains, Term, finite_loss
from trpo.learning.horizon import Horizon
from trpo.learning.schedules import scheduled
from trpo.learning.states import Rows, even_slices
from trpo.learning.targets import generalized_advantages
from trpo.models.critic import Critic, Dataset
from trpo.models.encoder import Features, take
from trpo.models.networks import Custom
from trpo.models.normalization import Moments
from trpo.models.policy import Policy
from trpo.models.stored import copy_into
from trpo.models.value import value_network
from trpo.settings.schema import Settings


class Traces(NamedTuple):
    """What turns the values at a batch's rows into advantages."""

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    next_rows: Tensor
    gamma: float
    gae_lambda: float

    def advantages(self, all_values: Tensor) -> Tensor:
        values = all_values[: self.rewards.numel()].view_as(self.rewards)
        ends, following = (self.terminated, self.truncated), all_values[self.next_rows]
        return generalized_advantages(
            self.rewards, values, following, *ends, self.gamma, self.gae_lambda
        ).flatten()


class Advantages(NamedTuple):
    batch: Batch
    traces: Traces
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
    def __init__(
        self,
        policy: Policy,
        custom: Custom | None,
        device: torch.device,
        settings: Settings | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings or policy.settings
        network = value_network(policy.encoder, self.settings, custom, policy.state_size)
        self.critic, self.horizon = Critic(network, device), Horizon(self.settings)

    def estimate(self, policy: Policy, batch: Batch, context: Context) -> Estimate:
        features = policy.encoder.features(batch.observations)
        advantages = self.advantages(batch, features, context.resources)
        visited = batch.visited(policy, features, advantages.weights)
        finish = self.start_fit(advantages, features, context)
        return Estimate([Term(visited, advantages.gains)], finish)

    def advantages(self, batch: Batch, features: Features, resources: Resources) -> Advantages:
        parts = even_slices(len(batch.observations[0]), 2 * resources.chunk_rows)
        values_at = partial(self.critic.values, features, batch.states)
        values = torch.cat(list(resources.threads.map(values_at, parts)))
        horizon, ends = self.horizon, (batch.terminated, batch.truncated)
        traces = Traces(batch.rewards, *ends, batch.next_rows, horizon.gamma, horizon.gae_lambda)
        advantages = traces.advantages(values)
        returns = advantages + values[: batch.size]

        columns = [returns, advantages]
        if horizon.is_adaptive:
            errors = traces._replace(gae_lambda=0).advantages(values)
            columns += [errors, (batch.terminated | batch.truncated).flatten().double()]
        all_moments = Moments.of(batch.at_steps(torch.stack(columns, 1))).over(resources.ranks)
        count, means, variances = all_moments
        if horizon.is_adaptive:
            horizon.adapt((variances[1] / variances[2]).item(), means[3].item())
        return_moments, moments = map(partial(Moments, count), means[:2], variances[:2])
        standardized = ((advantages - moments.mean) * moments.inverse_std()).float()
        weights = batch.valid.flatten().float() / max(count, 1)
        return Advantages(batch, traces, standardized, weights, returns, return_moments, moments)

    def start_fit(
        self, advantages: Advantages, features: Features, context: Context
    ) -> Callable[[], dict[str, float]]:
        """Begin to fit V to the returns. Each rank fits its own rows, and they average."""
        own, critic, batch = self.settings.critic, self.critic, advantages.batch
        traces, resources = advantages.traces, context.resources
        statistics = {"critic/explained_variance": advantages.explained_variance()}
        if self.horizon.is_adaptive:
            statistics |= {"horizon/gamma": traces.gamma, "horizon/gae_lambda": traces.gae_lambda}
        if context.rest:
            return lambda: statistics | {"critic/loss": 0.0}

        critic.rescale(advantages.return_moments, own.forgetting)
        data = Dataset(features, batch.states, critic.targets(advantages.returns), batch.valid_rows)
        fit = _Fit(
            data,
            traces if own.refresh_targets else None,
            even_slices(len(batch.observations[0]), 2 * resources.chunk_rows),
            own.epochs,
            # Counted from the settings, so that every rank takes the same number of steps.
            -(-self.settings.batch_size // own.minibatch_size),
            scheduled(own.learning_rate, own.final_learning_rate, context.progress),
            context.seeds("critic"),
        )
        tensors = critic.fitted_tensors()
        result = resources.background(
            partial(fit.run, critic, [*tensors, *critic.targets.buffers()])
        )

        def finish() -> dict[str, float]:
            fitted, loss = result()
            copy_into(tensors, fitted)
            resources.ranks.average([*tensors, loss])
            return statistics | {"critic/loss": finite_loss(loss, "critic")}

        return finish

    def stored(self) -> dict[str, Any]:
        horizon = {"horizon": self.horizon} if self.horizon.is_adaptive else {}
        return {"value": {"critic": self.critic}} | horizon


class _Fit(NamedTuple):
    data: Dataset
    traces: Traces | None
    """Given if each epoch's targets are to come from the values that the last one left."""
    parts: list[slice]
    epochs: int
    minibatches: int
    learning_rate: float
    seed: int

    def run(self, critic: Critic, start: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """It may run on another process's copy of the critic, so the tensors go there and back."""
        copy_into([*critic.fitted_tensors(), *critic.targets.buffers()], start)
        data, generator, losses = self.data, np.random.default_rng(self.seed), []
        for epoch in range(self.epochs):
            if epoch and self.traces:
                values = torch.cat([critic.values(*data[:2], rows) for rows in self.parts])
                returns = self.traces.advantages(values) + values[: len(data.targets)]
                data = data._replace(targets=critic.targets(returns))
            losses.append(critic.fit(data, self.minibatches, self.learning_rate, generator))
        return critic.fitted_tensors(), torch.stack(losses).mean()
