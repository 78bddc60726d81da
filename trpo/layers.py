"""Layers that compute what torch's do, with derivatives that are quicker."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SMALL = 1024


class _Tanh(torch.autograd.Function):
    """NumPy's vectorised tanh takes a tenth of the time of torch's on large inputs."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        outputs = torch.from_numpy(np.tanh(inputs.detach().numpy()))
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *context.saved_tensors)


def tanh(inputs: Tensor) -> Tensor:
    # A traced tensor is a subclass, and has no data to hand to NumPy.
    if type(inputs) is Tensor and inputs.numel() > SMALL and inputs.is_cpu:
        return _Tanh.apply(inputs)
    return inputs.tanh()


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "silu": functional.silu,
}


class Convolution(nn.Conv2d):
    """A convolution whose second derivatives are ordinary convolutions, each its own graph node.

    torch's computes all three of them whichever is asked for, and one of them slowly.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        if type(inputs) is not Tensor:
            return super().forward(inputs)
        if inputs.is_cpu:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return _Convolve.apply(inputs, self.weight, self.bias, self.stride, self.padding)


def _partial_derivative(wanted: int, factors: list[Tensor], geometry: tuple[Any, Any]) -> Tensor:
    """A derivative of gradient · convolve(inputs, weight), which is linear in each of the three.

    `wanted` is the place of the one to differentiate in. Only its shape is used.
    """
    inputs, weight, gradient = factors
    if wanted == 2:
        return functional.conv2d(inputs, weight, None, *geometry)
    return torch.ops.aten.convolution_backward.default(
        gradient, inputs, weight, None, *geometry, (1, 1), False, (0, 0), 1,
        (wanted == 0, wanted == 1, False),
    )[wanted]  # fmt: skip


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, *geometry: Any
    ) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.geometry = geometry
        return functional.conv2d(inputs, weight, bias, *geometry)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factors = (*context.saved_tensors, gradient)
        results: list[Tensor | None] = [None, None]
        for wanted in (0, 1):
            if context.needs_input_grad[wanted]:
                constants = [factor.detach() for factor in factors]
                result = _partial_derivative(wanted, constants, context.geometry)
                for varied, factor in enumerate(factors):
                    if varied != wanted and factor.requires_grad and torch.is_grad_enabled():
                        link = (wanted, varied, constants, context.geometry)
                        result = result + _Dependence.apply(factor, link)
                results[wanted] = result
        return (*results, gradient.sum((0, 2, 3)), None, None)


class _Dependence(torch.autograd.Function):
    """Zero, with the derivative that one of a convolution's gradients has in one factor."""

    @staticmethod
    def forward(context: Any, factor: Tensor, link: Any) -> Tensor:
        context.link = wanted, _, constants, _ = link
        return factor.new_zeros(()).expand_as(constants[wanted])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor, None]:
        wanted, varied, constants, geometry = context.link
        factors = [tangent if place == wanted else one for place, one in enumerate(constants)]
        return _partial_derivative(varied, factors, geometry), None
