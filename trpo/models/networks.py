"""The network that policies and critics are made of: extractor, dense layers, memory, output."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from trpo.compute.machine import usable_memory
from trpo.curvature import flatten
from trpo.errors import UsageError, describe_error
from trpo.models.encoder import Encoder, Selection
from trpo.models.memory import Memory
from trpo.models.stored import StoredModule
from trpo.models.tables import LookupLinear

# The user's own network: a module, or a function from the observation space to one.
Custom = nn.Module | Callable[[Any], nn.Module]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "silu": functional.silu,
}
SMALLEST_NATURE_SIDE = 36
LARGEST_FEATURE_MAP = 144
# The weight, its gradient, Adam's or conjugate gradient's vectors, and a checkpoint's copies.
BYTES_PER_WEIGHT = 40


def _initialized(layer: Any) -> Any:
    nn.init.orthogonal_(layer.weight, math.sqrt(2))
    nn.init.zeros_(layer.bias)
    return layer


def convolutions(channels: int, height: int, width: int) -> nn.Sequential:
    """The Nature DQN stack for screens and two light layers for grids, then halving as needed."""
    is_screen = min(height, width) >= SMALLEST_NATURE_SIDE
    plan = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)] if is_screen else [(16, 3, 1, 0)] * 2
    layers: list[nn.Module] = []
    while plan or height * width > LARGEST_FEATURE_MAP:
        outputs, kernel, stride, padding = plan.pop(0) if plan else (64, 3, 2, 1)
        layers += [_initialized(nn.Conv2d(channels, outputs, kernel, stride, padding)), nn.ReLU()]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
        channels = outputs
    # The last ReLU comes after flattening, so that its input and its gradient have one layout.
    return nn.Sequential(*layers[:-1], nn.Flatten(), layers[-1])


class ImageExtractor(StoredModule):
    """Each image through convolutions of its own, set beside the vector."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.branches = nn.ModuleList([nn.Identity()] if encoder.vector_size else [])
        self.branches.extend(convolutions(*shape) for shape in encoder.image_shapes)

    def forward(self, *inputs: Tensor) -> Tensor:
        pieces = [branch(values) for branch, values in zip(self.branches, inputs, strict=True)]
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def stored(self) -> dict[str, Any]:
        return {"branches": self.branches}


def _extractor(encoder: Encoder, custom: Custom | None) -> tuple[nn.Module | None, int]:
    """The first stage, if one is needed, and the number of features that it gives."""
    if custom is None and not encoder.images:
        return None, encoder.vector_size
    inputs = encoder.blank(2)
    if custom is None:
        extractor = ImageExtractor(encoder)
        return extractor, extractor(*inputs).shape[1]
    try:
        module = copy.deepcopy(custom) if isinstance(custom, nn.Module) else custom(encoder.space)
        # Always in evaluation mode: dropout or batch statistics would move the policy.
        _, size = module.cpu().eval()(*inputs).shape
    except Exception as error:
        shapes = ", ".join(f"[rows, {str(list(values.shape[1:]))[1:]}" for values in inputs)
        raise UsageError(
            "network must be a torch module, or a function from the observation space to one, "
            f"that maps {shapes} to [rows, features]: {describe_error(error)}"
        ) from error
    return module, size


def _require_room(weights: int) -> None:
    if (needed := BYTES_PER_WEIGHT * weights) > (available := usable_memory()):
        raise UsageError(
            f"a network of {weights:,} weights needs about {needed / 2**30:,.0f} GiB of memory, "
            f"and this machine has {available / 2**30:,.0f} GiB; lower hidden_sizes"
        )


class Network(StoredModule):
    """Its output layer starts at zero, so at first the output does not depend on the input."""

    def __init__(
        self,
        encoder: Encoder,
        custom: Custom | None,
        hidden_sizes: Sequence[int],
        activation: str,
        output_size: int,
        *,
        extra_size: int = 0,
        layer_norm: bool = False,
        memory: Callable[[int], Memory] | None = None,
        keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.selection: Selection | None = None
        if keys is not None:
            self.selection, encoder = encoder.narrowed(keys)
        self.extractor, size = _extractor(encoder, custom)
        self.input_axes = 1 if encoder.vector_size else 3
        sizes = [size + extra_size, *hidden_sizes]
        columns = sizes[0] + sum(encoder.widths) - encoder.vector_size
        _require_room(sum(a * b for a, b in pairwise([columns, *hidden_sizes, output_size])))
        self.hidden = nn.ModuleList(_initialized(nn.Linear(*pair)) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in hidden_sizes if layer_norm)
        self.activation = ACTIVATIONS[activation]
        self.memory = memory(sizes[-1]) if memory else None
        self.output = nn.Linear(self.memory.size if self.memory else sizes[-1], output_size)
        self.first_layer = (
            "hidden.0" if hidden_sizes else "memory.from_input" if memory else "output"
        )
        if columns > sizes[0]:
            widths = encoder.widths + [1] * (sizes[0] - encoder.vector_size)
            dense: Any = self.get_submodule(self.first_layer)
            self.set_submodule(self.first_layer, table := LookupLinear(widths, dense.out_features))
            table.bias = dense.bias
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self,
        inputs: Sequence[Tensor],
        extra: Tensor | None = None,
        state: Tensor | None = None,
        keep: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs and the next state. `extra` joins the extracted features."""
        inputs = inputs if self.selection is None else self.selection(inputs)
        hidden, extractor, memory = inputs[0], self.extractor, self.memory
        if extractor is not None:
            # An extractor is promised one batch axis.
            batch_shape = hidden.shape[: -self.input_axes]
            rows = [values.reshape(-1, *values.shape[len(batch_shape) :]) for values in inputs]
            hidden = extractor(*rows)
            hidden = hidden.reshape(*batch_shape, hidden.shape[-1])
        if extra is not None:
            hidden = torch.cat((hidden, extra), -1)
        for layer, norm in zip_longest(self.hidden, self.norms):
            hidden = self.activation(layer(hidden) if norm is None else norm(layer(hidden)))
        if memory is not None:
            hidden, state = memory(hidden, state, keep)
        return self.output(hidden), state

    @torch.no_grad()
    def ignore(self, entries: Tensor) -> None:
        """Zero the weights of these entries of the vector, unless the user's module reads it."""
        if self.extractor is None or isinstance(self.extractor, ImageExtractor):
            first: Any = self.get_submodule(self.first_layer)
            entries = entries if self.selection is None else entries[self.selection.entries]
            columns = entries.nonzero()[:, 0]
            if isinstance(first, LookupLinear):
                columns = first.number_columns[torch.isin(first.number_places, columns)]
            first.weight.index_fill_(1, columns, 0)

    def stored(self) -> dict[str, Any]:
        dense = {"hidden": self.hidden, "norms": self.norms}
        return {"extractor": self.extractor, **dense, "memory": self.memory, "output": self.output}


def trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def share_storage(parameters: Sequence[Tensor]) -> Tensor:
    """Make the parameters views of one vector, and return it: writing to it sets them all."""
    flat = flatten([parameter.detach() for parameter in parameters])
    sizes = [parameter.numel() for parameter in parameters]
    for parameter, piece in zip(parameters, flat.split(sizes), strict=True):
        parameter.data = piece.view_as(parameter)
    return flat
