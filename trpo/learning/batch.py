"""A segment as tensors on the learning device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trpo.environments.pools import REWARD
from trpo.environments.spaces import Array
from trpo.learning.states import States
from trpo.models.encoder import Features, take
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
    def of(cls, segment: Segment, device: torch.device, clip_rewards: bool = False) -> "Batch":
        def tensor(values: Array) -> Tensor:
            return torch.from_numpy(values).to(device)

        def rows(values: Array, more: Array | None = None) -> Tensor:
            flat = tensor(values).flatten(0, 1)
            return flat if more is None or not len(more) else torch.cat((flat, tensor(more)))

        size, count = segment.valid.size, segment.valid.shape[1]
        next_rows = np.arange(count, size + count).reshape(-1, count)
        next_rows.T[segment.truncated.T] = size + count + np.arange(len(segment.final_states))
        signals = {name: tensor(values) for name, values in segment.signals.items()}
        return cls(
            list(map(rows, segment.observations, segment.final_observations)),
            rows(segment.states, segment.final_states) if segment.states.size else None,
            None if segment.masks is None else rows(segment.masks),
            list(map(rows, segment.samples)),
            tensor(np.flatnonzero(segment.valid)),
            signals,
            signals[REWARD].clamp(-1, 1) if clip_rewards else signals[REWARD],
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

    def visited(self, features: Features, weights: Tensor) -> States:
        """The states that the steps were taken in."""
        if self.states is None:
            return States(features, weights, self.masks)
        keep = torch.ones(self.valid.shape, device=self.valid.device)
        keep[1:] = (self.valid & ~self.terminated & ~self.truncated)[:-1]
        return States(features, weights, self.masks, self.states[: keep.shape[1]], keep)
