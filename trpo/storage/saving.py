"""A run's state between two updates, and how it reaches the disk."""

import re
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from trpo.environments.interface import Interface
from trpo.errors import UsageError
from trpo.learning.replay import Replay
from trpo.rollout.episodes import Episodes
from trpo.settings.schema import Settings
from trpo.storage.checkpoint import Checkpoint, Progress
from trpo.storage.files import checkpoint_path
from trpo.storage.migrations import Tensors
from trpo.storage.tensor_files import read_tensors, verify, write_tensors

# Writing copies a piece three times. Copies this small reuse their memory, which is much faster.
PIECE_BYTES = 2**23
MOST_SECONDS_BETWEEN_CHECKPOINTS = 300.0


class Snapshot(NamedTuple):
    """Nothing in it changes afterwards, so it can be saved whatever interrupts the next update."""

    weights: Tensors
    episodes: Episodes
    progress: Progress
    interface: Interface


class Saver:
    def __init__(
        self,
        folder: Path,
        settings: Settings,
        replay: Replay | None,
        progress: Progress,
    ) -> None:
        self.folder, self.settings = folder, settings
        self.replay, self.saved, self.saved_time = replay, progress, time.monotonic()

    def save_if_due(self, snapshot: Snapshot, event_sizes: dict[str, int]) -> None:
        if (
            snapshot.progress.best_steps != self.saved.best_steps
            or snapshot.progress.has_passed(self.settings.checkpoint.every, self.saved.steps)
            or time.monotonic() > self.saved_time + MOST_SECONDS_BETWEEN_CHECKPOINTS
        ):
            self.save(snapshot, event_sizes)

    def save(self, snapshot: Snapshot, event_sizes: dict[str, int]) -> None:
        """Write `latest`. Whatever it refers to is written before it, and removed only after."""
        files = self._append_replay(snapshot.progress.replay_end)
        is_best = snapshot.progress.best_steps != self.saved.best_steps
        kept = files if is_best else self.saved.best_replay_files
        progress = replace(
            snapshot.progress, replay_files=files, best_replay_files=kept, event_sizes=event_sizes
        )
        checkpoint = self._checkpoint(snapshot, progress)
        if is_best:
            checkpoint.write(checkpoint_path(self.folder, "best"))
        checkpoint.write(checkpoint_path(self.folder))
        self.saved, self.saved_time = progress, time.monotonic()
        needed = {_replay_path(self.folder, *span) for span in files + kept}
        for path in set(self.folder.glob("checkpoints/replay-*.safetensors")) - needed:
            path.unlink()

    def save_named(self, snapshot: Snapshot, name: str) -> None:
        """A checkpoint to load, evaluate, export or start from. It keeps no replay."""
        is_plain = re.fullmatch(r"\w[\w .,=+-]*", name) and len(name.encode()) <= 200
        if not is_plain or re.fullmatch("latest|best|auto|replay-.*", name.lower()):
            raise UsageError(
                f"a checkpoint can't be named {name!r:.80}; use letters, digits and ._-, "
                "and not latest, best, auto or replay-"
            )
        progress = replace(snapshot.progress, replay_end=0, replay_files=[], best_replay_files=[])
        self._checkpoint(snapshot, progress).write(checkpoint_path(self.folder, name))

    def _checkpoint(self, snapshot: Snapshot, progress: Progress) -> Checkpoint:
        arrays = snapshot.episodes.to_arrays()
        episodes = {f"episodes.{name}": torch.tensor(values) for name, values in arrays.items()}
        return Checkpoint(self.settings, snapshot.interface, progress, snapshot.weights | episodes)

    def _append_replay(self, end: int) -> list[list[int]]:
        """Write the rows that are new since the last checkpoint, and list the files in use."""
        if self.replay is None:
            return []
        oldest = self.replay.start(end)
        files = [span for span in self.saved.replay_files if span[1] > oldest]
        rows = max(1, PIECE_BYTES // max(1, self.replay.row_bytes))
        for start in range(files[-1][1] if files else oldest, end, rows):
            files.append(span := [start, min(start + rows, end)])
            write_tensors(_replay_path(self.folder, *span), self.replay.span(*span))
        return files


def read_replay(folder: Path, progress: Progress) -> tuple[tuple[int, Tensors], ...]:
    """The stored rows, in pieces, each with the number of its first row."""
    return tuple(
        (start, _read_piece(_replay_path(folder, start, end)))
        for start, end in progress.replay_files
    )


def _read_piece(path: Path) -> Tensors:
    rows, metadata = read_tensors(path)
    verify(path, rows, metadata, is_required=False)
    return rows


def _replay_path(folder: Path, start: int, end: int) -> Path:
    return checkpoint_path(folder, f"replay-{start}-{end}")
