"""A small process that ends its parent after two stop signals, whatever the parent is stuck in.

Python runs a signal's handler only between instructions, so a deadlock in native code never sees
it. But the signal's number is written to a pipe at once, and this process reads that pipe.
"""

import os
import select
import signal
import sys
import time

# Launchers and shells often deliver one signal twice, so there is still time to save.
GRACE_SECONDS = 5.0
FROZEN_SECONDS = 20.0
HEARTBEAT = b"\0"


def watch(parent: int, stop_signals: list[int]) -> None:
    """Returns when the parent closes the pipe on standard input."""
    count, deadline, silence = 0, None, None
    while deadline is None or (silence := deadline - time.monotonic()) > 0:
        if select.select([0], [], [], silence)[0]:
            if not (numbers := os.read(0, 4096)):
                return
            count += sum(number in stop_signals for number in numbers)
            deadline = deadline or (time.monotonic() + GRACE_SECONDS if count > 1 else None)
            silence = FROZEN_SECONDS if HEARTBEAT in numbers else silence
        elif deadline is None:
            silence = None
            print(
                f"Stalled in native code, or suspended, for {FROZEN_SECONDS:.0f} s", file=sys.stderr
            )
    os.kill(parent, signal.SIGKILL)


# The second fork leaves the parent with no child to wait for.
if __name__ == "__main__" and not os.fork():
    watch(int(sys.argv[1]), [int(number) for number in sys.argv[2:]])
