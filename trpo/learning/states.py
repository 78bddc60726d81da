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


@dataclass(frozen=True)
class States:
    """With memory they are sequences, and row t · N + n is sequence n at time t."""

    features: Features
    weights: Tensor
    """Each row's share of the mean KL, over all ranks."""
    masks: Tensor | None = None
    memory: Tensor | None = None
    """[sequence, size]: the policy's memory going into each sequence."""
    keep: Tensor | None = None
    """[time, sequence]: zero where an episode starts."""

    def chunks(self, most_rows: int) -> list["Chunk"]:
        if self.keep is None:
            return [Chunk(self, rows) for rows in even_slices(len(self.weights), most_rows)]
        return self._sequences(torch.arange(self.keep.shape[1], device=self.keep.device), most_rows)

    def sampled_chunks(
        self, most_rows: int, fraction: float, generator: np.random.Generator
    ) -> list["Chunk"]:
        """A random share of the rows or, with memory, of the sequences."""
        count = len(self.weights) if self.keep is None else self.keep.shape[1]
        numbers = np.sort(generator.choice(count, math.ceil(count * fraction), replace=False))
        picked = torch.from_numpy(numbers).to(self.weights.device)
        if self.keep is not None:
            return self._sequences(picked, most_rows)
        return [Chunk(self, picked[part]) for part in even_slices(len(picked), most_rows)]

    def _sequences(self, columns: Tensor, most_rows: int) -> list["Chunk"]:
        assert self.keep is not None and self.memory is not None
        grid = torch.arange(len(self.weights), device=columns.device).view_as(self.keep)
        groups = [columns[part] for part in even_slices(len(columns), most_rows // len(grid))]
        return [
            Chunk(self, grid[:, g].flatten(), self.memory[g], self.keep[:, g, None]) for g in groups
        ]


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
