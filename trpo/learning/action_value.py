"""`estimator=action_value`: the surrogate is a learned Q at the policy's reparameterised actions.

    L = (1 - ν) · mean Q(s, μ(s) + σε) / std(A)  +  ν · the GAE surrogate

The noise ε is drawn once per update, so the line search measures the function that was
differentiated. Dividing by the advantages' spread puts both terms in the same units.
Q is the target network: a running average, whose slope carries less of Adam's noise.
Q needs no recorded action, so s can range over replayed states as well as the batch's.
"""

from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from trpo.compute.resources import Resources
from trpo.distributions import Gaussian, Joint
from trpo.errors import UsageError
from trpo.learning.batch import Batch, even_slices
from trpo.learning.gae import Estimate
from trpo.learning.objective import Surrogate
from trpo.learning.replay import Columns, Replay
from trpo.learning.targets import multi_step_returns
from trpo.models.critic import Critic
from trpo.models.encoder import Features, take
from trpo.models.heads import BoxHead
from trpo.models.networks import Custom, Network
from trpo.models.policy import Policy

# Q is flat beyond the bounds, where actions are clipped; this draws stray means back.
BOUND_PENALTY = 0.1


class ActionValueEstimator(nn.Module):
    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        super().__init__()
        space, self.settings = policy.action_space, policy.settings
        if not isinstance(space, spaces.Box) or space.dtype is None or space.dtype.kind != "f":
            raise UsageError(
                f"estimator=action_value needs real Box actions, not {space}; use estimator=gae"
            )
        if policy.state_size:
            raise UsageError("estimator=action_value can't use policy.memory; use estimator=gae")
        self.action_size = policy.heads[0].output_size
        own = self.settings.action_value

        def make() -> Critic:
            network = Network(
                policy.encoder,
                custom,
                own.hidden_sizes,
                "relu",
                1,
                extra_size=self.action_size,
                layer_norm=True,
            )
            return Critic(network, own.learning_rate, device)

        self.critic, self.target = make(), make()
        self.target.load_state_dict(self.critic.state_dict())
        # A batch adds its steps, its last observations, and at most one truncation per step.
        margin = (2 * self.settings.segment_length + 1) * self.settings.num_envs
        self.replay = Replay(own.replay_size, margin, device)

    def fit(
        self,
        policy: Policy,
        batch: Batch,
        estimate: Estimate,
        resources: Resources,
        generator: np.random.Generator,
    ) -> Tensor:
        """Remember the batch, then regress Q on multi-step targets. Gives the mean loss."""
        own, head, ranks = self.settings.action_value, _head(policy), resources.ranks
        rows = self._rows(head, batch)
        for each in ranks.gather(
            {n: v.cpu() for n, v in rows.items()} if ranks.count > 1 else rows
        ):
            self.replay.append(each)
        self.critic.rescale(estimate.return_moments)
        self.target.rescale(estimate.return_moments)

        size = -(-own.minibatch_size // ranks.count)
        losses = []
        # Inputs and the policy's next actions are prepared for several minibatches at once.
        drawn = self.replay.sample(own.minibatches * size, generator)
        for numbers in drawn.split(size * max(1, resources.chunk_rows // size)):
            inputs = policy.encoder(self._observations(policy, numbers))
            next_numbers = numbers + self.replay.read("to_next", numbers)
            next_inputs = policy.encoder(self._observations(policy, next_numbers))
            next_actions = head.clip(_sample(policy, next_inputs, generator))
            actions, sums, discounts = (
                self.replay.read(name, numbers) for name in ("actions", "sums", "discounts")
            )
            # Q's targets, sums + discounts · Q', in standardised units.
            offsets = self.critic.targets(sums + discounts * self.critic.targets.mean)
            discounts = discounts.float()
            for part in even_slices(len(numbers), size):
                with torch.no_grad():
                    following = [values[part] for values in next_inputs]
                    next_values = self.target.standardized(following, next_actions[part])
                targets = torch.addcmul(offsets[part], discounts[part], next_values)
                current = [values[part] for values in inputs]
                losses.append(self.critic.regress(current, actions[part], targets))
                self.target.flat.lerp_(self.critic.flat, own.target_rate)
        ranks.average([*self.critic.fitted_tensors(), self.target.flat])
        return torch.stack(losses).mean()

    def _rows(self, head: BoxHead, batch: Batch) -> Columns:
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
        steps = {
            "actions": head.clip(batch.samples[0]),
            "sums": sums.flatten(),
            "discounts": discounts.flatten(),
            "to_next": batch.next_rows.gather(0, last).flatten() - numbers,
            "is_step": batch.valid.flatten(),
        }
        rows = {
            name: torch.cat((values, values.new_zeros(total - batch.size, *values.shape[1:])))
            for name, values in steps.items()
        }
        return rows | {f"observations.{i}": values for i, values in enumerate(batch.observations)}

    def _observations(self, policy: Policy, numbers: Tensor) -> list[Tensor]:
        leaves = range(len(policy.encoder.parts))
        return [self.replay.read(f"observations.{i}", numbers) for i in leaves]

    def add_replayed_states(
        self, policy: Policy, batch: Batch, estimate: Estimate, generator: np.random.Generator
    ) -> tuple[Batch, Estimate]:
        """Spread Q's mean and the KL's over replayed states too. GAE's stays over the steps."""
        each = -(-self.settings.action_value.replayed_states // self.settings.num_envs)
        numbers = self.replay.sample(each * batch.valid.shape[1], generator)
        observations = self._observations(policy, numbers)
        samples = _sample(policy, policy.encoder(observations), generator)
        steps = max(estimate.return_moments.samples, 1)
        total, added = steps + each * self.settings.num_envs, (0, len(numbers))
        return batch.extended(observations, [samples]), estimate._replace(
            advantages=functional.pad(estimate.advantages * (total / steps), added),
            weights=functional.pad(estimate.weights * (steps / total), added, value=1 / total),
        )

    def surrogate(
        self, policy: Policy, features: Features, estimate: Estimate, generator: np.random.Generator
    ) -> Surrogate:
        head, share = _head(policy), self.settings.action_value.gae_share
        noise = torch.from_numpy(head.noise(generator, len(estimate.weights)))
        noise = noise.to(estimate.weights.device)
        scale = self.target.targets.variance.sqrt() * estimate.advantage_moments.inverse_std()

        def surrogate(joint: Joint, ratios: Tensor, rows: Tensor | slice) -> Tensor:
            gaussian = cast(Gaussian, joint.parts[0])
            actions = head.clip(gaussian.sample(take(noise, rows)))
            values = scale * self.target.standardized(features.select(rows), actions)
            excess = (gaussian.mean - head.clip(gaussian.mean)).square().sum(1)
            mixed = values.lerp(estimate.surrogate(joint, ratios, rows), share)
            return mixed - BOUND_PENALTY * excess

        return surrogate


@torch.no_grad()
def _sample(policy: Policy, inputs: list[Tensor], generator: np.random.Generator) -> Tensor:
    head, (outputs, _) = _head(policy), policy.network(inputs)
    noise = torch.from_numpy(head.noise(generator, len(outputs))).to(outputs.device)
    return head.distribution(outputs, None).sample(noise)


def _head(policy: Policy) -> BoxHead:
    return cast(BoxHead, policy.heads[0])
