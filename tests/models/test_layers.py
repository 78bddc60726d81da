"""The trainer's quick layers and the recurrent ones, against torch's."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from trpo.curvature import flat_gradient, hessian_vector_product
from trpo.models.acceleration import Convolution, Linear, tanh
from trpo.models.memory import GRU, LSTM


def derivatives(loss, parameters):
    vector = torch.linspace(-1, 1, sum(p.numel() for p in parameters), dtype=loss.dtype)
    return (
        loss,
        flat_gradient(loss, parameters, keep_graph=True),
        hessian_vector_product(loss, parameters)(vector),
    )


def test_the_quick_tanh_is_torchs():
    x = torch.randn(3000, dtype=torch.float64, requires_grad=True)
    assert_close(*(derivatives(f(x).pow(3).sum(), [x]) for f in (tanh, torch.tanh)))


def test_the_quick_linear_layer_is_torchs():
    inputs, results = torch.randn(2048, 5), []
    for layer, dtype in [(Linear, torch.float32), (nn.Linear, torch.float64)]:
        torch.manual_seed(1)
        sizes = [(5, 96), (96, 64), (64, 32)]
        network = nn.Sequential(*(m for pair in sizes for m in (layer(*pair), nn.Tanh()))).to(dtype)
        outputs, parameters = network(inputs.to(dtype)), list(network.parameters())
        loss = (outputs - outputs.detach()).square().mean()
        stationary = hessian_vector_product(
            loss, parameters, [outputs] if layer is Linear else None
        )
        vector = torch.ones(sum(p.numel() for p in parameters), dtype=dtype)
        results.append([*derivatives(outputs.pow(3).mean(), parameters), stationary(vector)])
    assert_close(*results, check_dtype=False, atol=1e-5, rtol=1e-4)


def test_the_quick_convolution_is_torchs():
    images, results = torch.randn(3, 2, 11, 12, dtype=torch.float64), []
    for layer in (Convolution, nn.Conv2d):
        torch.manual_seed(1)
        network = nn.Sequential(layer(2, 3, 4, 2), nn.Tanh(), layer(3, 2, 3, 2, 1)).double()
        results.append(derivatives(network(images).pow(3).sum(), list(network.parameters())))
    assert_close(*results)


@pytest.mark.parametrize(
    ("kind", "reference", "order"), [(GRU, nn.GRU, [1, 0, 2]), (LSTM, nn.LSTM, [1, 0, 3, 2])]
)
def test_memory_is_torchs(kind, reference, order):
    ours, theirs = kind(3, 4), reference(3, 4)
    sources = (
        ours.from_input.weight,
        ours.from_state[0],
        ours.from_input.bias,
        0 * ours.from_input.bias,
    )
    for target, source in zip(theirs.parameters(), sources, strict=True):
        target.data = source.detach().unflatten(0, (-1, 4))[order].flatten(0, 1)
    inputs, keep = torch.randn(6, 2, 3), torch.ones(6, 2, 1)
    keep[4] = 0
    outputs, _ = ours(inputs.flatten(0, 1), torch.zeros(2, ours.state_size), keep)
    assert_close(outputs, torch.cat([theirs(inputs[:4])[0], theirs(inputs[4:])[0]]).flatten(0, 1))
