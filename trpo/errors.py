"""The failures that users are told about in one line."""

import importlib
import os
import traceback
from types import ModuleType

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep


class UsageError(ValueError):
    """The user's settings or files are wrong. Commands exit with status 2."""


class Untrusted(UsageError):
    """A stored run names code to import. Commands add their own line with `trust_code=true`."""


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
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames[-1:] if not frame.filename.startswith(PACKAGE_FOLDER)]
    place = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{place}"
