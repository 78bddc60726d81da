"""From each checkpoint format to the next. A migration changes metadata and tensors in place."""

import json
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trpo.settings.encoding import encode

Metadata = dict[str, Any]
Tensors = dict[str, Tensor]


def _to_format_2(metadata: Metadata, tensors: Tensors) -> None:
    metadata["settings"]["action_value"]["replayed_states"] = 0


def _to_format_3(metadata: Metadata, tensors: Tensors) -> None:
    renames = {
        r"^agent\.policy\.registered\.": "agent.policy.heads.",
        r"^agent\.policy\.encoder\.registered\.": "agent.policy.encoder.leaves.",
        r"^episodes\.returns$": "episodes.totals.reward",
        r"^episodes\.lengths$": "episodes.totals.length",
    }
    for old, new in renames.items():
        for name in list(tensors):
            tensors[re.sub(old, new, name)] = tensors.pop(name)
    for name in [name for name in tensors if re.match(r"agent\.policy\.encoder\..*\.mean$", name)]:
        tensors[name.replace(".mean", ".center")] = (mean := tensors[name]).clone()
        tensors[name.replace(".mean", ".recent")] = mean.new_zeros(3, *mean.shape)
    # Every episode began from a seed.
    generators = json.dumps([None] * len(tensors["episodes.numbers"])).encode()
    tensors["episodes.generators"] = torch.tensor(list(generators), dtype=torch.uint8)
    tensors["episodes.commands"] = torch.tensor(list(b"[]"), dtype=torch.uint8)
    metadata["settings"] = encode(metadata["settings"])


MIGRATIONS: list[Callable[[Metadata, Tensors], None]] = [_to_format_2, _to_format_3]
FORMAT_VERSION = len(MIGRATIONS) + 1


def migrate(metadata: Metadata, tensors: Tensors) -> None:
    for migration in MIGRATIONS[metadata["format_version"] - 1 :]:
        migration(metadata, tensors)
