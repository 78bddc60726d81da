"""A run's folder, and writes that never leave half a file."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trpo.errors import RunError, UsageError

EVENTS = "events.out.tfevents.*"
RUNS = Path("runs")


def checkpoint_path(run: Path, name: str = "latest") -> Path:
    return run / "checkpoints" / f"{name}.safetensors"


def holds_run(folder: Path) -> bool:
    """Whether starting a run here would overwrite or mix with anything."""
    patterns = ("checkpoints/*.safetensors", "config.yaml", "summary.json", EVENTS)
    return any(any(folder.glob(pattern)) for pattern in patterns)


def new_folder_name(label: str) -> Path:
    """A name under runs/ that no other process will pick."""
    label = re.sub(r"[^\w.-]+", "-", label).strip("-")
    return RUNS / f"{label}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(3).hex()}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder` and be its only writer. The lock dies with the process."""
    import filelock

    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"another process is writing to {folder}; choose another run_dir"
        ) from None
    except OSError as error:
        raise UsageError(f"can't write to run_dir {folder}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is whole and on the disk."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise RunError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def output_path(text: str, suffixes: tuple[str, ...]) -> Path:
    """Check a file that a command is asked to write, and make its folder."""
    path = Path(text).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"{path} must be a file name that ends in {' or '.join(suffixes)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"can't write to {path.parent}: {error.strerror}") from None
    return path
