"""safetensors files that carry a checksum of their tensors and metadata."""

import io
import json
import zlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from trpo.errors import UsageError
from trpo.storage.files import read_header, shown, write_atomically
from trpo.storage.migrations import Tensors


class Damaged(UsageError):
    """A stored file is not what was written."""


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    dense = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    signed = (metadata or {}) | {"checksum": checksum(dense, metadata or {})}
    write_atomically(path, safetensors.torch.save(dense, signed))


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """One read of the file, so that a run which replaces it meanwhile does no harm."""
    try:
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
    except OSError as error:
        raise Damaged(f"can't read {shown(path)}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise Damaged(
            f"{shown(path)} is truncated, damaged or not a checkpoint ({error})"
        ) from None
    return tensors, read_header(io.BytesIO(content))


def verify(path: Path, tensors: Tensors, metadata: dict[str, str], is_required: bool) -> None:
    if (is_required or "checksum" in metadata) and metadata.get("checksum") != checksum(
        tensors, metadata
    ):
        raise Damaged(f"{shown(path)} is damaged: its checksum is wrong")


def checksum(tensors: Tensors, metadata: dict[str, str]) -> str:
    layout = {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()}
    described = json.dumps([metadata | {"checksum": ""}, layout], sort_keys=True)
    value = zlib.crc32(described.encode())
    for name in sorted(tensors):
        if tensors[name].numel():
            value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return str(value)
