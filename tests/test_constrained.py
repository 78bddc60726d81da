"""The constrained step against SciPy's general solver, on dense float64 problems."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from trpo.constrained import constrained_step
from trpo.settings.layers import settings_from

SIZE, MAX_KL = 8, 0.02
EXACT = {"damping": 0, "cg_iterations": 50, "cg_tolerance": 1e-13, "backtrack_factor": 1 - 1e-6}
SETTINGS = settings_from({"trust_region": EXACT}).trust_region


class Dense:
    def __init__(self, seed, count):
        generator = np.random.default_rng(seed)
        root = generator.normal(size=(SIZE, SIZE))
        self.hessian, self.gain = root @ root.T + np.eye(SIZE), generator.normal(size=SIZE)
        self.costs = generator.normal(size=(count, SIZE)) + 0.7 * self.gain
        self.shares, self.bend = generator.uniform(-0.6, 0.4, count), 0.0
        self.parameters = torch.zeros(SIZE, dtype=torch.float64)

    @property
    def reaches(self):
        return np.sqrt(
            2 * MAX_KL * (self.costs * np.linalg.solve(self.hessian, self.costs.T).T).sum(1)
        )

    def kl(self, x):
        return x @ self.hessian @ x / 2

    def gradient(self):
        return torch.tensor(self.gain)

    def cost_gradients(self):
        return torch.tensor(self.costs)

    def curvature(self):
        return torch.tensor(self.hessian).mv

    def measure(self):
        x = self.parameters.numpy()
        return [self.gain @ x, self.kl(x), *(self.costs @ x + self.bend * self.kl(x))]

    def step(self, settings=SETTINGS):
        bounds = self.shares * self.reaches, 0 * self.shares, MAX_KL
        step, choice = constrained_step(self.parameters, self, *bounds, settings)
        assert step.rejection is None
        return self.parameters.numpy(), choice

    def excess(self, x):
        return self.shares + self.costs @ x / self.reaches

    def solve(self, loss, *constraints):
        rules = [lambda x: 1 - self.kl(x) / MAX_KL, *constraints]
        rules = [{"type": "ineq", "fun": rule} for rule in rules]
        options = {"ftol": 1e-13, "maxiter": 1000}
        return minimize(loss, np.zeros(SIZE), method="SLSQP", constraints=rules, options=options)

    def check(self):
        x, choice = self.step()
        assert self.kl(x) <= MAX_KL
        least = self.solve(lambda x: np.square(self.excess(x).clip(0)).sum())
        assert choice.is_recovery == (least.fun > 1e-8)
        if choice.is_recovery:
            assert np.square(self.excess(x).clip(0)).sum() == pytest.approx(least.fun, abs=1e-4)
        else:
            best = self.solve(lambda x: -self.gain @ x, lambda x: -self.excess(x))
            assert self.gain @ x == pytest.approx(-best.fun, abs=1e-5)
            assert self.excess(x).max() < 1e-4
        return x, choice


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("count", [1, 2, 5, 12])
def test_random_problems(seed, count):
    problem = Dense(seed, count)
    problem.shares += seed % 3 * 0.5
    problem.check()


def test_inactive_constraints_leave_the_natural_gradient():
    problem = Dense(0, 2)
    problem.shares[:] = -1.5
    x, choice = problem.check()
    natural = np.linalg.solve(problem.hessian, problem.gain)
    assert x == pytest.approx(natural * np.sqrt(MAX_KL / problem.kl(natural)), rel=1e-4)
    assert not choice.multipliers.any()


@pytest.mark.parametrize("factor", [1, 3, -1])
@pytest.mark.parametrize("shares", [(-0.1, -0.3), (0.2, -0.5), (0.3, 0.1), (2, 3)])
def test_parallel_constraints(factor, shares):
    problem = Dense(1, 2)
    problem.costs[1], problem.shares[:] = factor * problem.costs[0], shares
    problem.check()


@pytest.mark.parametrize("share", [-0.5, 0.5, 2])
def test_a_cost_that_is_parallel_to_the_reward(share):
    problem = Dense(2, 1)
    problem.costs[0], problem.shares[0] = 2 * problem.gain, share
    problem.check()


def test_a_violation_is_mended_when_there_is_no_reward():
    problem = Dense(3, 1)
    problem.gain[:], problem.shares[0] = 0, 0.5
    problem.check()


def test_multipliers_meet_the_optimality_condition():
    problem = Dense(4, 3)
    problem.shares[:] = -0.05
    x, choice = problem.check()
    rest, pull = problem.gain - choice.multipliers @ problem.costs, problem.hessian @ x
    assert choice.multipliers.any()
    assert rest / np.linalg.norm(rest) == pytest.approx(pull / np.linalg.norm(pull), abs=1e-5)


def test_the_line_search_holds_a_cost_that_curves_over_its_limit():
    problem = Dense(5, 1)
    problem.shares[0], problem.bend = -0.1, problem.reaches[0] / MAX_KL
    x, _ = problem.step(
        settings_from({"trust_region": EXACT | {"backtrack_factor": 0.8}}).trust_region
    )
    assert 0 < problem.kl(x) < MAX_KL / 4
    assert problem.excess(x)[0] + problem.kl(x) / MAX_KL <= 0.02
