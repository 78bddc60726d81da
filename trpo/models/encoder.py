"""From raw observations, one array per leaf of the space, to a network's inputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from trpo.environments.spaces import Array, Leaf, Space, choices, leaves
from trpo.models.modules import Module
from trpo.models.normalization import CLIP, Moments, Normalizer

SMALLEST_IMAGE_SIDE = 5
# A few hundred Atari frames. The statistics settle long before every frame has been read.
PIXELS_PER_REFRESH = 2**23


class Part(Module):
    """One leaf of the observation: how it is stored, checked and turned into floats."""

    dtype: np.dtype[Any]
    """How it is stored."""
    output_shape: tuple[int, ...]
    normalizer: Normalizer | None

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.leaf = leaf
        self.shape: tuple[int, ...] = tuple(leaf.space.shape)

    def convert(self, value: Any) -> Array:
        """`value` in the stored dtype, refusing anything that the cast would distort."""
        array = np.asarray(value)
        if array.dtype == self.dtype:
            return array
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.leaf.name} is not numeric: {value!r:.80}")
        with np.errstate(all="ignore"):
            stored = array.astype(self.dtype)
        if self.dtype.kind != "f" and (stored != array).any():
            raise ValueError(f"{self.leaf.name} holds values that are not in {self.leaf.space}")
        return stored

    def fault(self, values: Array) -> str | None:
        """What is wrong with these stored values, if anything."""
        if self.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) != values.size:
            return f"{self.leaf.name} is not finite"
        return None

    def blank(self) -> Array:
        """One stored value with no fault."""
        return np.zeros(self.shape, self.dtype)

    def samples(self, values: Tensor) -> Tensor:
        """`values` as the rows that the normaliser's statistics are taken over."""
        return values.reshape(-1, *self.output_shape)


class Numbers(Part):
    """A Box or MultiBinary, flattened and standardised."""

    def __init__(self, leaf: Leaf, normalize: bool) -> None:
        super().__init__(leaf)
        self.dtype = np.result_type(leaf.space.dtype, np.float32)
        self.output_shape = (math.prod(self.shape),)
        normalize = normalize and isinstance(leaf.space, spaces.Box)
        self.normalizer = Normalizer(self.output_shape) if normalize else None

    def forward(self, values: Tensor) -> Tensor:
        if len(self.shape) != 1:
            values = self.samples(values)
        normalizer = self.normalizer
        return normalizer.forward(values).clamp_(-CLIP, CLIP) if normalizer else values.float()


class OneHot(Part):
    """A Discrete or MultiDiscrete, as one indicator per value of each entry."""

    offsets: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        starts, counts = choices(leaf.space)
        self.dtype = np.dtype(np.int64)
        self.output_shape = (int(counts.sum()),)
        self.normalizer = None
        self.low, self.high = starts.reshape(self.shape), (starts + counts).reshape(self.shape)
        offsets = torch.from_numpy(counts.cumsum() - counts - starts)
        self.register_buffer("offsets", offsets, persistent=False)

    def fault(self, values: Array) -> str | None:
        if np.count_nonzero((values < self.low) | (values >= self.high)):
            return f"{self.leaf.name} is outside {self.leaf.space}"
        return None

    def blank(self) -> Array:
        return self.low

    def forward(self, values: Tensor) -> Tensor:
        columns = values.reshape(-1, len(self.offsets)) + self.offsets
        blank = values.new_zeros((values.shape[0], *self.output_shape), dtype=torch.float32)
        return blank.scatter_(1, columns, 1.0)


class Image(Part):
    """A picture or a stack of them, as [channel, height, width].

    Each pixel loses its own mean, since a still background would dominate the curvature. A
    channel's pixels share one scale, so that a thing looks the same wherever it is.
    """

    def __init__(self, leaf: Leaf, normalize: bool, axes: tuple[int, int]) -> None:
        super().__init__(leaf)
        self.dtype = np.dtype(np.float32 if leaf.space.dtype.kind == "f" else np.uint8)
        self.brightest = max(float(leaf.space.high.max()), 1.0)
        self.order = (0, *(1 + axis for axis in range(len(self.shape)) if axis not in axes))
        self.order += (1 + axes[0], 1 + axes[1])
        height, width = self.shape[axes[0]], self.shape[axes[1]]
        self.output_shape = (math.prod(self.shape) // (height * width), height, width)
        self.normalizer = Normalizer(self.output_shape, shared_axes=(1, 2)) if normalize else None

    def _channels_first(self, values: Tensor) -> Tensor:
        return values.permute(self.order).reshape(-1, *self.output_shape)

    def samples(self, values: Tensor) -> Tensor:
        # An odd stride, so that the sample does not fall on a few environments.
        return self._channels_first(values[:: values.numel() // PIXELS_PER_REFRESH | 1])

    def forward(self, values: Tensor) -> Tensor:
        images = self._channels_first(values).to(torch.float32, copy=True)
        if self.normalizer is None:
            return images.div_(self.brightest)
        return images.sub_(self.normalizer.mean.float()).mul_(self.normalizer.scale.float())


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


def make_parts(space: Space, normalize: bool = False) -> list[Part]:
    parts: list[Part] = []
    for leaf in leaves(space, "observation"):
        if isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete):
            parts.append(OneHot(leaf))
        elif axes := image_axes(leaf.space):
            parts.append(Image(leaf, normalize, axes))
        else:
            parts.append(Numbers(leaf, normalize))
    return parts


class Features(NamedTuple):
    """A batch's network inputs. Images stay bytes until some of their rows are asked for."""

    sources: list[tuple[Tensor, Part | None]]

    def select(self, rows: Tensor | slice) -> list[Tensor]:
        picked = [(take(values, rows), part) for values, part in self.sources]
        return [values if part is None else part.forward(values) for values, part in picked]


def take(values: Tensor, rows: Tensor | slice) -> Tensor:
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)


class Encoder(Module):
    """Gives a network one vector of everything that is not an image, then each image.

    It has no parameters, so the policy and the critics share it.
    """

    def __init__(self, space: Space, normalize: bool) -> None:
        super().__init__()
        self.space = space
        self.parts = make_parts(space, normalize)
        self.registered = nn.ModuleList(self.parts)
        self.images = [item for item in enumerate(self.parts) if isinstance(item[1], Image)]
        self.others = [item for item in enumerate(self.parts) if not isinstance(item[1], Image)]
        self.vector_size = sum(part.output_shape[0] for _, part in self.others)
        self.image_shapes = [part.output_shape for _, part in self.images]

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        if len(self.parts) == 1:
            return [self.parts[0].forward(observations[0])]
        return self.features(observations).select(slice(None))

    def features(self, observations: Sequence[Tensor]) -> Features:
        pieces = [part.forward(observations[index]) for index, part in self.others]
        vector = [torch.cat(pieces, 1)] if len(pieces) > 1 else pieces
        images = [(observations[index], part) for index, part in self.images]
        return Features([*((values, None) for values in vector), *images])

    def blank(self, rows: int) -> list[Tensor]:
        """Valid observations to find shapes and sizes with."""
        return [torch.from_numpy(np.stack([part.blank()] * rows)) for part in self.parts]

    def refresh(
        self, observations: Sequence[Tensor], combine: Callable[[list[Moments]], list[Moments]]
    ) -> None:
        """Add `observations` to the statistics. `combine` brings in other ranks' moments."""
        pairs = [
            (part.normalizer, Moments.of(part.samples(values)))
            for part, values in zip(self.parts, observations, strict=True)
            if part.normalizer
        ]
        totals = combine([moments for _, moments in pairs])
        for (normalizer, _), total in zip(pairs, totals, strict=True):
            normalizer.update(total)

    def is_warm(self) -> bool:
        return all(part.normalizer.samples > 0 for part in self.parts if part.normalizer)
