"""`estimator=action_value`: the surrogate is a learned Q at the policy's own actions.

    L = (1 - ν) · mean Q(s, a ~ π(s)) / std(A)  +  ν · the GAE surrogate

For discrete actions the mean over a is exact. A real action is μ(s) + σε, with the noise ε drawn
once per update, so the line search measures the function that was differentiated.
Dividing by the advantages' spread puts both terms in the same units.
Q is the target network: a running average, whose slope carries less of Adam's noise.
Q needs no recorded action, so s can range over replayed states as well as the batch's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.errors import UsageError
from trpo.learning.batch import Batch
from trpo.learning.estimator import Context, Estimate, Estimator, Gains, Term, finite_loss
from trpo.learning.gae import AdvantageEstimator, Advantages
from trpo.learning.q_actions import q_actions
from trpo.learning.replay import Columns, Replay
from trpo.learning.states import Rows, States, even_slices
from trpo.learning.targets import bootstrapped_targets, multi_step_returns
from trpo.models.critic import Critic
from trpo.models.encoder import take
from trpo.models.histogram import HistogramCritic
from trpo.models.networks import Custom, Network
from trpo.models.policy import Policy


class ActionValueEstimator(Estimator):
    replay: Replay

    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        super().__init__()
        self.settings, self.actions = policy.settings, q_actions(policy)
        if policy.state_size:
            raise UsageError("estimator=action_value can't use policy.memory; use estimator=gae")
        self.gae, own = AdvantageEstimator(policy, custom, device), self.settings.action_value

        def make() -> Critic:
            keys = self.settings.critic.observation_keys
            shape: Any = self.actions.network_shape | {"layer_norm": True, "keys": keys}
            network = Network(policy.encoder, custom, own.hidden_sizes, "relu", **shape)
            return (HistogramCritic if own.bins else Critic)(network, device)

        self.critic, self.target = make(), make()
        self.target.load_state_dict(self.critic.state_dict())
        # A batch adds its steps, its last observations, and at most one truncation per step.
        margin = (2 * self.settings.segment_length + 1) * self.settings.num_envs
        self.replay = Replay(own.replay_size, margin, device)

    def estimate(self, policy: Policy, batch: Batch, context: Context) -> Estimate:
        features, resources = policy.encoder.features(batch.observations), context.resources
        advantages = self.gae.advantages(batch, features, resources)
        finish = self.gae.start_fit(advantages, features, context)

        generator, ranks = np.random.default_rng(context.seeds("action value")), resources.ranks
        rows = self._rows(batch)
        for each in ranks.gather(
            {k: v.cpu() for k, v in rows.items()} if ranks.count > 1 else rows
        ):
            self.replay.append(each)
        for critic in (self.critic, self.target):
            critic.rescale(advantages.return_moments)
        loss = finite_loss(self._fit(policy, resources, generator), "action_value")

        # Every state has the same weight in Q's mean and the KL's. GAE's stays over the steps.
        each_env = -(-self.settings.action_value.replayed_states // self.settings.num_envs)
        steps = max(advantages.moments.samples, 1)
        total = steps + each_env * self.settings.num_envs
        visited = batch.visited(policy, features, advantages.weights * (steps / total))
        terms = [self._term(visited, advantages, generator, has_actions=True)]
        if each_env:
            numbers = self.replay.sample(each_env * batch.valid.shape[1], generator)
            weights = visited.weights.new_full(numbers.shape, 1 / total)
            replayed = self._states(policy, numbers, weights)
            terms.append(self._term(replayed, advantages, generator, has_actions=False))
        return Estimate(terms, lambda: finish() | {"replay/loss": loss})

    def _term(
        self,
        states: States,
        advantages: Advantages,
        generator: np.random.Generator,
        has_actions: bool,
    ) -> Term:
        share = self.settings.action_value.gae_share
        noise = self.actions.noise(generator, len(states.weights))
        scale = (1 - share) * self.target.targets.variance.sqrt() * advantages.moments.inverse_std()

        def gains_at(old: Joint, rows: Rows) -> Gains:
            plain = advantages.gains(old, rows) if has_actions and share else None

            def gains(new: Joint) -> Tensor:
                actions, penalty = self.actions.chosen(new, take(noise, rows))
                values = scale * self.target.standardized(states.features.select(rows), actions)
                own = (values - penalty) * take(states.weights, rows)
                return own if plain is None else own + share * plain(new)

            return gains

        return Term(states, gains_at)

    def _fit(self, policy: Policy, resources: Resources, generator: np.random.Generator) -> Tensor:
        """Regress Q on multi-step targets from the replay, and give the mean loss."""
        own = self.settings.action_value
        size, losses = -(-own.minibatch_size // resources.ranks.count), []
        # Inputs and the policy's next actions are prepared for several minibatches at once.
        drawn = self.replay.sample(own.minibatches * size, generator)
        for numbers in drawn.split(size * max(1, resources.chunk_rows // size)):
            inputs = policy.encoder(self._observations(policy, numbers))
            next_numbers = numbers + self.replay.read("to_next", numbers)
            following = self._states(policy, next_numbers, torch.ones_like(numbers))
            next_inputs = following.features.select(slice(None))
            with torch.no_grad():
                next_policy = policy.distribution(policy.network(next_inputs)[0], following.masks)
                noise = self.actions.noise(generator, len(numbers))
                next_actions, _ = self.actions.chosen(next_policy, noise)
            actions = self.actions.taken(self.replay, numbers)
            sums, discounts = (self.replay.read(name, numbers) for name in ("sums", "discounts"))
            for part in even_slices(len(numbers), size):
                with torch.no_grad():
                    next_values = self.target([x[part] for x in next_inputs], next_actions[part])
                targets = bootstrapped_targets(sums[part], discounts[part], next_values)
                current = [values[part] for values in inputs]
                scaled = self.critic.targets(targets)
                losses.append(
                    self.critic.regress(current, actions[part], scaled, own.learning_rate)
                )
                self.target.flat.lerp_(self.critic.flat, own.target_rate)
        resources.ranks.average([*self.critic.fitted_tensors(), self.target.flat])
        return torch.stack(losses).mean()

    def _rows(self, batch: Batch) -> Columns:
        """One row per observation. `to_next` leads from a step to where its target goes on from."""
        sums, discounts, last = multi_step_returns(
            batch.rewards,
            batch.terminated,
            batch.truncated,
            self.settings.gamma,
            self.settings.action_value.return_steps,
        )
        total = len(batch.observations[0])
        numbers = torch.arange(batch.size, device=sums.device)
        next_rows = batch.next_rows.gather(0, last)
        # The rows after the steps have no masks, and so no policy to go on with.
        has_target = (next_rows < batch.size) | (discounts == 0) | (batch.masks is None)
        steps = self.actions.columns(batch) | {
            "sums": sums.flatten(),
            "discounts": discounts.flatten(),
            "to_next": next_rows.flatten() - numbers,
            "is_step": (batch.valid & has_target).flatten(),
        }
        rows = {
            name: torch.cat((values, values.new_zeros(total - batch.size, *values.shape[1:])))
            for name, values in steps.items()
        }
        return rows | {f"observations.{i}": values for i, values in enumerate(batch.observations)}

    def _observations(self, policy: Policy, numbers: Tensor) -> list[Tensor]:
        leaves = range(len(policy.encoder.parts))
        return [self.replay.read(f"observations.{i}", numbers) for i in leaves]

    def _states(self, policy: Policy, numbers: Tensor, weights: Tensor) -> States:
        observations = self._observations(policy, numbers)
        masks = ~self.replay.read("forbidden", numbers) if policy.mask_reader.size else None
        return States(
            policy.encoder.features(observations), weights, policy.legal(observations, masks)
        )

    @staticmethod
    def memory_needs(policy: Policy) -> dict[str, int]:
        row_bytes = sum(values.nbytes for values in policy.encoder.reader.blank(1))
        return {
            "action_value.replay_size": 3 * row_bytes * policy.settings.action_value.replay_size
        }

    def stored(self) -> dict[str, Any]:
        return self.gae.stored() | {"action_value": {"critic": self.critic, "target": self.target}}
