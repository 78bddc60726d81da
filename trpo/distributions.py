"""Action distributions. Each is an immutable batch; every method gives one value per row.

Sampling takes its noise as an argument, so that it can be drawn ahead and differentiated through.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional

# Stands in for log 0. It is finite, so 0 · log 0 is 0 in values and in every derivative.
LOG_ZERO = -1e30


class Distribution(Protocol):
    def sample(self, noise: Tensor) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, action: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...
    def log_barrier(self) -> Tensor: ...
    def kl(self, new: Self) -> Tensor: ...
    def detach(self) -> Self: ...


class Categorical:
    """A choice along the last axis of `logits`, held as log-probabilities."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        if mask is not None:
            logits = logits.where(mask, torch.finfo(logits.dtype).min)
        self._log_softmax = logits.log_softmax(-1)

    @cached_property
    def log_probs(self) -> Tensor:
        return self._log_softmax.clamp(min=LOG_ZERO)

    def sample(self, noise: Tensor) -> Tensor:
        """The Gumbel-max trick: argmax(log p + noise) is a draw from p for Gumbel noise."""
        return (self._log_softmax + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self._log_softmax.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        """H = LSE(log p) - Σ p · log p."""
        return self.log_probs.logsumexp(-1) - (self.log_probs.exp() * self.log_probs).sum(-1)

    def log_barrier(self) -> Tensor:
        """The mean of log p over the legal choices. Its slope stays as a choice's p nears zero."""
        is_legal = self.log_probs > LOG_ZERO
        return self.log_probs.where(is_legal, 0).sum(-1) / is_legal.sum(-1)

    def kl(self, new: Self) -> Tensor:
        """KL(p ‖ q) = LSE(log p + d) - Σ p · d, with d = log q - log p.

        log p + d is log q, and is taken as such: the sum would round badly where p is tiny.
        LSE(log p) is zero but for rounding; subtracting it makes KL(p ‖ p) exactly zero.
        """
        difference = new.log_probs - self.log_probs
        log_ratio_of_totals = new.log_probs.logsumexp(-1) - self.log_probs.logsumexp(-1)
        return log_ratio_of_totals - (self.log_probs.exp() * difference).sum(-1)

    def detach(self) -> Self:
        constant = object.__new__(type(self))
        constant._log_softmax = self._log_softmax.detach()
        return constant


class Bernoulli(Categorical):
    """Independent bits: log p(1) = log σ(logit), log p(0) = log σ(-logit).

    `mask` has a last axis of two, saying whether 0 and whether 1 is allowed.
    """

    def __init__(self, logits: Tensor, mask: Tensor | None = None) -> None:
        if mask is not None:
            logits = logits.where(mask[..., 0], -LOG_ZERO).where(mask[..., 1], LOG_ZERO)
        self._log_softmax = functional.logsigmoid(torch.stack((-logits, logits), -1))


class Gaussian:
    """A diagonal Gaussian over the last axis of `mean`. All rows share the vector `log_std`."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), noise)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        return -0.5 * self._distance(action) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + 0.5 * self.mean.shape[-1]).expand(self.mean.shape[:-1])

    def log_barrier(self) -> Tensor:
        """Zero, since there are no choices to keep open."""
        return self.mean.new_zeros(self.mean.shape[:-1])

    def kl(self, new: Self) -> Tensor:
        """KL(p ‖ q) = ½ Σ (eʳ - 1 - r + ((μp - μq) / σq)²), with r = log(σp² / σq²)."""
        log_variance_ratio = 2 * (self.log_std - new.log_std)
        spread = (log_variance_ratio.expm1() - log_variance_ratio).sum(-1)
        return 0.5 * (spread + new._distance(self.mean))

    def detach(self) -> Self:
        # A copy, since log_std may be a parameter that is about to change in place.
        return type(self)(self.mean.detach(), self.log_std.detach().clone())

    def _distance(self, point: Tensor) -> Tensor:
        offset = self.mean - point
        return (offset * offset) @ (-2 * self.log_std).exp()

    def _log_normalizer(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)


class Joint:
    """Independent distributions over the parts of one action. Their measures add.

    A part's axes beyond the first `batch_axes` are independent entries too.
    """

    def __init__(self, parts: Sequence[Distribution], batch_axes: int = 1) -> None:
        self.parts, self.batch_axes = parts, batch_axes

    def log_prob(self, actions: Sequence[Tensor]) -> Tensor:
        return self._total(p.log_prob(one) for p, one in zip(self.parts, actions, strict=True))

    def entropy(self) -> Tensor:
        return self._total(part.entropy() for part in self.parts)

    def log_barrier(self) -> Tensor:
        return self._total(part.log_barrier() for part in self.parts)

    def kl(self, new: Self) -> Tensor:
        return self._total(old.kl(part) for old, part in zip(self.parts, new.parts, strict=True))

    def detach(self) -> Self:
        return type(self)([part.detach() for part in self.parts], self.batch_axes)

    def _total(self, values: Iterable[Tensor]) -> Tensor:
        first, *others = (one if one.ndim == self.batch_axes else one.sum(-1) for one in values)
        return sum(others, first)
