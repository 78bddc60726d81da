"""Observation statistics that pass over wild readings, and follow a true change of scale.

What is measured (`mean`, `variance`) is kept apart from what is applied (`center`, `scale`), so
that the second can follow the first no faster than the trust region allows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.compute.ranks import Ranks
from trpo.models.normalization import Moments, Normalizer

# A reading is wild if it lies this many times as far out as the feature's running deviation, and
# as all but a small share of its batch. Readings at the median don't count, so a rare feature
# is measured against its own occurrences.
WILD_RATIO, WILD_SHARE = 100.0, 0.1
# A feature has shrunk if it stays this many times as narrow for some batches and a share of the
# run. The share keeps a slow drift from passing for it, and is waived at the larger ratio.
SHRUNK_RATIO, SHRUNK_BATCHES, SHRUNK_SHARE, COLLAPSED_RATIO = 30.0, 5, 0.25, 1e4


class Transform(NamedTuple):
    """z = (x - center) · scale."""

    center: Tensor
    scale: Tensor

    def towards(self, goal: "Transform", fraction: float) -> "Transform":
        """The scale moves geometrically, and z's offset evenly in the wider of the two units."""
        if fraction in (0, 1):
            return goal if fraction else self
        is_alive = (self.scale > 0) & (goal.scale > 0)
        geometric = self.scale * (goal.scale / self.scale) ** fraction
        scale = geometric.where(is_alive, self.scale.lerp(goal.scale, fraction))
        share = (torch.minimum(self.scale, goal.scale) / scale).nan_to_num(0)
        moved = (fraction * share).where(goal.scale < self.scale, 1 - (1 - fraction) * share)
        return Transform(self.center.lerp(goal.center, moved), scale)

    def distance(self, other: "Transform") -> Tensor:
        """About how far apart the two put a typical reading, for each feature."""
        larger = torch.maximum(self.scale, other.scale)
        stretch = ((self.scale - other.scale) / larger).nan_to_num(0).abs()
        return stretch + (self.center - other.center).abs() * larger


class ObservationNormalizer(Normalizer):
    """For a vector or, with one scale for each channel, an image."""

    center: Tensor
    recent: Tensor
    """The count, mean and variance of each feature since it was last about as wide as ever."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.is_image = len(shape) > 1
        self.register_buffer("center", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("recent", torch.zeros(3, *shape, dtype=torch.float64))

    def forward(self, values: Tensor) -> Tensor:
        if self.is_image:
            return (values - self.center.float()).mul_(self.scale.float())
        return (values - self.center).mul_(self.scale).float()

    @property
    def applied(self) -> Transform:
        return Transform(self.center.clone(), self.scale.clone())

    def use(self, transform: Transform) -> None:
        self.center.copy_(transform.center)
        self.scale.copy_(transform.scale)

    def measure(self, values: Tensor, ranks: Ranks) -> Transform:
        """Add every rank's `values` to the statistics, and give the transform that fits them."""
        if self.is_image:
            self.accumulate(Moments.of(values).over(ranks))
            shared = self.moments._replace(variance=self.variance.mean((1, 2), keepdim=True))
            return Transform(self.mean, shared.inverse_std())
        self.accumulate(new := Moments.of(self._without_wild(values)).over(ranks))
        self._follow_shrinking(new)
        return Transform(self.mean, self.moments.inverse_std())

    def _without_wild(self, values: Tensor) -> Tensor:
        """`values` with the median in place of each wild reading."""
        if not len(values):
            return values
        std = self.variance.sqrt()
        reach = torch.maximum(values.amax(0) - self.mean, self.mean - values.amin(0))
        suspects = (reach > WILD_RATIO * std).cpu().nonzero()[:, 0].to(values.device)
        if len(values) < 2 or not len(suspects):
            return values
        columns = values.index_select(1, suspects)
        median = columns.sort(0).values[len(columns) // 2]
        distances = (columns.double() - median).abs()
        place = ((distances > 0).sum(0, keepdim=True) * WILD_SHARE).ceil().long()
        farthest = distances.topk(math.ceil(len(values) * WILD_SHARE) + 1, 0).values
        usual = torch.maximum(farthest.gather(0, place.clamp(max=len(farthest) - 1)), std[suspects])
        is_wild = (distances > WILD_RATIO * usual) & (usual > 0)
        return values.index_copy(1, suspects, median.where(is_wild, columns))

    def _follow_shrinking(self, new: Moments) -> None:
        """Forget the past of each feature that has become much narrower, and stayed so."""
        count, mean, variance = self.recent
        share, gap = new.samples / (count + new.samples).clamp(min=1), new.mean - mean
        variance = variance.lerp(new.variance, share) + share * (1 - share) * gap * gap
        recent = torch.stack((count + new.samples, mean + share * gap, variance))
        self.recent.copy_(recent.where(variance * SHRUNK_RATIO**2 < self.variance, 0))

        count, mean, variance = self.recent
        has_collapsed = variance * COLLAPSED_RATIO**2 < self.variance
        has_lasted = (count >= SHRUNK_SHARE * self.samples) | has_collapsed
        has_shrunk = has_lasted & (count >= SHRUNK_BATCHES * new.samples) & (variance > 0)
        self.mean.copy_(mean.where(has_shrunk, self.mean))
        self.variance.copy_(variance.where(has_shrunk, self.variance))

    def stored(self) -> dict[str, Tensor]:
        return super().stored() | {"center": self.center, "recent": self.recent}
