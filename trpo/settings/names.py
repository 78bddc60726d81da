"""Code that settings refer to by name: environments' modules, wrappers and networks."""

import difflib
import pkgutil
from collections.abc import Iterable
from typing import Any

from trpo.errors import FAILURES, UsageError, describe_error

# Marks a setting whose value was a Python object, which can be named but never imported.
PYTHON_OBJECT = "<python> "


def name_of(code: Any) -> str:
    """How an object handed to `trpo.fit` appears in the settings."""
    code = getattr(code, "func", code)
    return PYTHON_OBJECT + getattr(code, "__name__", type(code).__name__)


def import_named(name: str, setting: str) -> Any:
    """The object at `package.module:name` or `package.module.name`, or the module itself."""
    try:
        return pkgutil.resolve_name(name)
    except FAILURES as error:
        is_missing = isinstance(error, ImportError | ValueError | AttributeError)
        hint = "; it must be installed, or in the current folder" * is_missing
        raise UsageError(
            f"{setting}: can't import {name}: {describe_error(error)}{hint}"
        ) from error


def suggest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` most resembles, if any."""
    by_lowercase = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.7)
    return by_lowercase[matches[0]] if matches else None
