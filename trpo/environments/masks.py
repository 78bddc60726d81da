"""Action masks, from the forms that environments give to one flat row of booleans."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from trpo.environments.faults import Fault
from trpo.environments.spaces import Array, Space, children, choices, leaves


class MaskReader:
    """Reads flat masks, as sb3-contrib has them, and nested ones, as `Space.sample` takes them.

    A flat mask has an entry for each value of each discrete entry of the action, in order.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        counts = _value_counts(space)
        self.size = sum(counts)
        self.group_starts = np.cumsum([0, *counts[:-1]])

    def read(self, mask: Any, rows: int = 1) -> Array:
        """The masks of `rows` observations as [rows, size]."""
        if isinstance(mask, np.ndarray) and mask.size == rows * self.size:
            return mask.reshape(rows, self.size) != 0
        return _flatten(self.space, mask, rows)

    def check(self, masks: Array) -> None:
        allows_some = np.logical_or.reduceat(masks, self.group_starts, axis=-1)
        if not allows_some.all():
            raise Fault(int(np.argwhere(~allows_some)[0, 0]), "the action mask allows no action")


def _value_counts(space: Space) -> list[int]:
    counts: list[int] = []
    for _, _, part in leaves(space, "action"):
        if isinstance(part, spaces.MultiBinary):
            counts += [2] * math.prod(part.shape)
        elif not isinstance(part, spaces.Box):
            counts += choices(part)[1].tolist()
    return counts


def _flatten(space: Space, mask: Any, rows: int) -> Array:
    size = sum(_value_counts(space))
    if mask is None or size == 0:
        return np.ones((rows, size), bool)
    if (parts := children(space)) is not None:
        if isinstance(mask, Mapping):
            return np.hstack([_flatten(part, mask.get(key), rows) for key, part in parts.items()])
        is_nested = isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list)
        if is_nested and len(mask) == len(parts) and not any(map(np.isscalar, mask)):
            return np.hstack([_flatten(part, mask[key], rows) for key, part in parts.items()])
    values = _join(mask, rows)
    if isinstance(space, spaces.MultiBinary) and values.shape[1] * 2 == size:
        if values.dtype == bool:
            raise ValueError("a MultiBinary mask needs two booleans a bit: 0 allowed, 1 allowed")
        return np.stack([values != 1, values != 0], -1).reshape(rows, size)
    if values.shape[1] != size:
        raise ValueError(f"the action mask has {values.shape[1]} entries, but {space} needs {size}")
    return values != 0


def _join(mask: Any, rows: int) -> Array:
    """An array, or the pieces of a MultiDiscrete's mask side by side, as [rows, entries]."""
    if isinstance(mask, tuple) or (isinstance(mask, list) and rows == 1 and np.ndim(mask[0])):
        return np.hstack([_join(piece, rows) for piece in mask])
    return np.asarray(mask).reshape(rows, -1)
