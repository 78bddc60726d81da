"""Weighted states at which a policy is evaluated, and their division into chunks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trpo.distributions import Joint
from trpo.models.encoder import Features, take
from trpo.models.policy import Policy

Rows = Tensor | slice


class Sequences(NamedTuple):
    """How rows follow one another, for a policy with memory."""

    rows: Tensor
    """[time, sequence]."""
    memory: Tensor
    """The policy's memory going into each row."""
    keep: Tensor
    """For each row, zero if an episode starts there."""


@dataclass(frozen=True)
class States:
    features: Features
    weights: Tensor
    """Each row's share of the mean KL, over all ranks."""
    masks: Tensor | None = None
    sequences: Sequences | None = None

    def chunks(self, most_rows: int) -> list["Chunk"]:
        if self.sequences is None:
            return [Chunk(self, rows) for rows in even_slices(len(self.weights), most_rows)]
        return self._whole_sequences(self.sequences.rows, most_rows)

    def sampled_chunks(
        self, most_rows: int, fraction: float, generator: np.random.Generator
    ) -> list["Chunk"]:
        """A random share of the rows or, with memory, of the sequences."""
        count = len(self.weights) if self.sequences is None else self.sequences.rows.shape[1]
        numbers = np.sort(generator.choice(count, math.ceil(count * fraction), replace=False))
        picked = torch.from_numpy(numbers).to(self.weights.device)
        if self.sequences is not None:
            return self._whole_sequences(self.sequences.rows[:, picked], most_rows)
        return [Chunk(self, picked[part]) for part in even_slices(len(picked), most_rows)]

    def _whole_sequences(self, rows: Tensor, most_rows: int) -> list["Chunk"]:
        assert self.sequences is not None
        _, memory, keep = self.sequences
        grids = [rows[:, part] for part in even_slices(rows.shape[1], most_rows // len(rows))]
        return [Chunk(self, grid.flatten(), memory[grid[0]], keep[grid, None]) for grid in grids]


class Chunk(NamedTuple):
    """Rows that go through the policy together: any rows, or with memory, whole sequences."""

    states: States
    rows: Rows
    memory: Tensor | None = None
    keep: Tensor | None = None

    @property
    def weights(self) -> Tensor:
        return take(self.states.weights, self.rows)

    def evaluate(self, policy: Policy) -> tuple[Tensor, Joint]:
        """The network's outputs at these rows, and the distribution that they define."""
        features, masks = self.states.features, self.states.masks
        outputs, _ = policy.network(features.select(self.rows), None, self.memory, self.keep)
        legal = None if masks is None else take(masks, self.rows)
        return outputs, policy.distribution(outputs, legal)


def even_slices(size: int, most: int) -> list[slice]:
    count = -(-size // max(1, most))
    return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]
