"""The checkpoint format: safetensors, with JSON in its metadata. docs/runs.md describes it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from trpo.environments.factory import Interface
from trpo.environments.spaces import describe, rebuild
from trpo.errors import UsageError
from trpo.settings.layers import as_layer, validate
from trpo.settings.schema import Settings
from trpo.storage.files import checkpoint_path, write_atomically
from trpo.storage.migrations import FORMAT_VERSION, Tensors, migrate


@dataclass(frozen=True)
class Progress:
    """How far a run has come, under the format's names. `updates` decides its random streams."""

    schedule_steps: int
    """The budget that the run began with, at which its schedules end."""
    steps: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    evaluated_at: int = 0
    eval_return: float | None = None
    best_return: float | None = None
    best_steps: int | None = None
    ranked_at: int = 0
    """When a policy was last compared with the best."""
    layout: str = ""
    """The device and processes; others round differently."""
    event_sizes: dict[str, int] = field(default_factory=dict)
    """How much of each TensorBoard file belongs to the run so far."""
    replay_end: int = 0
    replay_files: list[list[int]] = field(default_factory=list)
    """The first and the end row of each."""

    def has_passed(self, every: int | None, since: int) -> bool:
        """Whether a multiple of `every` steps has gone by since step `since`."""
        return every is not None and self.steps // every > since // every

    @property
    def fresh_eval_return(self) -> float | None:
        """The evaluated return, if it is the present policy's."""
        return self.eval_return if self.evaluated_at == self.steps else None

    @property
    def train_return(self) -> float | None:
        return sum(self.recent_returns) / len(self.recent_returns) if self.recent_returns else None


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    interface: Interface
    progress: Progress
    tensors: Tensors

    def section(self, name: str) -> Tensors:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def load_into(self, own: Tensors, section: str) -> None:
        """Fill those of `own`, the result of `stored_tensors`, that are in `section`."""
        stored = self.tensors
        for name in (name for name in own | stored if name.startswith(f"{section}.")):
            old, new = (list(t[name].shape) if name in t else "absent" for t in (stored, own))
            if old != new:
                raise UsageError(
                    f"the stored weights don't fit: {name} is {old} in the run and {new} here; "
                    "give the network that the run had"
                )
            own[name].copy_(stored[name])

    def write(self, path: Path) -> None:
        metadata = {
            "format": "trpo",
            "format_version": FORMAT_VERSION,
            "settings": as_layer(self.settings),
            "observation_space": describe(self.interface.observation_space),
            "action_space": describe(self.interface.action_space),
            "masked": self.interface.masked,
            "progress": asdict(self.progress),
        }
        write_tensors(path, self.tensors, {k: json.dumps(v) for k, v in metadata.items()})

    @classmethod
    def read(cls, run: str | Path, name: str = "latest") -> "Checkpoint":
        """The named checkpoint of a run's folder. `run` may also be a checkpoint's own path."""
        path = Path(run).expanduser()
        if not path.is_file():
            if not checkpoint_path(path).is_file():
                raise UsageError(f"there is no run at {run}: {checkpoint_path(path)} is missing")
            path = checkpoint_path(path, name)
            if not path.is_file():
                raise UsageError(f"{run} has no {name} checkpoint yet; use checkpoint=latest")
        tensors, texts = read_tensors(path)
        if texts.get("format") != '"trpo"':
            raise UsageError(f"{path} is not a trpo checkpoint")
        if texts.get("format_version") not in [str(one + 1) for one in range(FORMAT_VERSION)]:
            raise UsageError(
                f"{path} has format version {texts.get('format_version')}, which is newer than "
                f"this trpo reads ({FORMAT_VERSION}); upgrade trpo"
            )
        try:
            metadata: dict[str, Any] = {key: json.loads(text) for key, text in texts.items()}
            migrate(metadata, tensors)
            spaces = (rebuild(metadata[f"{role}_space"]) for role in ("observation", "action"))
            return cls(
                validate(Settings, metadata["settings"], ()),
                Interface(next(spaces), next(spaces), bool(metadata["masked"])),
                validate(Progress, metadata["progress"], ()),
                tensors,
            )
        except (AttributeError, KeyError, TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def write_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    dense = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(dense, metadata))


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """One read of the file, so that a run which replaces it meanwhile does no harm."""
    try:
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is truncated, damaged or not a checkpoint ({error})") from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return tensors, header.get("__metadata__") or {}
