"""A run's folder, and writes that never leave half a file."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trpo.errors import FolderTaken, RunError, UsageError

EVENTS = "events.out.tfevents.*"
SEEDS = "seeds.yaml"
RUNS = Path("runs")
# In characters, each of which may take four of a name's 255 bytes.
LONGEST_LABEL = 56
REPLACE_ATTEMPTS = 50


def checkpoint_path(run: Path, name: str = "latest") -> Path:
    return run / "checkpoints" / f"{name}.safetensors"


def checkpoint_names(run: Path) -> list[str]:
    paths = sorted(run.glob("checkpoints/*.safetensors"))
    return [path.stem for path in paths if not path.name.startswith("replay-")]


def has_checkpoint(folder: Path) -> bool:
    return any(checkpoint_path(folder, name).is_file() for name in ("latest", "best"))


def read_header(file: Any) -> dict[str, str]:
    """The metadata of an open safetensors file."""
    length = int.from_bytes(file.read(8), "little")
    return json.loads(file.read(min(length, 10**8))).get("__metadata__") or {}


def shown(path: Path) -> Path:
    """`path` as the user would type it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def holds_run(folder: Path) -> bool:
    """Whether starting a run here would overwrite or mix with anything."""
    patterns = ("checkpoints/*.safetensors", "config.yaml", "summary.json", SEEDS, EVENTS)
    return any(any(folder.glob(pattern)) for pattern in patterns)


def new_folder_name(label: str) -> Path:
    """A name under runs/ that no other process will pick."""
    label = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:LONGEST_LABEL]
    return RUNS / f"{label}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(3).hex()}"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder` and be its only writer. The lock dies with the process."""
    import filelock

    lock = filelock.FileLock(folder / ".lock", blocking=False, fallback_to_soft=False)
    try:
        (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise FolderTaken(
            f"another process is writing to {shown(folder)}; choose another run_dir"
        ) from None
    except OSError as error:
        raise UsageError(
            f"can't write to and lock run_dir {shown(folder)}: {error.strerror}"
        ) from None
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
        _replace(draft, path)
    except OSError as error:
        raise RunError(f"can't write {shown(path)}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _replace(draft: Path, path: Path) -> None:
    for attempt in reversed(range(REPLACE_ATTEMPTS)):
        try:
            draft.replace(path)
            return
        except PermissionError:
            # Windows refuses while a reader has the file open.
            if not attempt:
                raise
            time.sleep(0.1)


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
    return path.absolute()
