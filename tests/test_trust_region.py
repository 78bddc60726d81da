import math
from dataclasses import dataclass, replace

import pytest
import torch
from torch.testing import assert_close

from trpo.settings.layers import settings_from
from trpo.trust_region import trust_region_step

SETTINGS = replace(settings_from().trust_region, damping=0.0, cg_tolerance=0.0)


@dataclass
class Quadratic:
    """A linear surrogate, and a KL that is `bend` times its own quadratic model."""

    slope: tuple = (1.0, -2.0)
    scale: float = 1.0
    bend: float = 0.999
    payoff: float = 1.0

    def __post_init__(self):
        self.start = torch.tensor([0.1, 0.7], dtype=torch.float64)
        self.parameters = self.start.clone()
        self.hessian = self.scale * self.start.new_tensor([[2.0, 0.5], [0.5, 1.0]])

    def gradient(self):
        return self.start.new_tensor(self.slope)

    def curvature(self):
        return self.hessian.mv

    def measure(self):
        move = self.parameters - self.start
        return self.payoff * self.gradient().dot(move).item(), self.bend * 0.5 * (
            move @ self.hessian @ move
        ).item()

    def step(self, settings=SETTINGS):
        return trust_region_step(self.parameters, self, 0.01, settings)


@pytest.mark.parametrize("damping", [0.0, 0.5])
def test_the_step_is_the_natural_gradient_at_the_limit(damping):
    problem = Quadratic()
    step = problem.step(replace(SETTINGS, damping=damping))
    natural = torch.linalg.solve(problem.hessian + damping * torch.eye(2), problem.gradient())
    assert_close(
        problem.parameters - problem.start,
        natural * (0.02 / natural.dot(problem.gradient())).sqrt(),
    )
    assert (step.rejection, step.backtracks, step.improvement_ratio) == (None, 0, pytest.approx(1))


def test_it_backtracks_until_the_real_kl_fits():
    step = Quadratic(bend=3.0).step()
    assert (step.backtracks, step.kl) == (3, pytest.approx(0.03 * 0.8**6))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"slope": (0.0, 0.0)}, "gradient is zero"),
        ({"slope": (1.0, math.nan)}, "gradient is not finite"),
        ({"slope": (1.0, math.inf)}, "gradient is not finite"),
        ({"scale": 0.0}, "curvature"),
        ({"scale": -1.0}, "curvature"),
        ({"scale": math.nan}, "curvature"),
        ({"bend": 1e6}, "no step"),
        ({"bend": math.nan}, "no step"),
        ({"payoff": -1.0}, "no step"),
        ({"payoff": math.nan}, "no step"),
        ({"payoff": math.inf}, "no step"),
    ],
)
def test_a_refused_step_changes_nothing_and_says_why(fault, reason):
    problem = Quadratic(**fault)
    step = problem.step()
    assert reason in step.rejection
    assert torch.equal(problem.parameters, problem.start)
    assert (step.kl, step.improvement) == (0, 0)
