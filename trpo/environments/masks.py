"""Action masks, from the forms that environments give to one flat row of booleans."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from trpo.environments.faults import Fault
from trpo.environments.observations import as_array
from trpo.environments.spaces import Array, Space, children, choices, leaves

# In `info` or a Dict observation, or as a method or attribute.
MASK_NAMES = ("action_mask", "action_masks")
MOST_MASKS_WITH_NO_CHOICE = 512
BITS_LAYOUT = (
    "a bit's mask is 0 or 1 to force that value and 2 to leave it free, or two booleans: "
    "0 allowed, 1 allowed"
)


def mask_getter(env: Any) -> Callable[[], Any] | None:
    """What reads the mask that `env`, or anything that it wraps, holds."""
    find = env.get_wrapper_attr if isinstance(env, gymnasium.Env) else partial(getattr, env)
    for name in reversed(MASK_NAMES):
        with suppress(AttributeError, TypeError, ValueError):
            if not callable(found := find(name)):
                return partial(find, name)
            inspect.signature(found).bind()
            return found
    return None


def mask_leaves(observation_space: Space) -> list[int]:
    """The numbers of the observation's leaves that are a mask."""
    found = leaves(observation_space, "observation")
    return [index for index, leaf in enumerate(found) if set(leaf.path) & set(MASK_NAMES)]


class MaskReader:
    """Reads flat masks, as sb3-contrib has them, and nested ones, as `Space.sample` takes them.

    A flat mask has an entry for each value of each discrete entry of the action, in order.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        counts = _value_counts(space)
        self.size = sum(counts)
        self.group_starts = np.cumsum([0, *counts[:-1]])
        self.groups = np.repeat(np.arange(len(counts)), counts)
        """For each entry of a flat mask, the entry of the action that it belongs to."""
        has_bits = any(isinstance(one.space, spaces.MultiBinary) for one in leaves(space, "action"))
        self.forced_masks = 0 if has_bits else None

    def read(self, mask: Any, rows: int = 1) -> Array:
        """The masks of `rows` observations as [rows, size]."""
        if isinstance(mask, np.ndarray) and mask.size == rows * self.size:
            return mask.reshape(rows, self.size) != 0
        return _flatten(self.space, mask, rows, [])

    def read_given(self, mask: Any, rows: int = 1) -> Array:
        """`read`, for an environment's masks in turn. It refuses bits that are never left free."""
        if self.forced_masks is None:
            return self.read(mask, rows)
        masks = _flatten(self.space, mask, rows, forcing := list[bool]())
        self.forced_masks = self.forced_masks + rows if any(forcing) else None
        if (self.forced_masks or 0) >= MOST_MASKS_WITH_NO_CHOICE:
            raise Fault(None, f"every MultiBinary mask forces every bit; {BITS_LAYOUT}")
        return masks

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


def _flatten(space: Space, mask: Any, rows: int, forcing: list[bool]) -> Array:
    """`forcing` is told whether each MultiBinary mask in Gymnasium's form leaves no choice."""
    size = sum(_value_counts(space))
    if mask is None or size == 0:
        return np.ones((rows, size), bool)
    if (parts := children(space)) is not None:
        if isinstance(mask, Mapping):
            return np.hstack(
                [_flatten(part, mask.get(key), rows, forcing) for key, part in parts.items()]
            )
        is_nested = isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list)
        if is_nested and len(mask) == len(parts) and not any(map(np.isscalar, mask)):
            return np.hstack(
                [_flatten(part, mask[key], rows, forcing) for key, part in parts.items()]
            )
    values = _join(mask, rows)
    if isinstance(space, spaces.MultiBinary) and values.shape[1] * 2 == size:
        if values.dtype == bool:
            raise Fault(None, f"a MultiBinary mask has one boolean a bit; {BITS_LAYOUT}")
        forcing.append(not (values == 2).any())
        return np.stack([values != 1, values != 0], -1).reshape(rows, size)
    if values.shape[1] != size:
        raise Fault(
            None, f"the action mask has {values.shape[1]} entries, but {space} needs {size}"
        )
    return values != 0


def _join(mask: Any, rows: int) -> Array:
    """An array, or the pieces of a MultiDiscrete's mask side by side, as [rows, entries]."""
    if isinstance(mask, tuple) or (isinstance(mask, list) and rows == 1 and np.ndim(mask[0])):
        return np.hstack([_join(piece, rows) for piece in mask])
    return as_array(mask).reshape(rows, -1)
