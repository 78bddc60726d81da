"""Layers that compute what torch's do, with quicker first and second derivatives.

None of this is TRPO, and a reader can skip it. These layers take one batch axis and support no
function transforms, so only the trainer's private copies of its networks have them.
"""

import copy
import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trpo.models.networks import ImageExtractor, Network

# Below these sizes, the cost of a call outweighs the gain.
FEWEST_FOR_NUMPY = 1000
FEWEST_FOR_ONEDNN = 2**21
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def accelerated[Model: nn.Module](model: Model) -> Model:
    """A copy of `model` with the quicker layers. It shares every tensor, and the user's modules."""
    extractors = [part.extractor for part in model.modules() if isinstance(part, Network)]
    users = [one for one in extractors if one is not None and not isinstance(one, ImageExtractor)]
    twin = copy.deepcopy(model, {id(x): x for x in (*model.parameters(), *model.buffers(), *users)})
    untouched = {part for user in users for part in user.modules()}
    for part in set(twin.modules()) - untouched:
        part.__class__ = _direct(
            {nn.Linear: Linear, nn.Conv2d: Convolution}.get(type(part), type(part))
        )
        # Plain attributes are found sooner than through `Module.__getattr__`.
        vars(part).update(part._parameters | part._buffers | part._modules)
        if isinstance(part, Network) and part.activation is torch.tanh:
            part.activation = tanh
    return twin


@cache
def _direct(kind: type[nn.Module]) -> type[nn.Module]:
    """`kind` without the dispatch to hooks, which a private copy never has."""
    return type(kind.__name__, (kind,), {"__call__": kind.forward})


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
    if inputs.numel() > FEWEST_FOR_NUMPY and inputs.is_cpu:
        if inputs.requires_grad:
            return _Tanh.apply(inputs)
        return torch.from_numpy(np.tanh(inputs.numpy()))
    return inputs.tanh()


# For a layer f that is linear in its inputs and in its weight, gradient · f(inputs, weight) is
# linear in each of three factors. Every first and second derivative of the layer is a derivative of
# that form in one factor: a function of the other two, and of the bias when it is f itself.
INPUTS, WEIGHT, GRADIENT = range(3)
Derivative = Callable[[int, Any, Any, Any, Tensor | None], Tensor]


class Linear(nn.Linear):
    """oneDNN multiplies twice as fast as torch's default library does on AMD processors."""

    def forward(self, inputs: Tensor) -> Tensor:
        # A narrow input counts as a wider one, because the default library is slow with it.
        work_per_element = self.out_features * -(-16 // self.in_features)
        is_large = inputs.numel() * work_per_element >= FEWEST_FOR_ONEDNN
        if not (is_large and HAS_ONEDNN and inputs.is_cpu and inputs.dtype is torch.float32):
            return functional.linear(inputs, self.weight, self.bias)
        return _Layer.apply(inputs, self.weight, self.bias, _linear_derivative)


def _linear_derivative(
    wanted: int, inputs: Tensor, weight: Tensor, gradient: Tensor, bias: Tensor | None
) -> Tensor:
    def times_transposed(left: Tensor, right: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")

    if wanted == GRADIENT:
        return times_transposed(inputs, weight)
    if wanted == INPUTS:
        return times_transposed(gradient, weight.t())
    # The left operand is copied, so it should be the narrower.
    if inputs.shape[1] < gradient.shape[1]:
        return times_transposed(inputs.t(), gradient.t()).t()
    return times_transposed(gradient.t(), inputs.t())


class Convolution(nn.Conv2d):
    """torch's second derivative of a convolution computes three terms, whichever one is needed."""

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.is_cpu:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return _Layer.apply(inputs, self.weight, self.bias, self._derivative)

    def _derivative(
        self, wanted: int, inputs: Tensor, weight: Tensor, gradient: Tensor, bias: Tensor | None
    ) -> Tensor:
        if wanted == GRADIENT:
            return functional.conv2d(inputs, weight, bias, self.stride, self.padding)
        geometry = (self.stride, self.padding, self.dilation, False, (0, 0), self.groups)
        which = (wanted == INPUTS, wanted == WEIGHT, False)
        backward = torch.ops.aten.convolution_backward.default
        return backward(gradient, inputs, weight, None, *geometry, which)[wanted]


class _Layer(torch.autograd.Function):
    """Each second derivative is a graph node of its own, so a pass computes only those it needs."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, derivative: Derivative
    ) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.derivative = derivative
        return derivative(GRADIENT, inputs, weight, None, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factors = (*context.saved_tensors, gradient)
        first = partial(_first_derivative, context.derivative, factors)
        summed_axes = [0, *range(2, gradient.ndim)]
        inputs_gradient = first(INPUTS) if context.needs_input_grad[INPUTS] else None
        return inputs_gradient, first(WEIGHT), gradient.sum(summed_axes), None


def _first_derivative(derivative: Derivative, factors: tuple[Any, ...], wanted: int) -> Tensor:
    if not torch.is_grad_enabled():
        return derivative(wanted, factors[INPUTS], factors[WEIGHT], factors[GRADIENT], None)
    constants = [factor.detach() for factor in factors]
    with torch.no_grad():
        result = _first_derivative(derivative, factors, wanted)
    for varied, factor in enumerate(factors):
        if varied != wanted and factor.requires_grad:
            result = result + _Dependence.apply(factor, (derivative, constants, wanted, varied))
    return result


class _Dependence(torch.autograd.Function):
    """Zero, with the derivative that one of a layer's first derivatives has in one factor."""

    @staticmethod
    def forward(context: Any, factor: Tensor, link: Any) -> Tensor:
        context.link = _, constants, wanted, _ = link
        return factor.new_zeros(()).expand_as(constants[wanted])

    @staticmethod
    def backward(context: Any, tangent: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("these layers have two derivatives, not three")
        derivative, constants, wanted, varied = context.link
        factors = [*constants[:wanted], tangent, *constants[wanted + 1 :]]
        return derivative(varied, *factors, None), None
