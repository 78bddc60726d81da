"""Which of two policies is the better, from episodes that both have played."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from trpo.environments.spaces import Array

# A difference below this share of the score is not worth more episodes.
NEGLIGIBLE = 0.05


def standard_error(values: Array) -> float:
    """Widened about as Student's t is for few episodes."""
    if (count := len(values)) < 2:
        return np.inf
    return float(values.std(ddof=1) * count**1.5 / (count - 1) ** 2)


def violation(totals: Mapping[str, Any], limits: Mapping[str, float], errors: float = 0) -> float:
    """The sum of the mean costs' excesses, as shares of their limits, less some standard errors."""
    total = 0.0
    for name, limit in limits.items():
        costs = np.asarray(totals.get(name) if name in totals else [limit])
        doubt = errors * standard_error(costs) if errors and len(costs) > 1 else 0
        total += max(0, costs.mean() - doubt - limit) / (abs(limit) or 1)
    return float(total)


class Comparison(NamedTuple):
    """The scores of the present policy and of the best, on the same episodes."""

    present: Array
    best: Array

    @property
    def lead(self) -> float:
        return float((self.present - self.best).mean())

    @property
    def error(self) -> float:
        return standard_error(self.present - self.best)

    def verdict(self) -> Literal["better", "worse", "level"] | None:
        margin = NEGLIGIBLE * max(abs(self.present.mean()), abs(self.best.mean()))
        if abs(self.lead) + 2 * self.error <= margin:
            return "level"
        if abs(self.lead) > max(3 * self.error, margin):
            return "better" if self.lead > 0 else "worse"
        return None
