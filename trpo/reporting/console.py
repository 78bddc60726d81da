"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from trpo.errors import say

SECONDS_BETWEEN_LINES = 5.0


class Console:
    def __init__(self, total_steps: int, steps: int) -> None:
        self.total_steps, self.first_step = total_steps, steps
        self.started, self.next_line = time.monotonic(), 0.0
        self.said: set[str] = set()
        self.bar: tqdm[Any] | None = None
        self.shown, self.wants_bar = steps, sys.stderr.isatty()

    def show(self, steps: int, means: dict[str, float], is_under_way: bool = False) -> None:
        """`is_under_way` marks steps of a batch that is still being collected."""
        if not is_under_way:
            if steps == self.shown:
                return
            self.shown = steps
        now = time.monotonic()
        if self.wants_bar and self.bar is None:
            form = "{percentage:3.0f}%|{bar}| {desc}"
            self.bar = tqdm(total=self.total_steps, bar_format=form, dynamic_ncols=True)
        if self.bar is None and now < self.next_line and (is_under_way or steps < self.total_steps):
            return
        speed = (steps - self.first_step) / (now - self.started)
        left = tqdm.format_interval(max(0, self.total_steps - steps) / max(speed, 1e-9))
        scores = "  ".join(f"{name} {mean:,.5g}" for name, mean in means.items()) or "return -"
        text = f"step {steps:,}/{self.total_steps:,}  {scores}  {speed:,.0f} steps/s"
        text += f"  {left} left"
        if self.bar is None:
            self.say(text)
            self.next_line = now + SECONDS_BETWEEN_LINES
        else:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(min(steps, self.total_steps) - self.bar.n)

    def say(self, text: str) -> None:
        if self.bar is None:
            say(text)
        else:
            with suppress(OSError):
                self.bar.write(text, file=sys.stderr)

    def say_once(self, text: str) -> None:
        if text not in self.said:
            self.said.add(text)
            self.say(text)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
            self.bar = None
