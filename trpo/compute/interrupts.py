"""Ctrl-C, SIGTERM and a closed terminal as one exception, raised once."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from trpo.compute import watchdog

_to_watchdog: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def requeue_signal() -> int | None:
    """What asks a job of submitit's to requeue itself. It sits out the SIGTERM that comes first."""
    submitit = sys.modules.get("submitit") if os.getenv("SUBMITIT_EXECUTOR") else None
    return signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"] if submitit else None


def stop_signals() -> list[int]:
    # `nohup` ignores SIGHUP, and then so does the run.
    hangs_up = os.name == "posix" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    return [
        signal.SIGINT,
        requeue_signal() or signal.SIGTERM,
        *([signal.SIGHUP] if hangs_up else []),
    ]


class Interrupts:
    def __init__(self, numbers: list[int]) -> None:
        self.numbers = numbers
        self.received: int | None = None
        self.is_held = False
        """Set this while saving: a signal is then noted but raises nothing."""

    def install(self) -> None:
        for number in self.numbers:
            signal.signal(number, self._handle)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Raise for a signal only afterwards, and also for one whose exception was swallowed."""
        was_held, self.is_held = self.is_held, True
        try:
            yield
        finally:
            self.is_held = was_held
        if self.received and sys.exception() is None:
            self.is_held = True
            raise Interrupted(self.received)

    def _handle(self, number: int, _: Any) -> None:
        self.received = self.received or number
        if not self.is_held:
            self.is_held = True
            raise Interrupted(number)


@contextmanager
def interruptible() -> Iterator[Interrupts]:
    """Handle the stop signals, where Python allows it, and put every handler back afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield Interrupts([])
        return
    interrupts = Interrupts(stop_signals())
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        with ExitStack() as stack:
            interrupts.install()
            if os.name == "posix" and not _to_watchdog:
                stack.enter_context(_watched(interrupts.numbers))
            yield interrupts
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) is not handler:
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if interrupts.received and interrupts.received == requeue_signal():
            signal.raise_signal(interrupts.received)


@contextmanager
def _watched(numbers: list[int]) -> Iterator[None]:
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    command = [
        sys.executable,
        "-IS",
        watchdog.__file__,
        *map(str, map(int, [os.getpid(), *numbers])),
    ]
    subprocess.run(command, stdin=reading, stdout=subprocess.DEVNULL, start_new_session=True)
    os.close(reading)
    previous = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    _to_watchdog.append(writing)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        while _to_watchdog:
            os.close(_to_watchdog.pop())


def send_heartbeat() -> None:
    with suppress(OSError, IndexError):
        os.write(_to_watchdog[0], watchdog.HEARTBEAT)


def leave_signals_to_parent() -> None:
    """Unlike an ignored signal, one with an idle handler is not passed on to subprocesses."""
    for number in {*stop_signals(), signal.SIGTERM}:
        signal.signal(number, _idle)


def _idle(*_: Any) -> None:
    pass


def _after_fork() -> None:
    """An environment's own subprocess gets the ordinary response to each signal."""
    if _to_watchdog:
        signal.set_wakeup_fd(-1)
        os.close(_to_watchdog.pop())
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        if getattr(handler, "__func__", handler) in (_idle, Interrupts._handle):
            signal.signal(number, signal.SIG_DFL)


if os.name == "posix":
    os.register_at_fork(after_in_child=_after_fork)
