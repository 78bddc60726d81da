"""From a network's outputs to a distribution, and from its samples to legal actions."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from trpo.distributions import LOG_ZERO, Bernoulli, Categorical, Distribution, Gaussian
from trpo.environments.spaces import Array, Leaf, Space, choices, leaves
from trpo.models.stored import StoredModule
from trpo.settings.schema import PolicySettings

# Environments write "no bound" as infinity or as their dtype's extreme.
WIDEST_REAL_RANGE = 1e30
WIDEST_INTEGER_RANGE = 2**31 - 2


class Head(StoredModule):
    """One leaf of the action space."""

    output_size: int
    mask_size: int = 0
    noise_shape: tuple[int, ...]

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.leaf = leaf
        self.shape: tuple[int, ...] = tuple(leaf.space.shape)
        self.dtype = torch.from_numpy(np.zeros(0, leaf.space.dtype)).dtype

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        raise NotImplementedError

    def to_environment(self, samples: Tensor) -> Tensor:
        """Samples as actions inside the space."""
        return samples.reshape((*samples.shape[:-1], *self.shape)).to(self.dtype)

    def from_environment(self, actions: Tensor) -> Tensor:
        """Rows of flat actions as the samples that give them."""
        return actions.long()

    def log_prob(self, distribution: Any, actions: Tensor) -> Tensor:
        """Of rows of flat actions. One outside the space is impossible."""
        samples, count = self.from_environment(actions), self.noise_shape[-1]
        log_probs = distribution.log_prob(samples.clamp(0, count - 1))
        is_possible = (samples >= 0) & (samples < count) & (log_probs > LOG_ZERO)
        return log_probs.where(is_possible, -math.inf).reshape(len(actions), -1).sum(1)

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        return generator.gumbel(size=(rows, *self.noise_shape)).astype(np.float32)

    def flat(self, values: Tensor) -> Tensor:
        """One number for each choice of a discrete leaf, in the order of a flat mask."""
        return values

    def probabilities(self, distribution: Any) -> Tensor:
        return self.flat(distribution.log_probs.exp())

    def indicators(self, samples: Tensor) -> Tensor:
        """1 at each choice that was made."""
        choices = torch.arange(self.noise_shape[-1], device=samples.device)
        return self.flat((samples.unsqueeze(-1) == choices).float())

    def _constant(self, name: str, value: Any) -> None:
        self.register_buffer(name, torch.from_numpy(np.array(value)), persistent=False)


class DiscreteHead(Head):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self.start = int(leaf.space.start)
        self.output_size = self.mask_size = int(leaf.space.n)
        self.noise_shape = (self.output_size,)

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Categorical:
        return Categorical(outputs, mask)

    def to_environment(self, samples: Tensor) -> Tensor:
        actions = samples + self.start if self.start else samples
        return actions if self.dtype is torch.int64 else actions.to(self.dtype)

    def from_environment(self, actions: Tensor) -> Tensor:
        return actions[:, 0].long() - self.start


class MultiDiscreteHead(Head):
    """All entries as one batch of categoricals, the shorter ones padded with masked choices."""

    starts: Tensor
    columns: Tensor
    real: Tensor
    real_places: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        starts, counts = choices(leaf.space)
        self.output_size = self.mask_size = int(counts.sum())
        self.noise_shape = (len(counts), int(counts.max()))
        choice, first = np.arange(counts.max()), (counts.cumsum() - counts)[:, None]
        self._constant("starts", starts)
        self._constant("real", choice < counts[:, None])
        self._constant("real_places", np.flatnonzero(choice < counts[:, None]))
        self._constant("columns", first + np.minimum(choice, counts[:, None] - 1))

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Categorical:
        legal = self.real if mask is None else self.real & mask[..., self.columns]
        return Categorical(outputs[..., self.columns], legal)

    def to_environment(self, samples: Tensor) -> Tensor:
        return super().to_environment(samples + self.starts)

    def from_environment(self, actions: Tensor) -> Tensor:
        return actions.long() - self.starts

    def flat(self, values: Tensor) -> Tensor:
        return values.flatten(-2).index_select(-1, self.real_places)


class MultiBinaryHead(Head):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self.output_size = math.prod(self.shape)
        self.mask_size = 2 * self.output_size
        self.noise_shape = (self.output_size, 2)

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Bernoulli:
        return Bernoulli(outputs, None if mask is None else mask.unflatten(-1, self.noise_shape))

    def flat(self, values: Tensor) -> Tensor:
        return values.flatten(-2)


class BoxHead(Head):
    """A Gaussian whose interval [-1, 1] is stretched over the bounds.

    An entry without two bounds is not stretched, and is centred on its nearest legal value to zero.
    Integers are rounded, each value taking an equal share of the interval. Bounds further than
    `action_range` from that value are drawn in to it, though actions may still reach the real ones.
    """

    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor
    sample_low: Tensor
    sample_high: Tensor

    def __init__(self, leaf: Leaf, settings: PolicySettings) -> None:
        super().__init__(leaf)
        self.output_size = math.prod(self.shape)
        self.noise_shape = (self.output_size,)
        self.log_std = nn.Parameter(
            torch.full(self.noise_shape, settings.log_std), settings.final_log_std is None
        )
        self.is_integer = not self.dtype.is_floating_point
        low, high = (side.astype(np.float64).ravel() for side in (leaf.space.low, leaf.space.high))
        widest = WIDEST_INTEGER_RANGE if self.is_integer else WIDEST_REAL_RANGE
        bounded = high / 2 - low / 2 <= widest / 2
        lowest, highest = (np.where(bounded, side, np.clip(0, low, high)) for side in (low, high))
        center = lowest / 2 + highest / 2
        radius = np.where(bounded, (highest - lowest + self.is_integer) / 2, 1)
        anchor = np.clip(0, low, high)
        reaches = np.maximum(highest - anchor, anchor - lowest)
        self.reach = float(reaches.max())
        narrowing = 1 / np.maximum(1, reaches / (settings.action_range or np.inf))
        center = np.where(narrowing < 1, anchor + (center - anchor) * narrowing, center)
        radius, bounded = radius * narrowing, bounded & (narrowing == 1)
        self.is_stretched = bool((center != 0).any() or (radius != 1).any())
        self.is_ready = self.dtype is torch.float32 and len(self.shape) == 1
        precision = np.float32 if self.dtype is torch.float32 else np.float64
        for name, value in {"low": low, "high": high, "center": center, "radius": radius}.items():
            self._constant(name, value.astype(precision))
        # The samples beyond which clipping changes the action.
        with np.errstate(over="ignore"):
            for name, side, end in (("sample_low", low, -1), ("sample_high", high, 1)):
                beyond = (side - center) / np.where(bounded, 1, radius)
                self._constant(name, np.where(bounded, end, beyond).astype(np.float32))

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Gaussian:
        return Gaussian(outputs, self.log_std)

    def noise(self, generator: np.random.Generator, rows: int) -> Array:
        return generator.standard_normal((rows, self.output_size), dtype=np.float32)

    def clip(self, samples: Tensor) -> Tensor:
        return samples.clamp(self.sample_low, self.sample_high)

    def to_environment(self, samples: Tensor) -> Tensor:
        # Not addcmul, whose rounding may depend on the batch size: replayed actions must be exact.
        actions = (samples * self.radius).add_(self.center) if self.is_stretched else samples
        actions = (actions.round() if self.is_integer else actions).clamp(self.low, self.high)
        return actions if self.is_ready else super().to_environment(actions)

    def log_prob(self, distribution: Any, actions: Tensor) -> Tensor:
        """The density in the action's own units, before clipping and rounding."""
        is_free, radius = self.radius > 0, self.radius.where(self.radius > 0, 1)
        free = Gaussian(distribution.mean[:, is_free], distribution.log_std[is_free])
        samples = ((actions - self.center) / radius).float()
        return free.log_prob(samples[:, is_free]) - radius.log().sum().float()

    def stored(self) -> dict[str, Tensor]:
        return {"log_std": self.log_std}


def make_heads(space: Space, settings: PolicySettings) -> list[Head]:
    heads: list[Head] = []
    for leaf in leaves(space, "action"):
        if isinstance(leaf.space, spaces.Box):
            heads.append(BoxHead(leaf, settings))
        elif isinstance(leaf.space, spaces.Discrete):
            heads.append(DiscreteHead(leaf))
        elif isinstance(leaf.space, spaces.MultiDiscrete):
            heads.append(MultiDiscreteHead(leaf))
        else:
            heads.append(MultiBinaryHead(leaf))
    return heads
