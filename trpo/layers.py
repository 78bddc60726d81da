"""Layers that compute what torch's do, with derivatives that are quicker on the CPU."""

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
    pass
