"""Ctrl-C and SIGTERM as one exception, raised once."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Interrupts:
    def __init__(self) -> None:
        self.received: int | None = None
        self.is_held = False
        """Set this while saving: a signal is then noted but raises nothing."""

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
    """Handle both signals, where Python allows it, and put the old handlers back afterwards."""
    interrupts = Interrupts()
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, interrupts._handle) for number in numbers}
    try:
        yield interrupts
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
