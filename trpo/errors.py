"""The failures that users are told about in one line."""

import importlib
import os
import shlex
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# What the user's code may raise. `sys.exit` in an environment is a failure like any other.
FAILURES = (Exception, SystemExit)
# Values read from environment variables, which messages leave out.
SECRETS: set[str] = set()


class UsageError(ValueError):
    """The user's settings or files are wrong. Commands exit with status 2."""


class Untrusted(UsageError):
    """A stored run names code to import. Commands add their own line with `trust_code=true`."""


class FolderTaken(UsageError):
    """A new run's folder holds another run, or another process is writing there."""


class RunError(RuntimeError):
    """A run could not go on. Commands exit with status 1."""


def install_hint(extra: str) -> str:
    return f'install the {extra} extra: pip install ".[{extra}]" in the project folder'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"can't import {module} ({error}); {install_hint(extra)}") from None


def describe_error(error: BaseException) -> str:
    """An exception from the user's code in one line, with the place that raised it."""
    text = " ".join(str(error).split())
    for secret in sorted(SECRETS, key=len, reverse=True):
        text = text.replace(secret, "***").replace(repr(secret)[1:-1], "***")
    place = culprit(traceback.extract_tb(error.__traceback__))
    return type(error).__name__ + f": {text}" * bool(text) + f" ({place})" * bool(place)


def culprit(frames: Sequence[traceback.FrameSummary]) -> str:
    """The innermost place in the user's own files or, failing that, in a library."""
    foreign = [f for f in frames if not f.filename.startswith((PACKAGE_FOLDER, "<frozen"))]
    theirs = [frame for frame in foreign if not frame.filename.startswith(LIBRARY_FOLDERS)]
    return (
        f"{last[0].filename}, line {last[0].lineno}" if (last := (theirs or foreign)[-1:]) else ""
    )


def say(text: str) -> None:
    """Print to standard error. A terminal that has been closed must not end the run."""
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def shell_line(words: list[str]) -> str:
    """A command, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
