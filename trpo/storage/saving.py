"""A run's state between two updates, and how it reaches the disk."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from trpo.environments.factory import Interface
from trpo.learning.replay import Replay
from trpo.rollout.episodes import Episodes
from trpo.settings.schema import Settings
from trpo.storage.checkpoint import Checkpoint, Progress, Tensors, read_tensors, write_tensors
from trpo.storage.files import checkpoint_path

# Writing copies a piece three times. Copies this small reuse their memory, which is much faster.
PIECE_BYTES = 2**23


class Snapshot(NamedTuple):
    """Nothing in it changes afterwards, so it can be saved whatever interrupts the next update."""

    weights: Tensors
    episodes: Episodes
    progress: Progress


class Saver:
    def __init__(
        self,
        folder: Path,
        settings: Settings,
        interface: Interface,
        replay: Replay | None,
        progress: Progress,
    ) -> None:
        self.folder, self.settings, self.interface = folder, settings, interface
        self.replay, self.replay_files = replay, progress.replay_files

    def save(self, snapshot: Snapshot, *, as_best: bool = False) -> None:
        """Write `latest`. Whatever it refers to is written before it, and removed only after."""
        files = self._append_replay(snapshot.progress.replay_end)
        episodes = snapshot.episodes.to_arrays()
        checkpoint = Checkpoint(
            self.settings,
            self.interface,
            replace(snapshot.progress, replay_files=files),
            {f"agent.{name}": tensor for name, tensor in snapshot.weights.items()}
            | {f"episodes.{name}": torch.tensor(values) for name, values in episodes.items()},
        )
        for name in ("best", "latest") if as_best else ("latest",):
            checkpoint.write(checkpoint_path(self.folder, name))
        self.replay_files = files
        needed = {_replay_path(self.folder, *span) for span in files}
        for path in set(self.folder.glob("checkpoints/replay-*.safetensors")) - needed:
            path.unlink()

    def _append_replay(self, end: int) -> list[list[int]]:
        """Write the rows that are new since the last checkpoint, and list the files in use."""
        if self.replay is None:
            return []
        oldest = self.replay.start(end)
        files = [span for span in self.replay_files if span[1] > oldest]
        rows = max(1, PIECE_BYTES // max(1, self.replay.row_bytes))
        for start in range(files[-1][1] if files else oldest, end, rows):
            files.append(span := [start, min(start + rows, end)])
            write_tensors(_replay_path(self.folder, *span), self.replay.span(*span))
        return files


def read_replay(folder: Path, progress: Progress) -> tuple[tuple[int, Tensors], ...]:
    """The stored rows, in pieces, each with the number of its first row."""
    return tuple(
        (start, read_tensors(_replay_path(folder, start, end))[0])
        for start, end in progress.replay_files
    )


def _replay_path(folder: Path, start: int, end: int) -> Path:
    return checkpoint_path(folder, f"replay-{start}-{end}")
