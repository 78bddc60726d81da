"""Running statistics in float64. There is no epsilon, so no result depends on the units."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.compute.ranks import Ranks
from trpo.models.stored import StoredModule

# A spread this small beside the mean is rounding, not variation.
RELATIVE_RESOLUTION = 1e-13
BLOCK_ELEMENTS = 2**18


class Moments(NamedTuple):
    samples: float
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Moments":
        """Moments over the first axis, taken in blocks that stay in the processor's cache."""
        if not len(values):
            zero = values.new_zeros(values.shape[1:], dtype=torch.float64)
            return cls(0, zero, zero)
        rows = max(1, BLOCK_ELEMENTS // values[0].numel()) if values.is_cpu else len(values)
        return cls.merge(cls._of_block(block) for block in values.split(rows))

    @classmethod
    def _of_block(cls, values: Tensor) -> "Moments":
        # Measuring from the first sample makes a constant's variance exactly zero.
        origin = values[0].double()
        offsets = values - origin.unsqueeze(0)
        shift = offsets.mean(0)
        return cls(len(values), origin + shift, offsets.sub_(shift).square_().mean(0))

    @classmethod
    def merge(cls, parts: Iterable["Moments"]) -> "Moments":
        total, *others = parts
        for other in others:
            samples = total.samples + other.samples
            share, gap = other.samples / max(samples, 1), other.mean - total.mean
            variance = total.variance.lerp(other.variance, share) + share * (1 - share) * gap * gap
            total = cls(samples, total.mean + share * gap, variance)
        return total

    def over(self, ranks: Ranks) -> "Moments":
        """The moments of all ranks' samples."""
        if ranks.count == 1:
            return self
        own = torch.stack((torch.full_like(self.mean, self.samples), self.mean, self.variance))
        return self.merge(Moments(n.max().item(), *rest) for n, *rest in ranks.stack(own))

    def inverse_std(self) -> Tensor:
        """1/σ, or 0 for something that has never varied and so carries no information."""
        std = self.variance.sqrt()
        return std.reciprocal().where(std > RELATIVE_RESOLUTION * self.mean.abs(), 0)


class Normalizer(StoredModule):
    """Standardises by statistics that change only in `update`."""

    samples: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("samples", torch.zeros((), dtype=torch.float64))
        for name in ("mean", "variance", "scale"):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    @property
    def moments(self) -> Moments:
        return Moments(self.samples.item(), self.mean, self.variance)

    def update(self, new: Moments) -> None:
        self.accumulate(new)
        self.scale.copy_(self.moments.inverse_std())

    def accumulate(self, new: Moments) -> None:
        total = Moments.merge([self.moments, new])
        self.samples.fill_(total.samples)
        self.mean.copy_(total.mean)
        self.variance.copy_(total.variance)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean).mul_(self.scale).float()

    def restore(self, standardized: Tensor) -> Tensor:
        return standardized.double() * self.variance.sqrt() + self.mean

    def stored(self) -> dict[str, Tensor]:
        spread = {"variance": self.variance, "scale": self.scale}
        return {"samples": self.samples, "mean": self.mean} | spread
