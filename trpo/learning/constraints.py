"""Constraints on an episode's expected costs: their critics, estimates and margins.

An episode's sum is its length T times the mean over steps, so the surrogate of cost J is

    J(θ) ≈ T · mean cost  +  T · mean of π(a|s) / π_old(a|s) · A_cost.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trpo.constrained import Choice, Floats
from trpo.environments.infos import signal_name
from trpo.learning.batch import Batch
from trpo.learning.estimator import Context, GainsAt
from trpo.learning.gae import AdvantageEstimator
from trpo.models.networks import Custom
from trpo.models.policy import Policy
from trpo.models.stored import StoredModule

# The running mean of a cost looks back over about this many episodes besides the batch.
REMEMBERED_EPISODES = 4
# A noisy gradient lets each step raise the cost by more than it predicts. The margin makes up for
# that: it integrates the cost's relative error, at this rate.
MARGIN_RATE = 0.03
# Excess beyond a tolerance counts this many times more, so a noisy cost settles lower.
EXCESS_WEIGHT, TOLERANCE = 5.0, 0.05
# The aim lies this share under the limit.
CAUTION = 0.01
CRITIC_EPOCHS = 2


class Costs(NamedTuple):
    """One batch's surrogates and excesses, in the units of each cost's standardised advantages."""

    surrogates: list[GainsAt]
    excesses: Floats
    margins: Floats
    finish: Callable[[Choice], dict[str, float]]


class Constraints(StoredModule):
    def __init__(self, policy: Policy, custom: Custom | None, device: torch.device) -> None:
        super().__init__()
        self.settings = settings = policy.settings
        self.limits = np.array(list(settings.constraints.values()))
        critic = replace(settings.critic, epochs=min(settings.critic.epochs, CRITIC_EPOCHS))
        own = replace(settings, critic=critic, max_gae_lambda=None)
        self.estimators: Any = nn.ModuleList(
            AdvantageEstimator(policy, custom, device, own) for _ in self.limits
        )
        self.state = torch.zeros(3, len(self.limits), dtype=torch.float64)
        """Running sums of each cost and of the steps, and the margins."""

    def estimate(self, policy: Policy, batch: Batch, context: Context) -> Costs:
        features, names = policy.encoder.features(batch.observations), self.settings.constraints
        signals = [batch.signals[signal_name(name)].nan_to_num(0) for name in names]
        estimates, length = self._measure(signals, batch, context)
        surrogates, units, fits = [], [], []
        for estimator, costs in zip(self.estimators, signals, strict=True):
            own = estimator.advantages(replace(batch, rewards=costs), features, context.resources)
            surrogates.append(own.gains)
            units.append(own.moments.inverse_std().item() / length)
            fits.append(estimator.start_fit(own, features, context))
        margins = self.state[2].numpy().copy()

        def finish(choice: Choice) -> dict[str, float]:
            statistics = {"constraint/recovery": float(choice.is_recovery)}
            for index, (name, fit) in enumerate(zip(names, fits, strict=True)):
                values = {
                    "limit": self.limits[index],
                    "estimate": estimates[index],
                    "multiplier": choice.multipliers[index],
                    "margin": margins[index],
                    "explained_variance": fit()["critic/explained_variance"],
                }
                statistics |= {f"constraint/{name}/{k}": float(v) for k, v in values.items()}
            return statistics

        aims = self.limits - CAUTION * np.abs(self.limits)
        return Costs(surrogates, (estimates - aims) * units, margins, finish)

    def _measure(
        self, signals: list[Tensor], batch: Batch, context: Context
    ) -> tuple[Floats, float]:
        """Bring the state up to date, and give each expected cost and the episodes' length."""
        ranks, (sums, counts, margins) = context.resources.ranks, self.state.numpy()
        own = torch.stack([batch.valid.sum(), *(costs.sum() for costs in signals)]).double()
        own = torch.cat((own, own.new_tensor([context.episode_length * ranks.is_first])))
        steps, *totals, length = ranks.sum(own).tolist()
        steps, length = max(steps, 1), max(length, 1)
        # Copies that are in step show only one stretch of an episode in each batch.
        is_mixed = self.settings.stagger_steps or self.settings.segment_length >= length
        episodes = REMEMBERED_EPISODES if is_mixed else self.settings.num_envs
        kept = episodes * length / (episodes * length + steps)
        sums[:], counts[:] = kept * sums + totals, kept * counts + steps
        estimates = sums / counts * length
        latest = np.array(totals) / steps * length if is_mixed else estimates

        scales = np.maximum(np.maximum(np.abs(self.limits), np.abs(estimates)), 1e-300)
        errors = (latest - self.limits) / scales
        errors += CAUTION + EXCESS_WEIGHT * np.maximum(errors - TOLERANCE, 0)
        margins[:] = np.clip(margins + MARGIN_RATE * errors.clip(max=2), 0, 1)
        return estimates, length

    def stored(self) -> dict[str, Any]:
        return {"critics": [one.critic for one in self.estimators], "state": self.state}
