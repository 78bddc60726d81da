"""The threads, processes and memory that an update may use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from trpo.compute.ranks import Ranks
from trpo.compute.threads import Threads


@dataclass(frozen=True)
class Resources:
    threads: Threads
    ranks: Ranks
    chunk_rows: int
    """The most rows that go through a network at once."""
    kept_rows: int
    """The most rows whose graphs are kept between Hessian-vector products."""
    background: Callable[[Callable[[], Any]], Callable[[], Any]]
    """Starts a task in another thread or process. Calling what it returns gives the result."""


class Bundle:
    """Several tasks as one, since the background takes only one at a time."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self.tasks = resources, list[Callable[[], Any]]()

    def holding(self) -> Resources:
        """Tasks that are given to these resources wait."""
        return replace(self.resources, background=self._hold)

    def starting(self) -> Resources:
        """A task that is given to these takes the waiting ones along."""
        return replace(self.resources, background=self._start)

    def _hold(self, task: Callable[[], Any]) -> Callable[[], Any]:
        place = len(self.tasks)
        self.tasks.append(task)
        return lambda: self.results()[place]

    def _start(self, task: Callable[[], Any]) -> Callable[[], Any]:
        result = self._hold(task)
        self.results = cache(self.resources.background(partial(_run_all, self.tasks)))
        return result


def _run_all(tasks: list[Callable[[], Any]]) -> list[Any]:
    return [task() for task in tasks]
