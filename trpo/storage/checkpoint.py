"""The checkpoint format: safetensors, with JSON in its metadata. docs/runs.md describes it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trpo.environments.interface import Interface
from trpo.environments.spaces import describe, rebuild
from trpo.errors import UsageError, say
from trpo.learning.rewards import RewardScale
from trpo.settings.encoding import decode, encode
from trpo.settings.layers import as_layer
from trpo.settings.schema import LENGTH, RETURN, Settings
from trpo.settings.validation import validate
from trpo.storage.files import checkpoint_names, checkpoint_path, has_checkpoint, shown
from trpo.storage.migrations import FORMAT_VERSION, Tensors, migrate
from trpo.storage.tensor_files import Damaged, read_tensors, verify, write_tensors


@dataclass(frozen=True)
class Progress:
    """How far a run has come, under the format's names. `updates` decides its random streams."""

    schedule_steps: int
    """The budget that the run began with, at which its schedules end."""
    steps: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    recent_returns: list[float] = field(default_factory=list)
    recent_metrics: dict[str, list[float]] = field(default_factory=dict)
    unseen_keys: list[str] = field(default_factory=list)
    """Keys of `info` that are needed, and have not come yet."""
    evaluated_at: int = 0
    eval_return: float | None = None
    eval_metrics: dict[str, float] = field(default_factory=dict)
    best_return: float | None = None
    best_steps: int | None = None
    ranked_at: int = 0
    """When a policy was last compared with the best."""
    best_measure: str = ""
    """Which episodes `best_totals` come from."""
    best_totals: dict[str, list[float]] = field(default_factory=dict)
    best_replay_files: list[list[int]] = field(default_factory=list)
    ships_best: bool | None = None
    """Whether the best policy played clearly better than this one. None until the run ends."""
    within_limits: bool | None = None
    """Whether the policy that ships meets the constraints."""
    reward_scale: RewardScale = field(default_factory=RewardScale)
    task: str = ""
    """Tells apart environments that came from Python, and so have no name."""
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

    def evaluated(self, metric: str) -> float | None:
        return self.eval_return if metric == RETURN else self.eval_metrics.get(metric)

    @property
    def recent_totals(self) -> dict[str, list[float]]:
        return {RETURN: self.recent_returns} | self.recent_metrics

    @property
    def train_means(self) -> dict[str, float]:
        """The return and metrics of the latest training episodes."""
        return {k: sum(v) / len(v) for k, v in self.recent_totals.items() if v and k != LENGTH}


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    interface: Interface
    progress: Progress
    tensors: Tensors

    def section(self, name: str) -> Tensors:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def load_into(self, own: Tensors, section: str, is_whole: bool = True) -> None:
        """Fill those of `own`, the result of `stored_tensors`, that are in `section`."""
        stored = self.tensors
        for name in (
            name for name in (own | stored if is_whole else own) if name.startswith(f"{section}.")
        ):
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
            "settings": encode(as_layer(self.settings)),
            "observation_space": describe(self.interface.observation_space),
            "action_space": describe(self.interface.action_space),
            "masked": self.interface.masked,
            "progress": asdict(self.progress),
        }
        write_tensors(path, self.tensors, {k: json.dumps(v) for k, v in metadata.items()})

    @classmethod
    def read(cls, run: str | Path, name: str = "latest") -> "Checkpoint":
        """The checkpoint of this name, or with `auto` the one that ships. `run` may be a file."""
        folder = Path(run).expanduser()
        if folder.is_file():
            return cls._read_file(folder)
        if not has_checkpoint(folder):
            raise UsageError(f"there is no run at {run}: {checkpoint_path(folder)} is missing")
        if name == "auto":
            if not checkpoint_path(folder).is_file():
                say(f"{run} has no latest checkpoint, so this is its best one")
                return cls.read(folder, "best")
            if not (latest := cls.read(folder)).progress.ships_best:
                return latest
            say(
                f"This is the best checkpoint of {run}, which played clearly better than the latest"
            )
            return cls.read(folder, "best")
        other = "best" if name == "latest" else "latest"
        if name not in (names := checkpoint_names(folder)):
            raise Damaged(f"{run} has no {name} checkpoint; use checkpoint={' or '.join(names)}")
        try:
            return cls._read_file(checkpoint_path(folder, name))
        except Damaged as damage:
            try:
                steps = cls._read_file(checkpoint_path(folder, other)).progress.steps
            except UsageError:
                raise damage from None
            raise Damaged(f"{damage}; checkpoint={other} is whole, from step {steps:,}") from None

    @classmethod
    def _read_file(cls, path: Path) -> "Checkpoint":
        tensors, texts = read_tensors(path)
        if texts.get("format") != '"trpo"':
            raise Damaged(f"{shown(path)} is not a trpo checkpoint")
        version = int(text) if (text := texts.get("format_version", "")).isdecimal() else 0
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{shown(path)} has format version {version}, which is newer than this trpo reads "
                f"({FORMAT_VERSION}); upgrade trpo"
            )
        verify(path, tensors, texts, is_required=version not in (1, 2))
        try:
            metadata: dict[str, Any] = {key: json.loads(text) for key, text in texts.items()}
            migrate(metadata, tensors)
            _require_numbers(tensors)
            spaces = (rebuild(metadata[f"{role}_space"]) for role in ("observation", "action"))
            return cls(
                validate(Settings, decode(metadata["settings"]), ()),
                Interface(next(spaces), next(spaces), bool(metadata["masked"])),
                validate(Progress, metadata["progress"], ()),
                tensors,
            )
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            AssertionError,
            RecursionError,
        ) as error:
            raise Damaged(f"{shown(path)} is damaged: {type(error).__name__}: {error}") from None


def _require_numbers(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        # The user's own module may hold infinities, as attention masks do.
        is_wrong = tensor.isnan() if ".extractor." in name else ~tensor.isfinite()
        if name.startswith("agent.") and is_wrong.any():
            raise ValueError(f"{name} is not finite")
