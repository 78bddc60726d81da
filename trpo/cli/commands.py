"""What the commands share: start-up, errors and exit statuses."""

import functools
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from trpo.compute.interrupts import interruptible
from trpo.errors import RunError, Untrusted, UsageError, describe_error, say, shell_line


def run_command(
    name: str, command: Callable[[list[str]], object], usage: Callable[[], str]
) -> NoReturn:
    """Exit with 0 when done, 2 for the user's mistake, 1 for a failure, 128 + a signal's number."""
    # The user's modules may parse the command line when they are imported.
    arguments, sys.argv[1:] = sys.argv[1:], []
    # Math libraries would each start a thread per core. `borrowed_process` says why one is enough.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Importing torch makes a million lasting objects, which the collector would sweep many times.
    gc.set_threshold(100_000)
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    status = 0
    try:
        if {"-h", "--help"} & set(arguments):
            print(usage())
        else:
            with interruptible():
                command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt as interruption:
        status = 128 + getattr(interruption, "number", signal.SIGINT)
    except (UsageError, RunError, OSError, MemoryError) as error:
        if show_traceback:
            raise
        say(
            f"error: {error if isinstance(error, UsageError | RunError) else describe_error(error)}"
        )
        if isinstance(error, Untrusted):
            again = ["python", "-m", f"trpo.{name}", *arguments, "trust_code=true"]
            say(f"  {shell_line(again)}")
        status = 2 if isinstance(error, UsageError) else 1
    sys.exit(status)


@functools.cache
def import_torch() -> None:
    """Import torch and exempt it from garbage collection, which saves a fifth of a second."""
    importlib.import_module("torch")
    gc.freeze()
