"""The names under which a model's tensors are stored, which are independent of its attributes."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn


class StoredModule(nn.Module):
    def stored(self) -> dict[str, Any]:
        """Tensors, modules, and lists of those. The keys are part of the checkpoint format."""
        return {}


def stored_tensors(part: Any, name: str) -> dict[str, Tensor]:
    """The live tensors of `part`, by full name. torch's and the user's modules name their own."""
    if part is None or isinstance(part, Tensor):
        return {} if part is None else {name: part.detach()}
    if isinstance(part, StoredModule):
        part = part.stored()
    elif isinstance(part, nn.Module) and not isinstance(part, nn.ModuleList):
        part = part.state_dict()
    items = part.items() if isinstance(part, Mapping) else enumerate(part)
    return {k: v for key, one in items for k, v in stored_tensors(one, f"{name}.{key}").items()}


def copy_into(targets: Iterable[Tensor], sources: Iterable[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)
