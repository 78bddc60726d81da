"""Observations as checked arrays, one for each leaf of their space."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from trpo.environments.faults import Fault
from trpo.environments.spaces import Array, Leaf, Space, choices, leaves

SMALLEST_IMAGE_SIDE = 5


def image_axes(space: Space) -> tuple[int, int] | None:
    """The height and width axes of a space that holds pictures, or None for any other.

    Pictures are Boxes of two to four axes within [0, 255]: bytes, or with at least three axes,
    anything that runs from 0 to 1 or 255. The two longest neighbouring axes are the picture's.
    """
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4 or 0 in space.shape:
        return None
    full_range = (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
    if not (space.dtype == np.uint8 or (full_range and len(space.shape) > 2)):
        return None
    sides = [min(pair) for pair in zip(space.shape, space.shape[1:], strict=False)]
    # Among equals, prefer a square, then the later pair.
    first = max(
        range(len(sides)),
        key=lambda axis: (sides[axis], space.shape[axis] == space.shape[axis + 1], axis),
    )
    return (first, first + 1) if sides[first] >= SMALLEST_IMAGE_SIDE else None


def as_array(value: Any) -> Array:
    """A tensor may be on any device, and part of a graph."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


class LeafReader:
    """How one leaf is stored, and which values it may hold."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf, self.shape = leaf, tuple(leaf.space.shape)
        self.is_choice = isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete)
        self.dtype: np.dtype[Any] = np.result_type(leaf.space.dtype, np.float32)
        if self.is_choice:
            starts, counts = (values.reshape(self.shape) for values in choices(leaf.space))
            self.dtype, self.low, self.high = np.dtype(np.int64), starts, starts + counts
        elif image_axes(leaf.space):
            self.dtype = np.dtype(np.float32 if leaf.space.dtype.kind == "f" else np.uint8)
        self.blank: Array = self.low if self.is_choice else np.zeros(self.shape, self.dtype)

    def pick(self, observation: Any) -> Any:
        try:
            return self.leaf.pick(observation)
        except (KeyError, IndexError, TypeError):
            raise Fault(None, f"{self.leaf.name} is missing from {observation!r:.80}") from None

    def convert(self, observation: Any) -> Array:
        """This leaf's values in the stored dtype, refusing anything that the cast would distort."""
        value = self.pick(observation) if self.leaf.path else observation
        array = value if type(value) is np.ndarray else as_array(value)
        if array.dtype == self.dtype:
            return array
        if array.dtype == object:
            array = as_array(array.tolist())
        if array.dtype.kind not in "biuf":
            raise Fault(None, f"{self.leaf.name} is not numeric: {value!r:.80}")
        with np.errstate(all="ignore"):
            stored = array.astype(self.dtype)
        if self.dtype.kind != "f" and (stored != array).any():
            raise Fault(None, f"{self.leaf.name} holds values that are not in {self.leaf.space}")
        return stored

    def reshape(self, array: Any, batch_shape: tuple[int, ...]) -> Any:
        """A single number may come with or without an axis. Any other shape must be exact."""
        if array.shape == (wanted := batch_shape + self.shape):
            return array
        if self.shape not in ((), (1,)) or math.prod(array.shape) != math.prod(wanted):
            raise Fault(None, f"{self.leaf.name} has shape {tuple(array.shape)}, not {wanted}")
        return array.reshape(wanted)

    def check(self, rows: Array) -> None:
        if self.is_choice:
            is_right = (rows >= self.low) & (rows < self.high)
        elif self.dtype.kind == "f":
            is_right = np.isfinite(rows)
        else:
            return
        if np.count_nonzero(is_right) != rows.size:
            wrong = f"outside {self.leaf.space}" if self.is_choice else "not finite"
            raise Fault(int(np.argwhere(~is_right)[0, 0]), f"{self.leaf.name} is {wrong}")


class ObservationReader:
    def __init__(self, space: Space) -> None:
        self.leaves = [LeafReader(leaf) for leaf in leaves(space, "observation")]

    def read(self, observation: Any, batch_shape: tuple[int, ...] = ()) -> list[Array]:
        return [leaf.reshape(leaf.convert(observation), batch_shape) for leaf in self.leaves]

    def read_rows(self, observation: Any, wanted: Sequence[int]) -> tuple[list[Array], bool]:
        """Checked copies of one observation or a batch, as rows, and whether it was one.

        Leaves that are not `wanted` are left blank.
        """
        given = {index: self.leaves[index].convert(observation) for index in wanted}
        first = given[wanted[0]]
        is_single, arrays = first.ndim <= len(self.leaves[wanted[0]].shape), []
        for index, leaf in enumerate(self.leaves):
            if index in given:
                array = leaf.reshape(given[index], () if is_single else first.shape[:1])
                arrays.append(np.array(array[None] if is_single else array, order="C"))
            else:
                arrays.append(np.repeat(leaf.blank[None], 1 if is_single else len(first), 0))
        self.check(arrays)
        return arrays, is_single

    def check(self, arrays: Sequence[Array]) -> None:
        """Raise a fault for the first row that holds a wrong value."""
        for leaf, rows in zip(self.leaves, arrays, strict=True):
            leaf.check(rows)

    def blank(self, rows: int) -> list[Array]:
        """Observations that pass the check."""
        return [np.repeat(leaf.blank[None], rows, 0) for leaf in self.leaves]
