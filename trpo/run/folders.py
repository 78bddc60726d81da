"""Which folder a run takes, and which checkpoint it goes on from."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from trpo.errors import FolderTaken, UsageError, say
from trpo.settings.schema import Settings
from trpo.storage.checkpoint import Checkpoint
from trpo.storage.files import (
    checkpoint_path,
    has_checkpoint,
    holds_run,
    locked,
    new_folder_name,
    shown,
)
from trpo.storage.saving import read_replay
from trpo.storage.tensor_files import Damaged


def to_resume(asked: Settings) -> Path | None:
    own = None if asked.run_dir is None else Path(asked.run_dir).expanduser()
    if asked.resume == "auto":
        if own is None:
            raise UsageError("resume=auto needs run_dir=, the folder to start or continue")
        return own if has_checkpoint(own) else None
    if asked.resume is None:
        return None
    folder = Path(asked.resume).expanduser()
    if not has_checkpoint(folder):
        raise UsageError(f"there is no run to resume at {folder}; resume= takes a run's folder")
    if own is not None and own.resolve() != folder.resolve():
        raise UsageError(
            "a run resumes in its own folder; leave run_dir out, or copy the run first"
        )
    return folder


def reopen(folder: Path, stack: ExitStack) -> Checkpoint:
    """Lock the run, and read `latest` or, if that is gone or damaged, `best`."""
    stack.enter_context(locked(folder))
    try:
        return Checkpoint.read(shown(folder))
    except Damaged as damage:
        try:
            best = Checkpoint.read(folder, "best")
        except Damaged:
            raise damage from None
        cause = "is damaged" if checkpoint_path(folder).exists() else "is missing"
    say(
        f"The latest checkpoint {cause}, so the run goes on from best, "
        f"at step {best.progress.steps:,}"
    )
    try:
        read_replay(folder, best.progress)
    except Damaged as damage:
        say(f"The replay begins empty: {damage}")
        progress = replace(best.progress, replay_end=0, replay_files=[], best_replay_files=[])
        return replace(best, progress=progress)
    return best


def for_new_run(settings: Settings, home: Path) -> Path:
    if settings.run_dir is None:
        return new_folder_name(settings.env)
    require_unused(home / (folder := Path(settings.run_dir).expanduser()))
    return folder


def require_unused(folder: Path) -> None:
    if holds_run(folder):
        way_on = "continue it with resume=auto, or " if has_checkpoint(folder) else ""
        raise FolderTaken(f"{shown(folder)} already holds a run; {way_on}choose another run_dir")
