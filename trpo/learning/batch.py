"""A segment as tensors on the learning device."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trpo.environments.pools import REWARD, Rows
from trpo.learning.states import Sequences, States
from trpo.models.encoder import Features, take
from trpo.models.policy import Policy
from trpo.rollout.segment import Segment


@dataclass(frozen=True)
class Batch:
    """Row t · N + n is environment n at time t.

    `observations` and `states` go on past the steps: first where each environment stands now, then
    where each truncated episode stopped.
    """

    observations: list[Tensor]
    states: Tensor | None
    masks: Tensor | None
    samples: list[Tensor]
    valid_rows: Tensor
    # These are [time, environment].
    signals: dict[str, Tensor]
    rewards: Tensor
    """The reward signal, as it is learned from."""
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_rows: Tensor
    """The row of the observation that each step led to, before any reset."""

    @classmethod
    def of(cls, segment: Segment, device: torch.device, reward_limit: float = math.inf) -> "Batch":
        def tensor(values: Rows) -> Tensor:
            return torch.as_tensor(values).to(device)

        def rows(values: Rows, more: Rows = None) -> Tensor:
            flat = tensor(values).flatten(0, 1)
            return flat if more is None or not len(more) else torch.cat((flat, tensor(more)))

        size, count = segment.valid.size, segment.valid.shape[1]
        next_rows = np.arange(count, size + count).reshape(-1, count)
        next_rows.T[segment.truncated.T] = size + count + np.arange(len(segment.final_states))
        signals = {name: tensor(values) for name, values in segment.signals.items()}
        return cls(
            list(map(rows, segment.observations, segment.final_observations)),
            rows(segment.states, segment.final_states) if segment.states.shape[-1] else None,
            None if segment.masks is None else rows(segment.masks),
            list(map(rows, segment.samples)),
            tensor(np.flatnonzero(segment.valid)),
            signals,
            signals[REWARD].clamp(-reward_limit, reward_limit),
            tensor(segment.terminated),
            tensor(segment.truncated),
            tensor(segment.valid),
            tensor(next_rows),
        )

    @property
    def size(self) -> int:
        return self.valid.numel()

    def at_steps(self, values: Tensor) -> Tensor:
        """The rows of `values` that belong to real transitions."""
        is_whole = len(self.valid_rows) == self.size
        return values[: self.size] if is_whole else take(values, self.valid_rows)

    def visited(
        self, policy: Policy, features: Features | None = None, weights: Tensor | None = None
    ) -> States:
        """The states that the steps were taken in."""
        steps = [values[: self.size] for values in self.observations]
        features = features or policy.encoder.features(steps)
        weights = self.valid.flatten().float() if weights is None else weights
        masks = policy.legal(steps, self.masks)
        if self.states is None:
            return States(features, weights, masks)
        keep = torch.ones(self.valid.shape, device=self.valid.device)
        keep[1:] = (self.valid & ~self.terminated & ~self.truncated)[:-1]
        # Each environment's steps are cut into sequences of equal length.
        whole, wanted = len(keep), policy.settings.policy.sequence_length or len(keep)
        length = next((n for n in range(wanted, whole) if not whole % n), whole)
        rows = torch.arange(self.size, device=keep.device).view(whole // length, length, -1)
        rows = rows.transpose(0, 1).flatten(1)
        return States(features, weights, masks, Sequences(rows, self.states, keep.flatten()))

    def sample(self, policy: Policy, count: int) -> States:
        """About `count` of those states, each with the memory that the policy had there."""
        # An odd stride, so that the sample does not fall on a few environments.
        rows = slice(0, self.size, self.size // count | 1)
        steps, weights = [x[rows] for x in self.observations], self.valid.flatten()[rows].float()
        masks = policy.legal(steps, None if self.masks is None else self.masks[rows])
        sequences = None
        if self.states is not None:
            numbers = torch.arange(len(weights), device=weights.device)[None]
            sequences = Sequences(numbers, self.states[rows], torch.ones_like(weights))
        return States(policy.encoder.features(steps), weights, masks, sequences)
