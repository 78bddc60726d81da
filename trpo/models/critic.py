"""A value function of its own weights, fitted by Adam to standardised targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from trpo.compute.threads import is_abandoned
from trpo.curvature import flat_gradient
from trpo.models.acceleration import accelerated
from trpo.models.encoder import Features, take
from trpo.models.networks import Network, share_storage, trainable
from trpo.models.normalization import Moments, Normalizer
from trpo.models.stored import StoredModule

STALE_RATIO, STALE_WEIGHT = 30.0, 0.1


class Dataset(NamedTuple):
    """Inputs and standardised targets, of which `rows` are to be fitted."""

    features: Features
    extra: Tensor | None
    targets: Tensor
    rows: Tensor


class Critic(StoredModule):
    """V(s), V(s, memory) or Q(s, a), according to the `extra` input that its network takes.

    A network with several outputs has a value and then one advantage for each discrete choice.
    `extra` weighs those: indicators give Q(s, a), and probabilities its mean under a policy.
    """

    first_moment: Tensor
    second_moment: Tensor
    steps: Tensor

    def __init__(self, network: Network, device: torch.device) -> None:
        super().__init__()
        self.network = accelerated(network.to(device))
        self.targets = Normalizer(()).to(device)
        self.weights = trainable(network)
        self.flat = share_storage(self.weights)
        self.register_buffer("first_moment", torch.zeros_like(self.flat))
        self.register_buffer("second_moment", torch.zeros_like(self.flat))
        self.register_buffer("steps", torch.zeros((), device=device))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy has lost the link between its weights and their flat vector."""
        super().__setstate__(state)
        self.flat = share_storage(self.weights)

    def standardized(self, inputs: Sequence[Tensor], extra: Tensor | None) -> Tensor:
        if self.network.output.out_features == 1:
            return self.network(inputs, extra)[0].squeeze(-1)
        outputs, _ = self.network(inputs)
        return outputs[..., 0] + (outputs[..., 1:] * extra).sum(-1)

    def forward(self, inputs: Sequence[Tensor], extra: Tensor | None) -> Tensor:
        """Values in the reward's units, as float64."""
        return self.targets.restore(self.standardized(inputs, extra))

    @torch.no_grad()
    def values(self, features: Features, extra: Tensor | None, rows: slice) -> Tensor:
        return self(features.select(rows), None if extra is None else extra[rows])

    @torch.no_grad()
    def rescale(self, new_targets: Moments, forgetting: float = 0.0) -> None:
        """Refresh the targets' statistics, and change the output layer so that no value changes."""
        statistics, output = self.targets, self.network.output
        old_bias, old_std = statistics.restore(output.bias[:1]), statistics.variance.sqrt()
        is_first = statistics.samples == 0
        self.refresh_statistics(new_targets, forgetting)
        output.weight.mul_(old_std * statistics.scale)
        output.bias.mul_(old_std * statistics.scale)
        # A new critic has no values worth keeping, and starts at the targets' mean.
        output.bias[:1].copy_(statistics(old_bias).masked_fill(is_first, 0))

    def refresh_statistics(self, new_targets: Moments, forgetting: float) -> None:
        statistics = self.targets
        # Returns that were once far larger would leave the present ones below the critic's noise.
        size = new_targets.mean.square() + new_targets.variance
        is_stale = (statistics.variance > STALE_RATIO**2 * size) & (size > 0)
        statistics.samples.masked_fill_(is_stale, STALE_WEIGHT * new_targets.samples)
        if forgetting:
            statistics.samples.clamp_(max=new_targets.samples * (1 / forgetting - 1))
        statistics.update(new_targets)

    def loss(self, inputs: Sequence[Tensor], extra: Tensor | None, targets: Tensor) -> Tensor:
        return functional.mse_loss(self.standardized(inputs, extra), targets)

    def regress(
        self, inputs: Sequence[Tensor], extra: Tensor | None, targets: Tensor, learning_rate: float
    ) -> Tensor:
        """One Adam step towards standardised `targets`. Returns the loss before it."""
        with torch.enable_grad():
            loss = self.loss(inputs, extra, targets)
        # The function, because the Adam class imports torch's compiler, which takes a second.
        adam(
            [self.flat],
            [flat_gradient(loss, self.weights)],
            [self.first_moment],
            [self.second_moment],
            [],
            [self.steps],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        return loss.detach()

    def fit(
        self, data: Dataset, minibatches: int, learning_rate: float, generator: np.random.Generator
    ) -> Tensor:
        """Regress on shuffled minibatches for one epoch, and give the mean loss."""
        features, extra, targets, rows = data
        losses = [targets.new_zeros(())]
        order = take(rows, torch.from_numpy(generator.permutation(len(rows))).to(rows.device))
        for some in order.tensor_split(min(len(rows), minibatches)) if len(rows) else ():
            if is_abandoned():
                break
            inputs = features.select(some), None if extra is None else take(extra, some)
            losses.append(self.regress(*inputs, take(targets, some), learning_rate))
        return torch.stack(losses).sum() / max(1, len(losses) - 1)

    def fitted_tensors(self) -> list[Tensor]:
        """What fitting changes."""
        return [self.flat, self.first_moment, self.second_moment, self.steps]

    def stored(self) -> dict[str, Any]:
        moments = {"first_moment": self.first_moment, "second_moment": self.second_moment}
        return {"network": self.network, "targets": self.targets, "steps": self.steps} | moments
