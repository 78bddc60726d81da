"""What the commands share: start-up, `key=value` arguments, errors and exit statuses."""

import dataclasses
import functools
import gc
import importlib
import os
import shlex
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from trpo.compute.interrupts import interruptible
from trpo.errors import RunError, Untrusted, UsageError

Options = TypeVar("Options")


def run_command(
    name: str, command: Callable[[list[str]], object], usage: Callable[[], str]
) -> NoReturn:
    """Exit with 0 when done, 2 for the user's mistake, 1 for a failure, 128 + a signal's number."""
    arguments = sys.argv[1:]
    if {"-h", "--help"} & set(arguments):
        print(usage())
        sys.exit(0)
    # Math libraries would each start a thread per core. `exact_arithmetic` says why one is enough.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Importing torch makes a million lasting objects, which the collector would sweep many times.
    gc.set_threshold(100_000)
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    status = 0
    try:
        with interruptible():
            command(arguments)
    except KeyboardInterrupt as interruption:
        status = 128 + getattr(interruption, "number", signal.SIGINT)
    except (UsageError, RunError) as error:
        if show_traceback:
            raise
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, Untrusted):
            again = ["python", "-m", f"trpo.{name}", *arguments, "trust_code=true"]
            print(f"  {shlex.join(again)}", file=sys.stderr)
        status = 2 if isinstance(error, UsageError) else 1
    sys.exit(status)


@functools.cache
def import_torch() -> None:
    """Import torch and exempt it from garbage collection, which saves a fifth of a second."""
    importlib.import_module("torch")
    gc.freeze()


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    if not equals or not key or key.startswith("-"):
        raise UsageError(f"can't read {argument!r}; write settings as key=value, with no spaces")
    return key.lstrip("+"), value


def unquoted(text: str) -> str:
    """A path as typed. Quotes that were added for Hydra's sake are dropped."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def read_options(kind: type[Options], arguments: list[str], paths: tuple[str, ...]) -> Options:
    """`key=value` arguments, in Hydra's grammar, as the dataclass `kind`."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    from trpo.settings.layers import nested, validate

    values: dict[str, Any] = {}
    for key, text in map(split_argument, arguments):
        if key in paths:
            values[key] = None if text == "null" else unquoted(text)
            continue
        try:
            override = OverridesParser.create().parse_override(f"{key}={text}")
        except HydraException as error:
            raise UsageError(f"can't read {key}={text}: {str(error).splitlines()[0]}") from None
        if override.is_sweep_override():
            raise UsageError(f"{key} takes one value, not {text}")
        values[key] = override.value()
    fields: Any = kind
    return validate(kind, nested(values), [field.name for field in dataclasses.fields(fields)])
