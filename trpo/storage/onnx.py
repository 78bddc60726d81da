"""A policy as one ONNX file, traced from the same `Policy.forward` that acts in training."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trpo.environments.spaces import describe
from trpo.errors import RunError, import_extra
from trpo.models.observation_statistics import ObservationNormalizer
from trpo.models.policy import Policy
from trpo.settings.layers import as_layer
from trpo.storage.files import output_path, write_atomically

EXAMPLE_ROWS = 3
# In deviations. float32 then resolves a ten-thousandth of one.
FARTHEST_FROM_ZERO = 1000
WIDEST_EXPONENT = 30
# The oldest that torch's exporter writes. ONNX Runtime has read them since 1.14.
OPSET, IR_VERSION = 18, 8


class _Graph(nn.Module):
    """`Policy.forward` with flat inputs and outputs, in the order of `_example_inputs`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        policy, remaining = self.policy, iter(inputs)
        leaves = policy.encoder.reader.leaves
        observations = [
            next(remaining).to(getattr(torch, leaf.dtype.name))
            if index in policy.read_leaves
            else torch.tensor(leaf.blank).expand(inputs[0].shape[0], *leaf.shape)
            for index, leaf in enumerate(leaves)
        ]
        mask = next(remaining) if policy.masked else None
        state = (
            next(remaining).masked_fill(next(remaining)[:, None], 0) if policy.state_size else None
        )
        _, actions, state = policy(observations, mask, state)
        return (*actions,) if state is None else (*actions, state)


def _needs_float64(normalizer: ObservationNormalizer | None) -> bool:
    """Whether rounding an observation to float32 would show in the network's inputs."""
    if normalizer is None:
        return False
    center, scale = (values[normalizer.scale > 0] for values in normalizer.applied)
    is_extreme = (scale.log10().abs() > WIDEST_EXPONENT).any()
    return bool(is_extreme or (center.abs() * scale > FARTHEST_FROM_ZERO).any())


def _example_inputs(policy: Policy) -> dict[str, Tensor]:
    inputs = {}
    for index in policy.read_leaves:
        reader, part = policy.encoder.reader.leaves[index], policy.encoder.parts[index]
        dtype = reader.leaf.space.dtype
        if dtype.kind == "f" and not (dtype == np.float64 and _needs_float64(part.normalizer)):
            dtype = np.float32
        inputs[reader.leaf.name] = torch.from_numpy(
            np.stack([reader.blank] * EXAMPLE_ROWS).astype(dtype)
        )
    if policy.masked:
        inputs["action_mask"] = torch.ones(EXAMPLE_ROWS, policy.mask_reader.size, dtype=torch.bool)
    if policy.state_size:
        inputs["state"] = torch.zeros(EXAMPLE_ROWS, policy.state_size)
        inputs["episode_start"] = torch.zeros(EXAMPLE_ROWS, dtype=torch.bool)
    return inputs


def write_onnx(policy: Policy, output: str) -> Path:
    path = output_path(output, (".onnx",))
    import_extra("onnxscript", "export")
    inputs = _example_inputs(policy)
    outputs = [head.leaf.name for head in policy.heads] + ["next_state"] * bool(policy.state_size)
    # The exporter warns of optional packages and of its own internals.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                _Graph(copy.deepcopy(policy)).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise RunError(f"torch can't export this network: {cause}") from error

    model, settings = program.model_proto, as_layer(policy.settings)
    for node in model.graph.node:
        # These hold stack traces, with the paths of the machine that exported.
        del node.metadata_props[:]
    facts = {key: settings[key] for key in ("env", "wrappers")}
    model.ir_version = IR_VERSION
    facts["observation_space"] = describe(policy.observation_space)
    facts["action_space"] = describe(policy.action_space)
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    write_atomically(path, model.SerializeToString())
    return path
