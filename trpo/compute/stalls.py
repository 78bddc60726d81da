"""Notices when a call into the user's code does not return, and says where it is."""

import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType

import torch

from trpo.compute.interrupts import send_heartbeat
from trpo.errors import LIBRARY_FOLDERS, PACKAGE_FOLDER, culprit, say

TICK_SECONDS = 1.0
TICKS_BEFORE_SAVING, TICKS_BEFORE_REPORTING = 3, 15
# Waiting for a worker or a rank is no stall: whichever is stuck reports it.
WAITING = (
    os.path.dirname(torch.__file__),
    *(f"{LIBRARY_FOLDERS[0]}{os.sep}{name}" for name in ("multiprocessing", "concurrent")),
)


class StallMonitor:
    """Watches the thread that makes it."""

    def __init__(self) -> None:
        self.watched, self.closed = threading.get_ident(), threading.Event()
        self.on_wait: Callable[[], None] | None = None
        """Called, from another thread, early in any long call."""
        self.thread = threading.Thread(target=self._watch, name="trpo-stalls", daemon=True)
        self.thread.start()

    def _watch(self) -> None:
        call, ticks = None, 0
        while not self.closed.wait(TICK_SECONDS):
            send_heartbeat()
            innermost = sys._current_frames().get(self.watched)
            previous, call = call, _call_from_package(innermost)
            ticks = ticks + 1 if call is previous and call is not None else 0
            if ticks == TICKS_BEFORE_SAVING and self.on_wait:
                self.on_wait()
            is_due = (
                ticks % TICKS_BEFORE_REPORTING == 0
                and (ticks // TICKS_BEFORE_REPORTING).bit_count() == 1
            )
            if is_due and call and not call.f_code.co_filename.startswith(WAITING):
                frames = traceback.extract_stack(innermost)
                place = culprit(frames[len(traceback.extract_stack(call)) - 1 :])
                name, seconds = call.f_code.co_name, ticks * TICK_SECONDS
                say(f"Stalled? `{name}` has not returned for {seconds:.0f} s, and is at {place}")

    def close(self) -> None:
        self.closed.set()
        self.thread.join()


def _call_from_package(frame: FrameType | None) -> FrameType | None:
    """The frame that this package's innermost one has called."""
    called = None
    while frame and not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        called, frame = frame, frame.f_back
    return called
