"""The step of Constrained Policy Optimization, for any number of constraints:

    maximise gᵀx   subject to   cᵢ + bᵢᵀx ≤ 0 for each i,   ½ xᵀHx ≤ δ.

Its solution is a combination of H⁻¹g and the H⁻¹bᵢ. Conjugate gradient finds those directions, and
the problem is then solved exactly in the few dimensions that they span.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trpo.curvature import Solution, conjugate_gradient
from trpo.settings.schema import TrustRegionSettings
from trpo.trust_region import Objective, Step, damped, line_search, step_size

Floats = NDArray[np.float64]
# Directions whose cosine is within this of 1 count as parallel.
PARALLEL = 1e-5
# A softness this small makes a constraint hard, and a pull this large makes the KL limit slack.
HARD, LONGEST_PULL = 1e-6, 1e4
# The line search forgives this share of a step's reach, since a step along a limit curves over it.
TOLERANCE = 0.02


class ConstrainedObjective(Objective, Protocol):
    def cost_gradients(self) -> Tensor:
        """A row bᵢ for each cost's surrogate."""


class Choice(NamedTuple):
    point: Floats
    multipliers: Floats
    is_recovery: bool
    """Whether no step could meet the constraints, so that this one only lessens the violation."""


def constrained_step(
    parameters: Tensor,
    objective: ConstrainedObjective,
    excesses: Floats,
    margins: Floats,
    max_kl: float,
    settings: TrustRegionSettings,
) -> tuple[Step, Choice]:
    """Move the flat `parameters` in place.

    cᵢ is the excess of cost i over its limit, plus its margin times its reach, which is the most
    that a step within the KL limit can change it.
    """
    gradients = torch.cat((objective.gradient()[None], objective.cost_gradients()))
    if not gradients.isfinite().all():
        return Step("the gradient is not finite"), Choice(np.zeros(0), 0 * margins, False)
    product = damped(objective.curvature(), settings.damping)

    def solve(gradient: Tensor) -> Solution:
        return conjugate_gradient(product, gradient, settings.cg_iterations, settings.cg_tolerance)

    solutions = [natural := solve(gradients[0])]
    length = step_size(curvature, max_kl) if (curvature := natural.curvature.item()) > 0 else 0
    unconstrained = (gradients[1:] @ natural.solution).double().cpu().numpy() * length
    if margins.any() or (excesses + unconstrained > 0).any():
        solutions += map(solve, gradients[1:])

    basis = _unit_ball_basis(solutions, max_kl)
    if not len(basis):
        return Step("the gradient is zero"), Choice(np.zeros(0), 0 * margins, False)
    slopes = (gradients.double() @ basis.T).cpu().numpy()
    reaches = np.linalg.norm(slopes[1:], axis=1)
    excesses = excesses + margins * reaches
    choice = solve_in_ball(slopes[0], slopes[1:], excesses)

    def violation(changes: Floats) -> float:
        shares = (excesses + changes) / np.where(reaches > 0, reaches, np.inf)
        return float(np.linalg.norm(np.maximum(shares, 0)))

    def is_acceptable(improvement: float, changes: list[float]) -> bool:
        # Mending a violation may cost return.
        before = violation(0 * excesses)
        is_worthwhile = improvement > 0 or violation(np.array(changes)) < before
        return is_worthwhile and violation(np.array(changes)) <= before + TOLERANCE

    full_step = (basis.new_tensor(choice.point) @ basis).to(parameters.dtype)
    predicted = float(slopes[0] @ choice.point)
    step = line_search(parameters, full_step, predicted, objective, max_kl, settings, is_acceptable)
    iterations = sum(int(one.iterations) for one in solutions)
    return replace(step, cg_iterations=iterations, cg_residual=float(natural.residual)), choice


def _unit_ball_basis(solutions: Sequence[Solution], max_kl: float) -> Tensor:
    """Rows that span the solutions, such that x = yᵀ·rows has ½ xᵀHx = δ ‖y‖²."""
    directions = torch.stack([one.solution for one in solutions]).double()
    gram = directions @ torch.stack([one.product for one in solutions]).double().T
    scales = gram.diagonal().rsqrt().nan_to_num(0, 0)
    values, vectors = torch.linalg.eigh(scales[:, None] * (gram + gram.T) / 2 * scales)
    kept = values > PARALLEL
    return (vectors[:, kept] * (2 * max_kl / values[kept]).sqrt()).T * scales @ directions


def solve_in_ball(gain: Floats, costs: Floats, excesses: Floats) -> Choice:
    """Maximise gainᵀy subject to excesses + costs · y ≤ 0 and ‖y‖ ≤ 1.

    The solution is the projection of pull · gain onto the constraints, for the pull at which it
    reaches the ball's edge. If even the nearest feasible point lies outside the ball, the
    constraints are softened until it fits, which minimises the sum of squared violations.
    """
    # SciPy takes a third of a second to import, which runs with no constraint are spared.
    from scipy.optimize import brentq, nnls

    gain_norm, norms = float(np.linalg.norm(gain)), np.linalg.norm(costs, axis=1)
    norms = np.where(norms > 0, norms, np.inf)
    normals, distances = costs / norms[:, None], np.maximum(excesses / norms, -2)

    def project(pull: float, softness: float) -> tuple[Floats, Floats]:
        """The y that minimises ‖y - pull · gain‖² + ‖violations / softness‖², by its dual."""
        start = pull * gain / (gain_norm or 1)
        matrix = np.vstack((normals.T, softness * np.eye(len(normals))))
        weights = nnls(matrix, np.concatenate((start, distances / softness)))[0]
        return start - weights @ normals, weights

    def at_edge(point: Callable[[float], Floats], inside: float, outside: float) -> float:
        def overshoot(log: float) -> float:
            return float(np.linalg.norm(point(math.exp(log)))) - 1

        if overshoot(math.log(inside)) >= 0:
            return inside
        is_within = overshoot(math.log(outside)) <= 0
        return outside if is_within else math.exp(brentq(overshoot, *np.log([inside, outside])))

    nearest, _ = project(0, HARD)
    if np.linalg.norm(nearest) > 1:
        softest = 2 * math.sqrt(len(normals) * distances.max())
        softness = at_edge(lambda softness: project(0, softness)[0], softest, HARD)
        return Choice(project(0, softness)[0], np.zeros(len(normals)), True)
    pull = at_edge(lambda pull: project(pull, HARD)[0], HARD, LONGEST_PULL)
    point, weights = project(pull, HARD)
    if (distances + normals @ point).max() > math.sqrt(HARD):
        # The constraints contradict each other.
        return Choice(point, np.zeros(len(normals)), True)
    return Choice(point, weights / pull * gain_norm / norms, False)
