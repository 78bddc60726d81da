"""A vector environment of torch tensors, whose observations and actions stay on its device."""

from typing import Any

import torch
from torch import Tensor

from trpo.environments.observations import LeafReader, as_array
from trpo.environments.spaces import Array, leaves
from trpo.environments.vector import VectorPool


def device_of(space: Any, observations: Any) -> str | None:
    """Where a simulator's observations are, or None if they are not tensors."""
    try:
        first = leaves(space, "observation")[0].pick(observations)
    except (KeyError, IndexError, TypeError):
        return None
    return str(first.device) if isinstance(first, Tensor) else None


class TensorPool(VectorPool):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.observations = [self._own(values) for values in self.observations]
        self.bounds = {
            leaf: (self._own(leaf.low), self._own(leaf.high))
            for leaf in self.reader.leaves
            if leaf.is_choice
        }

    def _own(self, values: Array) -> Tensor:
        return torch.tensor(values, device=self.factory.device)

    def _read(self, observations: Any) -> list[Tensor]:
        found = []
        for leaf, like in zip(self.reader.leaves, self.observations, strict=True):
            values = torch.as_tensor(leaf.pick(observations), device=like.device).detach()
            found.append(leaf.reshape(values, (self.size,)).to(like.dtype))
        return found

    def _check(self, observations: list[Any]) -> None:
        for leaf, values in zip(self.reader.leaves, observations, strict=True):
            if not self._is_right(leaf, values):
                leaf.check(as_array(values))

    def _is_right(self, leaf: LeafReader, values: Tensor) -> bool:
        if leaf in self.bounds:
            low, high = self.bounds[leaf]
            return bool(((values >= low) & (values < high)).all())
        # A sum is finite only if every term is, and takes one pass.
        return not values.is_floating_point() or bool(values.sum().isfinite())
