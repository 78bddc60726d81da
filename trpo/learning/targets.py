"""Advantages and value targets, as pure functions. Sequences are [time, environment]."""

import torch
from torch import Tensor


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE: Aₜ = δₜ + γλ Aₜ₊₁, with δₜ = rₜ + γ V(sₜ₊₁) - V(sₜ).

    `next_values` holds V of the observation that each step led to, before any reset. A termination
    drops it, even if the time limit fell on the same step. Either kind of end cuts the trace.
    """
    errors = rewards + gamma * next_values.masked_fill(terminated, 0) - values
    continues = (~(terminated | truncated)).to(errors.dtype)
    return discounted_sums(errors, gamma * gae_lambda * continues) if gae_lambda else errors


def discounted_sums(terms: Tensor, discounts: Tensor) -> Tensor:
    """Solve yₜ = termsₜ + discountsₜ · yₜ₊₁ in log₂(time) passes, each doubling the reach."""
    sums, discounts = terms.clone(), discounts.clone()
    reach = 1
    while reach < len(sums):
        sums[:-reach] += discounts[:-reach] * sums[reach:]
        discounts[:-reach] = discounts[:-reach] * discounts[reach:]
        reach *= 2
    return sums


def multi_step_returns(
    rewards: Tensor, terminated: Tensor, truncated: Tensor, gamma: float, steps: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Gₜ = rₜ + γ rₜ₊₁ + … + γⁿ⁻¹ rₜ₊ₙ₋₁, where n is `steps` or the steps to the next end.

    Returns G, the discount on the value that follows (γⁿ, or 0 after a termination), and t + n - 1.
    """
    ends = terminated | truncated
    ends[-1] = True
    last = torch.arange(len(rewards), device=rewards.device).unsqueeze(1).expand_as(rewards)
    sums, discounts = rewards, torch.full_like(rewards, gamma)
    for _ in range(steps - 1):
        goes_on = ~ends.gather(0, last)
        last = last + goes_on
        sums = sums + goes_on * discounts * rewards.gather(0, last)
        discounts = discounts.where(~goes_on, discounts * gamma)
    return sums, discounts.masked_fill(terminated.gather(0, last), 0), last


def bootstrapped_targets(sums: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """yₜ = Gₜ + γⁿ Q(sₜ₊ₙ, a), with a ~ π(sₜ₊ₙ), from the results of `multi_step_returns`."""
    return torch.addcmul(sums, discounts, next_values)
