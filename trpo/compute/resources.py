"""The threads, processes and memory that an update may use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from trpo.compute.ranks import Ranks
from trpo.compute.threads import Threads
from trpo.models.critic import Critic, Lesson
from trpo.rollout.workers import Workers


@dataclass(frozen=True)
class Resources:
    threads: Threads
    ranks: Ranks
    chunk_rows: int
    """The most rows that go through a network at once."""
    kept_rows: int
    """The most rows whose graphs are kept between Hessian-vector products."""
    workers: Workers

    def start_fit(self, critic: Critic, lesson: Lesson) -> Callable[[], Tensor]:
        """Begin `critic.fit(lesson)` elsewhere. Calling what this returns gives its loss."""
        if self.workers.can_fit:
            return self.workers.start_fit(critic, lesson)
        return self.threads.start(partial(critic.fit, lesson, self.threads.closing.is_set))
