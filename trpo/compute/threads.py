"""Runs the independent parts of an update side by side. torch releases the interpreter's lock."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import torch

RESULTS_HELD_PER_THREAD = 8
_helper = threading.local()


def is_abandoned() -> bool:
    """Whether this is a helper whose result nobody waits for. Long tasks then give up."""
    return hasattr(_helper, "closing") and _helper.closing.is_set()


class Threads:
    """`count` threads, the caller's among them: it takes back any task that has not been begun."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.closing = threading.Event()
        self._helpers = ThreadPoolExecutor(count - 1, "trpo-", self._prepare) if count > 1 else None

    def _prepare(self) -> None:
        torch.set_num_threads(1)
        _helper.closing = self.closing

    def start[Result](self, task: Callable[[], Result]) -> Callable[[], Result]:
        """Offer `task` to a helper. Calling what this returns gives its result."""
        future = self._offer(task)
        return lambda: task() if future.cancel() else future.result()

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """The results in order, so that their sum is the same for any number of threads."""
        window = RESULTS_HELD_PER_THREAD * self.count
        for start in range(0, len(items), window):
            first, *others = (partial(function, item) for item in items[start : start + window])
            offers = [(task, self._offer(task)) for task in others]
            yield first()
            own = {future: task() for task, future in offers if future.cancel()}
            yield from (own[future] if future in own else future.result() for _, future in offers)

    def _offer[Result](self, task: Callable[[], Result]) -> Future[Result]:
        return self._helpers.submit(task) if self._helpers else Future()

    def close(self) -> None:
        self.closing.set()
        if self._helpers:
            self._helpers.shutdown(cancel_futures=True)
