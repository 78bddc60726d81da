"""From raw observations, one tensor for each leaf of the space, to a network's inputs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from gymnasium import spaces
from torch import Tensor, nn

from trpo.environments.observations import LeafReader, ObservationReader, image_axes
from trpo.environments.spaces import Space, choices
from trpo.errors import UsageError
from trpo.models.observation_statistics import ObservationNormalizer
from trpo.models.stored import StoredModule
from trpo.models.tables import LARGEST_ONE_HOT, table_sizes
from trpo.settings.schema import Settings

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

    @property
    def widths(self) -> list[int]:
        """How many columns of a first layer each output stands for."""
        return [1] * self.output_shape[0]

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


class Indices(LeafEncoder):
    """A large Discrete or MultiDiscrete, as row numbers for a `LookupLinear`."""

    entries: Tensor
    starts: Tensor
    sizes: Tensor

    def __init__(self, space: Any, largest_table: int | None) -> None:
        super().__init__(space)
        tables = [
            (entry, start, size)
            for entry, (start, count) in enumerate(zip(*choices(space), strict=True))
            for size in table_sizes(int(count), largest_table)
        ]
        self.output_shape, self.normalizer = (len(tables),), None
        for name, values in zip(
            ("entries", "starts", "sizes"), torch.tensor(tables).T, strict=True
        ):
            self.register_buffer(name, values.clone(), persistent=False)

    @property
    def widths(self) -> list[int]:
        return self.sizes.tolist()

    def forward(self, values: Tensor) -> Tensor:
        offsets = self.arrange(values).index_select(-1, self.entries) - self.starts
        # An entry with one value is a constant 1, as its indicator would be.
        return (offsets % self.sizes + (self.sizes == 1)).float()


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


def _leaf_encoder(reader: LeafReader, settings: Settings) -> LeafEncoder:
    space, normalize = reader.leaf.space, settings.normalize_observations
    if axes := image_axes(space):
        return Image(space, normalize, axes)
    if not reader.is_choice:
        return Numbers(space, normalize)
    # The user's network is promised indicators.
    is_large = choices(space)[1].sum() > LARGEST_ONE_HOT and settings.network is None
    return Indices(space, settings.largest_table) if is_large else OneHot(space)


class Features(NamedTuple):
    """A batch's network inputs. Images stay bytes until some of their rows are asked for."""

    sources: list[tuple[Tensor, LeafEncoder | None]]

    def select(self, rows: Tensor | slice) -> list[Tensor]:
        picked = [(take(values, rows), encoder) for values, encoder in self.sources]
        return [values if encoder is None else encoder(values) for values, encoder in picked]


def take(values: Tensor, rows: Tensor | slice) -> Tensor:
    return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)


class Selection(nn.Module):
    """Some entries of an encoder's vector, and some of its images."""

    entries: Tensor

    def __init__(self, entries: list[int], images: list[int]) -> None:
        super().__init__()
        self.register_buffer("entries", torch.tensor(entries, dtype=torch.long), persistent=False)
        self.images = images

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        vector = [inputs[0].index_select(-1, self.entries)] if len(self.entries) else []
        return vector + [inputs[index] for index in self.images]


class Encoder(StoredModule):
    """Gives a network one vector of everything that is not an image, then each image.

    It has no parameters, so the policy and the critics share it.
    """

    def __init__(self, space: Space, settings: Settings) -> None:
        super().__init__()
        self.space, self.reader, self.settings = space, ObservationReader(space), settings
        parts = [_leaf_encoder(leaf, settings) for leaf in self.reader.leaves]
        self.parts: Any = nn.ModuleList(parts)
        self.images = [index for index, part in enumerate(parts) if isinstance(part, Image)]
        self.others = [index for index, part in enumerate(parts) if not isinstance(part, Image)]
        self.vector_size = sum(parts[index].output_shape[0] for index in self.others)
        self.widths = [width for index in self.others for width in parts[index].widths]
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

    def leaves_under(self, keys: Sequence[str] | None) -> list[int]:
        """The numbers of the leaves under these keys of a Dict observation, or of all."""
        paths = [reader.leaf.path for reader in self.reader.leaves]
        if keys is None:
            return list(range(len(paths)))
        known = list(self.space) if isinstance(self.space, spaces.Dict) else []
        if not keys or not set(keys) <= set(known):
            found = f"its keys are {', '.join(map(str, known))}" if known else "it is no Dict"
            raise UsageError(f"observation_keys {list(keys)} don't fit the observation: {found}")
        return [index for index, path in enumerate(paths) if path[0] in keys]

    def narrowed(self, keys: Sequence[str]) -> tuple["Selection", "Encoder"]:
        """What picks the inputs under `keys`, and an encoder whose shapes they have."""
        leaves, whole = self.leaves_under(keys), cast(spaces.Dict, self.space)
        owners = [i for i in self.others for _ in range(self.parts[i].output_shape[0])]
        entries = [place for place, owner in enumerate(owners) if owner in leaves]
        images = [n + bool(self.others) for n, owner in enumerate(self.images) if owner in leaves]
        space = spaces.Dict([(key, part) for key, part in whole.items() if key in keys])
        return Selection(entries, images), Encoder(space, self.settings)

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
