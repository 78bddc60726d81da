import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from trpo.curvature import conjugate_gradient, hessian_vector_product


def test_a_quadratic():
    torch.manual_seed(0)
    a = torch.randn(5, 5)
    a = a @ a.T
    w, v = torch.randn(5, requires_grad=True), torch.randn(5)
    product = hessian_vector_product(0.5 * w @ a @ w, [w])
    assert product(v).tolist() == pytest.approx(
        [-8.4135, -12.9879, 8.0082, 21.6127, -23.2350], abs=1e-4
    )
    assert_close(product(2 * v), 2 * a @ v)


def test_any_loss_away_from_its_minimum():
    def loss(flat):
        return (flat[:6].view(2, 3) @ flat[6:].sin()).exp().sum()

    point = torch.randn(9, dtype=torch.float64)
    pieces = [point[:6].view(2, 3).clone().requires_grad_(), point[6:].clone().requires_grad_()]
    product = hessian_vector_product(loss(torch.cat([p.flatten() for p in pieces])), iter(pieces))
    dense = torch.stack([product(row) for row in torch.eye(9, dtype=torch.float64)])
    assert_close(dense, torch.autograd.functional.hessian(loss, point))


def test_linear_and_unused_parameters_have_no_curvature():
    linear, square, unused = (torch.ones(2, requires_grad=True) for _ in range(3))
    product = hessian_vector_product(linear.sum() + square.dot(square), [linear, square, unused])
    assert product(torch.ones(6)).tolist() == [0, 0, 2, 2, 0, 0]
    assert hessian_vector_product(linear.sum(), linear)(torch.ones(2)).tolist() == [0, 0]


def positive_definite(size, seed):
    generator = torch.Generator().manual_seed(seed)
    root = torch.randn(size, size + 1, dtype=torch.float64, generator=generator)
    return root[:, 1:] @ root[:, 1:].T + torch.eye(size), root[:, 0]


@given(st.integers(1, 12), st.integers(0, 1000))
def test_conjugate_gradient_matches_a_direct_solve(size, seed):
    a, b = positive_definite(size, seed)
    result = conjugate_gradient(a.mv, b, iterations=4 * size)
    assert_close(result.solution, torch.linalg.solve(a, b))
    partial = conjugate_gradient(a.mv, b, iterations=2)
    assert_close(partial.curvature, partial.solution @ a @ partial.solution)
    assert_close(partial.residual, (b - a @ partial.solution).norm() / b.norm())


@pytest.mark.parametrize("scale", [1e-30, 1e-6, 1e25])
def test_the_size_of_the_gradient_does_not_matter(scale):
    a, b = (each.float() for each in positive_definite(8, 0))
    plain, scaled = (conjugate_gradient(a.mv, each, 20, 1e-4) for each in (b, b * scale))
    assert_close(scaled.solution / scale, plain.solution, atol=1e-4, rtol=1e-3)


def test_the_tolerance_is_relative_and_zero_runs_every_iteration():
    a, b = positive_definite(30, 0)
    loose = conjugate_gradient(a.mv, b, 25, tolerance=0.1)
    assert loose.iterations < 25
    assert loose.residual <= 0.1 < conjugate_gradient(a.mv, b, int(loose.iterations) - 1).residual
    assert conjugate_gradient(a.mv, b, 25).iterations == 25


@pytest.mark.parametrize("factor", [0.0, -1.0, torch.nan, torch.inf])
def test_bad_curvature_stops_at_zero(factor):
    result = conjugate_gradient(lambda v: factor * v, torch.ones(3))
    assert (result.solution.tolist(), result.iterations, result.curvature) == ([0, 0, 0], 0, 0)


def test_a_zero_gradient_gives_zero():
    assert conjugate_gradient(lambda v: v, torch.zeros(2)).solution.tolist() == [0, 0]
