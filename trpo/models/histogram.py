"""A critic that predicts a histogram of its target, and whose value is that histogram's mean.

Each target is blurred into a Gaussian over the bins, and fitted by cross-entropy (HL-Gauss; Imani
and White, 2018). What a target has beyond the bins is fitted by squared error, and added back, so
a rare prize or disaster counts in full.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from trpo.models.critic import Critic
from trpo.models.networks import Network
from trpo.models.normalization import Moments

# The bins lie within this many deviations of the returns' mean, and the blur is this many bins.
REACH, BLUR = 5.0, 0.75
# Smaller shares of a target would be denormal numbers, which are slow.
LEAST_LOG_SHARE = -30.0


class HistogramCritic(Critic):
    """Its network gives the overflow, and then a logit for each bin."""

    centres: Tensor

    @staticmethod
    def output_size(bins: int) -> int:
        return 1 + bins

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__(network, device)
        bins = network.output.out_features - 1
        self.register_buffer("centres", torch.linspace(-REACH, REACH, bins, device=device))
        self.blur = BLUR * 2 * REACH / (bins - 1)
        # Nearer to the edge, a part of the blur would be cut off, and its mean would shift.
        self.largest = REACH - 3 * self.blur

    def standardized(self, inputs: Sequence[Tensor], extra: Tensor | None) -> Tensor:
        outputs, _ = self.network(inputs, extra)
        return outputs[:, 0] + outputs[:, 1:].softmax(1) @ self.centres

    def loss(self, inputs: Sequence[Tensor], extra: Tensor | None, targets: Tensor) -> Tensor:
        outputs, _ = self.network(inputs, extra)
        inside = targets.clamp(-self.largest, self.largest)
        distances = (inside[:, None] - self.centres) / self.blur
        shares = (-0.5 * distances.square()).clamp(min=LEAST_LOG_SHARE).softmax(1)
        overflow = functional.mse_loss(outputs[:, 0], targets - inside)
        return functional.cross_entropy(outputs[:, 1:], shares) + overflow

    def rescale(self, new_targets: Moments, forgetting: float = 0.0) -> None:
        """The bins move with the statistics, and fitting follows them."""
        self.refresh_statistics(new_targets, forgetting)
