"""γ and λ, which may lengthen while the run measures that long traces cost little."""

import math
from typing import Any

import torch
from torch import Tensor

from trpo.models.stored import StoredModule
from trpo.settings.schema import Settings

# Were the errors δ independent, var(A) / var(δ) would be near ½ / (1 - λ). Traces lengthen while it
# stays under this share of what the starting λ would give.
CALM_SHARE = 0.5
# The share of each measurement that is taken up: soon, before a short-sighted habit has formed.
RATE = 0.3
# An episode should hold this many traces, and the discount's horizon does too.
TRACES = 10


class Horizon(StoredModule):
    state: Tensor
    """λ, and the share of steps that end an episode."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.is_adaptive = (settings.max_gae_lambda or 0) > settings.gae_lambda
        self.state = torch.tensor([settings.gae_lambda, 0], dtype=torch.float64)

    @property
    def gae_lambda(self) -> float:
        return self.state[0].item()

    @property
    def gamma(self) -> float:
        least, most = self.settings.gamma, self.settings.max_gamma or 0
        has_grown = self.gae_lambda > self.settings.gae_lambda
        return max(least, min(most, 1 - (1 - self.gae_lambda) / TRACES)) if has_grown else least

    def adapt(self, variance_ratio: float, end_share: float) -> None:
        """`variance_ratio` is var(A) / var(δ) in the last batch."""
        least, (gae_lambda, ends) = self.settings.gae_lambda, self.state.tolist()
        ends += RATE * (end_share - ends)
        if 0 < variance_ratio < math.inf:
            excess = variance_ratio * 2 * (1 - least) / CALM_SHARE
            gae_lambda = 1 - (1 - gae_lambda) * min(max(excess, 0.5), 2) ** RATE
        most = min(self.settings.max_gae_lambda or 0, 1 - TRACES * ends)
        self.state.copy_(self.state.new_tensor([max(least, min(gae_lambda, most)), ends]))

    def stored(self) -> dict[str, Any]:
        return {"state": self.state}
