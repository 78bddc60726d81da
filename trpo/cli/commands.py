"""What the commands share: start-up, errors and exit statuses."""

import functools
import gc
import importlib
import os
import shlex
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from trpo.compute.interrupts import interruptible
from trpo.errors import RunError, Untrusted, UsageError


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
