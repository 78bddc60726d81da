"""From raw observations, one tensor for each leaf of the space, to a network's inputs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from trpo.environments.observations import LeafReader, ObservationReader, image_axes
from trpo.environments.spaces import Space, choices
from trpo.models.observation_statistics import ObservationNormalizer
from trpo.models.stored import StoredModule

CLIP = 10.0
# A few hundred Atari frames. The statistics settle long before every frame has been read.
PIXELS_PER_REFRESH = 2**23


class LeafEncoder(StoredModule):
    """One leaf as floats. Any axes before the leaf's own are kept."""

    output_shape: tuple[int, ...]
    normalizer: ObservationNormalizer | None

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.rank = len(space.shape)

    def arrange(self, values: Tensor) -> Tensor:
        """`values` with the output's shape."""
        return self.arrange_flat(values)

    def arrange_flat(self, values: Tensor) -> Tensor:
        if self.rank == 1:
            return values
        return values.flatten(-self.rank) if self.rank else values.unsqueeze(-1)

    def samples(self, values: Tensor) -> Tensor:
        """The rows that the normaliser's statistics are taken over."""
        return self.arrange(values)

    def stored(self) -> dict[str, Any]:
        return {"normalizer": self.normalizer}


class Numbers(LeafEncoder):
    """A Box or MultiBinary, flattened and standardised."""

    def __init__(self, space: Any, normalize: bool) -> None:
        super().__init__(space)
        self.output_shape = (math.prod(space.shape),)
        normalize = normalize and isinstance(space, spaces.Box)
        self.normalizer = ObservationNormalizer(self.output_shape) if normalize else None

    def forward(self, values: Tensor) -> Tensor:
        values, normalizer = self.arrange_flat(values), self.normalizer
        return normalizer(values).clamp(-CLIP, CLIP) if normalizer else values.float()


class OneHot(LeafEncoder):
    """A Discrete or MultiDiscrete, as one indicator per value of each entry."""

    offsets: Tensor

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        starts, counts = choices(space)
        self.output_shape, self.normalizer = (int(counts.sum()),), None
        offsets = torch.from_numpy(counts.cumsum() - counts - starts)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        columns = self.arrange(values) + self.offsets
        blank = columns.new_zeros((*columns.shape[:-1], *self.output_shape), dtype=torch.float32)
        return blank.scatter_add_(-1, columns, torch.ones_like(columns, dtype=torch.float32))


class Image(LeafEncoder):
    """A picture or a stack of them, as [channel, height, width].

    Each pixel loses its own mean, since a still background would dominate the curvature. A
    channel's pixels share one scale, so that a thing looks the same wherever it is.
    """

    def __init__(self, space: Any, normalize: bool, axes: tuple[int, int]) -> None:
        super().__init__(space)
        self.brightest = max(float(space.high.max()), 1.0)
        self.picture_axes = [axis - self.rank for axis in axes]
        height, width = (space.shape[axis] for axis in axes)
        self.output_shape = (math.prod(space.shape) // (height * width), height, width)
        self.normalizer = ObservationNormalizer(self.output_shape) if normalize else None

    def arrange(self, values: Tensor) -> Tensor:
        # A float outside the bounds is a wild reading.
        values = values.clamp(0, self.brightest) if values.is_floating_point() else values
        pictures = values.movedim(self.picture_axes, [-2, -1])
        return pictures.reshape(*values.shape[: -self.rank], *self.output_shape)

    def samples(self, values: Tensor) -> Tensor:
        # An odd stride, so that the sample does not fall on a few environments.
        return self.arrange(values[:: values.numel() // PIXELS_PER_REFRESH | 1])

    def forward(self, values: Tensor) -> Tensor:
        images, normalizer = self.arrange(values).float(), self.normalizer
        return normalizer(images) if normalizer else images / self.brightest


def _leaf_encoder(reader: LeafReader, normalize: bool) -> LeafEncoder:
    space = reader.leaf.space
    if axes := image_axes(space):
        return Image(space, normalize, axes)
    return OneHot(space) if reader.is_choice else Numbers(space, normalize)


class Features(NamedTuple):
    """A batch's network inputs. Images stay bytes until some of their rows are asked for."""

    sources: list[tuple[Tensor, LeafEncoder | None]]

    def select(self, rows: Tensor | slice) -> list[Tensor]:
        picked = [(take(values, rows), encoder) for values, encoder in self.sources]
        return [values if encoder is None else encoder(values) for values, encoder in picked]


def take(values: Tensor, rows: Tensor | slice) -> Tensor:
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)


class Encoder(StoredModule):
    """Gives a network one vector of everything that is not an image, then each image.

    It has no parameters, so the policy and the critics share it.
    """

    def __init__(self, space: Space, normalize: bool) -> None:
        super().__init__()
        self.space, self.reader = space, ObservationReader(space)
        parts = [_leaf_encoder(leaf, normalize) for leaf in self.reader.leaves]
        self.parts: Any = nn.ModuleList(parts)
        self.images = [index for index, part in enumerate(parts) if isinstance(part, Image)]
        self.others = [index for index, part in enumerate(parts) if not isinstance(part, Image)]
        self.vector_size = sum(parts[index].output_shape[0] for index in self.others)
        self.image_shapes = [parts[index].output_shape for index in self.images]

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        if len(observations) == 1:
            (part,) = self.parts
            return [part(observations[0])]
        return [v if part is None else part(v) for v, part in self.features(observations).sources]

    def features(self, observations: Sequence[Tensor]) -> Features:
        parts = list(self.parts)
        pieces = [parts[index](observations[index]) for index in self.others]
        vector = [torch.cat(pieces, -1)] if len(pieces) > 1 else pieces
        images = [(observations[index], parts[index]) for index in self.images]
        return Features([*((values, None) for values in vector), *images])

    def blank(self, rows: int) -> list[Tensor]:
        """Inputs to find shapes and sizes with."""
        return self([torch.from_numpy(values) for values in self.reader.blank(rows)])

    def dormant(self) -> Tensor:
        """Which entries of the vector have never varied, and so are always zero."""
        parts, device = [self.parts[index] for index in self.others], next(self.buffers()).device
        scales = [
            part.normalizer.scale
            if part.normalizer
            else torch.ones(part.output_shape, device=device)
            for part in parts
        ]
        return torch.cat(scales) == 0

    def is_warm(self) -> bool:
        return all(part.normalizer.samples > 0 for part in self.parts if part.normalizer)

    def stored(self) -> dict[str, Any]:
        return {"leaves": self.parts}
