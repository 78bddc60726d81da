"""The TRPO step: maximise the surrogate L(θ) subject to KL(old ‖ θ) ≤ δ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from trpo.curvature import Product, conjugate_gradient
from trpo.settings.schema import TrustRegionSettings


class Objective(Protocol):
    """The surrogate and the KL of one batch, as functions of the policy's current parameters."""

    def gradient(self) -> Tensor:
        """∇L at the old policy."""

    def curvature(self) -> Product:
        """v ↦ Hv, for the Hessian H of the KL at the old policy."""

    def measure(self) -> Sequence[float]:
        """L(θ) - L(old), KL(old ‖ θ) and the change in any cost, over the whole batch."""


@dataclass(frozen=True)
class Step:
    """What a step did. `kl` and `improvement` describe the policy that was kept."""

    rejection: str | None = None
    """Why the policy was left as it was, if it was."""
    kl: float = 0.0
    improvement: float = 0.0
    improvement_ratio: float = 0.0
    backtracks: int = 0
    cg_iterations: int = 0
    cg_residual: float = 0.0


def trust_region_step(
    parameters: Tensor, objective: Objective, max_kl: float, settings: TrustRegionSettings
) -> Step:
    """Move the flat `parameters`, in place, along the natural gradient H⁻¹g to the KL limit."""
    gradient = objective.gradient()
    if not 0 < (largest := gradient.abs().max().item()) < math.inf:
        return Step("the gradient is zero" if largest == 0 else "the gradient is not finite")

    product = damped(objective.curvature(), settings.damping)
    natural = conjugate_gradient(product, gradient, settings.cg_iterations, settings.cg_tolerance)
    if not 0 < (curvature := natural.curvature.item()) < math.inf:
        return Step("the curvature is not positive and finite")

    full_step = natural.solution * step_size(curvature, max_kl)
    predicted = gradient.dot(full_step).item()
    step = line_search(parameters, full_step, predicted, objective, max_kl, settings)
    return replace(step, cg_iterations=int(natural.iterations), cg_residual=float(natural.residual))


def damped(product: Product, damping: float) -> Product:
    """v ↦ (H + λI)v, which is positive definite even where the batch leaves H singular."""
    return lambda vector: product(vector).add(vector, alpha=damping)


def step_size(curvature: float, max_kl: float) -> float:
    """The β at which the KL's quadratic model, ½ β² xᵀHx, reaches δ."""
    return math.sqrt(2 * max_kl / curvature)


def line_search(
    parameters: Tensor,
    full_step: Tensor,
    predicted: float,
    objective: Objective,
    max_kl: float,
    settings: TrustRegionSettings,
    is_acceptable: Callable[[float, list[float]], bool] = lambda improvement, _: improvement > 0,
) -> Step:
    """Keep the longest shrunken step that improves the surrogate within the real KL limit."""
    old = parameters.clone()
    for backtracks in range(settings.max_backtracks + 1):
        fraction = settings.backtrack_factor**backtracks
        parameters.copy_(old.add(full_step, alpha=fraction))
        improvement, kl, *cost_changes = objective.measure()
        if kl <= max_kl and math.isfinite(improvement) and is_acceptable(improvement, cost_changes):
            ratio = improvement / (fraction * predicted) if predicted > 0 else 0.0
            return Step(None, kl, improvement, ratio, backtracks)
    parameters.copy_(old)
    reason = "no step improved the surrogate within the KL limit"
    return Step(reason, backtracks=settings.max_backtracks)
