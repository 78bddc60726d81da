"""The threads, processes and memory that an update may use."""

from collections.abc import Callable
from dataclasses import dataclass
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
