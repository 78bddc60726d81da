"""Exact Hessian-vector products, and the conjugate-gradient solver that calls them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]


def flat_gradient(
    scalar: Tensor, inputs: Sequence[Tensor], *, keep_graph: bool = False, record: bool = False
) -> Tensor:
    """∇scalar as one vector, zero for inputs that it does not depend on.

    `keep_graph` allows another pass over the same graph; `record` makes the result differentiable.
    """
    if not scalar.requires_grad:
        return scalar.new_zeros(sum(tensor.numel() for tensor in inputs))
    gradients = torch.autograd.grad(
        scalar, inputs, None, keep_graph or record, record, materialize_grads=True
    )
    return flatten(gradients)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    pieces = [tensor.reshape(-1) for tensor in tensors]
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def hessian_vector_product(
    loss: Tensor,
    parameters: Tensor | Iterable[Tensor],
    stationary_in: Sequence[Tensor] | None = None,
) -> Product:
    """Pearlmutter's product v ↦ Hv = ∇(∇L · v), flat in and flat out.

    The gradient's graph is built once, here; each product is a backward pass over it.

    `stationary_in` may name tensors z through which alone L depends on the parameters and at which
    ∂L/∂z = 0, as a policy's outputs are for the KL from itself. With J = ∂z/∂θ,

        ∇(∇L · v) = ∇(∂L/∂z · Jv) = Jᵀ (∂²L/∂z²) Jv + (∂L/∂z) ∇(Jv),

    and the last term is exactly zero. Holding Jv fixed skips it: the same product for less work.
    """
    inputs = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    with torch.enable_grad():
        slope = flat_gradient(loss, stationary_in or inputs, record=True)
        push_forward = _jacobian_vector_product(stationary_in, inputs) if stationary_in else None

    def product(vector: Tensor) -> Tensor:
        with torch.enable_grad():
            tangent = push_forward(vector) if push_forward else vector.detach()
            return flat_gradient(slope.dot(tangent), inputs, keep_graph=True)

    return product


def _jacobian_vector_product(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Product:
    """v ↦ Jv. A backward pass u ↦ Jᵀu is linear in u, so the derivative of Jᵀu · v in u is Jv."""
    output = flatten(outputs)
    cotangent = torch.zeros_like(output, requires_grad=True)
    pulled_back = flat_gradient(output.dot(cotangent), inputs, record=True)
    return lambda vector: flat_gradient(pulled_back.dot(vector), [cotangent], keep_graph=True)


class Solution(NamedTuple):
    solution: Tensor
    """x, with Ax ≈ b."""
    curvature: Tensor
    """xᵀAx."""
    residual: Tensor
    """‖b - Ax‖ / ‖b‖."""
    iterations: Tensor
    """How many iterations moved x."""
    product: Tensor
    """Ax."""


def conjugate_gradient(
    product: Product, b: Tensor, iterations: int = 10, tolerance: float = 0.0
) -> Solution:
    """Solve Ax = b from x = 0, for a symmetric positive definite A given as v ↦ Av.

    Stops when ‖b - Ax‖ ≤ tolerance · ‖b‖, or at a direction whose curvature is not positive.
    On an accelerator a stop freezes x without leaving the loop, so the host never waits.
    """
    # Solving for b at unit scale keeps squared norms clear of underflow and overflow.
    tiny = torch.finfo(b.dtype).tiny
    scale = b.detach().abs().max().clamp(min=tiny)
    target = b.detach() / scale
    solution = torch.zeros_like(target)
    residual = direction = target
    squared = initial = target.dot(target)
    enough = (initial * tolerance**2).clamp(min=tiny)
    taken = torch.zeros((), dtype=torch.long, device=b.device)
    active = squared > enough

    for _ in range(iterations):
        if b.is_cpu and not active:
            break
        curved = product(direction)
        length = squared / direction.dot(curved)
        active = active & (length > 0) & (length < torch.inf)
        solution = solution.addcmul(direction, length).where(active, solution)
        residual = residual.addcmul(curved, length, value=-1).where(active, residual)
        previous, squared = squared, residual.dot(residual)
        direction = residual.addcmul(direction, squared / previous)
        taken += active
        active = active & (squared > enough)

    reached = target - residual
    curvature = solution.dot(reached).double() * scale.double() ** 2
    relative_residual = (squared / initial.clamp(min=tiny)).sqrt()
    return Solution(solution * scale, curvature, relative_residual, taken, reached * scale)
