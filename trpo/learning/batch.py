"""A segment as tensors on the learning device, and its division into chunks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trpo.environments.spaces import Array
from trpo.models.encoder import take
from trpo.rollout.segment import Segment


class Chunk(NamedTuple):
    """Rows that go through the policy together: any rows, or with memory, whole sequences."""

    rows: Tensor | slice
    state: Tensor | None = None
    keep: Tensor | None = None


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
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    next_rows: Tensor
    """The row of the observation that each step led to, before any reset."""

    @classmethod
    def of(cls, segment: Segment, device: torch.device) -> "Batch":
        def tensor(values: Array) -> Tensor:
            return torch.from_numpy(values).to(device)

        def rows(values: Array, more: Array | None = None) -> Tensor:
            flat = tensor(values).flatten(0, 1)
            return flat if more is None or not len(more) else torch.cat((flat, tensor(more)))

        size, count = segment.valid.size, segment.valid.shape[1]
        next_rows = np.arange(count, size + count).reshape(-1, count)
        next_rows.T[segment.truncated.T] = size + count + np.arange(len(segment.final_states))
        return cls(
            list(map(rows, segment.observations, segment.final_observations)),
            rows(segment.states, segment.final_states) if segment.states.size else None,
            None if segment.masks is None else rows(segment.masks),
            list(map(rows, segment.samples)),
            tensor(np.flatnonzero(segment.valid)),
            tensor(segment.rewards),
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

    def extended(self, observations: list[Tensor], samples: list[Tensor]) -> "Batch":
        """With rows that are no transitions after the steps, the same number per environment.

        For a policy without memory or masks.
        """
        size, added = self.size, len(samples[0])

        def padded(grid: Tensor) -> Tensor:
            return functional.pad(grid, (0, 0, 0, added // grid.shape[1]))

        pairs = zip(self.observations, observations, strict=True)
        return replace(
            self,
            observations=[torch.cat((own[:size], more, own[size:])) for own, more in pairs],
            samples=[torch.cat(pair) for pair in zip(self.samples, samples, strict=True)],
            rewards=padded(self.rewards),
            terminated=padded(self.terminated),
            truncated=padded(self.truncated),
            valid=padded(self.valid),
            next_rows=padded(self.next_rows + added * (self.next_rows >= size)),
        )

    def chunks(self, most_rows: int) -> list[Chunk]:
        if self.states is None:
            return [Chunk(rows) for rows in even_slices(self.size, most_rows)]
        return self._sequences(np.arange(self.valid.shape[1]), most_rows)

    def sampled_chunks(
        self, most_rows: int, fraction: float, generator: np.random.Generator
    ) -> list[Chunk]:
        """A random share of the rows or, with memory, of the sequences."""
        count = self.size if self.states is None else self.valid.shape[1]
        picked = np.sort(generator.choice(count, math.ceil(count * fraction), replace=False))
        if self.states is not None:
            return self._sequences(picked, most_rows)
        rows = torch.from_numpy(picked).to(self.valid.device)
        return [Chunk(rows[part]) for part in even_slices(len(rows), most_rows)]

    def _sequences(self, environments: Array, most_rows: int) -> list[Chunk]:
        assert self.states is not None
        device = self.valid.device
        grid = torch.arange(self.size, device=device).view_as(self.valid)
        keep = torch.ones(self.valid.shape, device=device)
        keep[1:] = (self.valid & ~self.terminated & ~self.truncated)[:-1]
        columns = torch.from_numpy(environments).to(device)
        groups = [columns[part] for part in even_slices(len(columns), most_rows // len(grid))]
        return [Chunk(grid[:, g].flatten(), self.states[g], keep[:, g, None]) for g in groups]


def even_slices(size: int, most: int) -> list[slice]:
    count = -(-size // max(1, most))
    return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]
