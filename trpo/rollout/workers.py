"""Collection on several cores. The main process is the first worker.

Each worker is sent the current weights and returns a whole segment, so collection is on-policy and
costs two messages per update. Messages go through pipes, which need no shared memory. While the
main process steps the policy, one idle worker fits the critic.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from multiprocessing.connection import wait

import torch
from torch import Tensor

from trpo.compute.processes import CLOSING_SECONDS, Child
from trpo.models.critic import Critic, Lesson
from trpo.models.networks import share_storage
from trpo.models.policy import Policy
from trpo.rollout.collector import Collector, Source
from trpo.rollout.episodes import Episodes
from trpo.rollout.segment import Segment


def share_out(environments: range, count: int) -> list[range]:
    """`count` runs of environments, as even as can be. The first is never the longer."""
    cuts = [len(environments) * index // count for index in range(count + 1)]
    return [environments[start:stop] for start, stop in pairwise(cuts)]


class Workers:
    def __init__(
        self,
        policy: Policy,
        source: Source,
        shares: list[range],
        episodes: Episodes,
        update: int,
        critic: Critic | None,
    ) -> None:
        self.weights = list(policy.state_dict().values())
        self.children: list[Child] = []
        self.local: Collector | None = None
        makers = [partial(Collector, policy, source, share, episodes, update) for share in shares]
        try:
            for number, make in enumerate(makers[1:], 1):
                child = Child(f"worker {number}", partial(_Worker, make, critic))
                self.children.append(child)
                child.send(_Worker.report)
            self.local = makers[0]()
            replies = [(self.local.lost, False), *(child.receive() for child in self.children)]
        except BaseException:
            self.close()
            raise
        self.can_fit: bool = replies[-1][1]
        self.lost = [flag for lost, _ in replies for flag in lost]
        """For each environment, whether its episode in progress had to begin again."""

    def collect(self, update: int, steps: int) -> Segment:
        assert self.local
        for child in self.children:
            child.send(_Worker.collect, self.weights, update, steps)
        arrived: dict[Child, Segment] = {}

        def gather(timeout: float | None) -> None:
            """Take what has arrived, from whichever worker, so that a failure shows at once."""
            waiting = {child.connection: child for child in self.children if child not in arrived}
            for connection in wait(waiting, timeout):
                arrived[waiting[connection]] = waiting[connection].receive()

        own = self.local.collect(update, steps, partial(gather, 0) if self.children else None)
        while len(arrived) < len(self.children):
            gather(None)
        return Segment.join([own, *(arrived[child] for child in self.children)])

    def start_fit(self, critic: Critic, lesson: Lesson) -> Callable[[], Tensor]:
        """Have a worker do `critic.fit(lesson)`. Calling what this returns waits for it."""
        child = self.children[-1]
        child.send(_Worker.fit, critic.fitted_tensors(), lesson)

        def finish() -> Tensor:
            fitted, loss = child.receive()
            _copy(fitted, critic.fitted_tensors())
            return loss

        return finish

    def close(self) -> None:
        for child in self.children:
            child.ask_to_close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for child in self.children:
            child.close(max(0, deadline - time.monotonic()))
        if self.local:
            self.local.pool.close()


class _Worker:
    """What a child process holds: a collector, and a copy of the critic."""

    def __init__(self, make: Callable[[], Collector], critic: Critic | None) -> None:
        self.collector, self.critic = make(), critic
        self.weights = list(self.collector.policy.state_dict().values())
        if critic:
            # A copy sent to a spawned process has lost the link between the two.
            critic.flat = share_storage(critic.weights)

    def report(self) -> tuple[list[bool], bool]:
        """Which episodes were lost, and whether this worker can fit the critic."""
        try:
            torch.ones((), requires_grad=True).backward()
        except RuntimeError:
            # torch forbids it in a fork of a process that has used autograd with a GPU present.
            return self.collector.lost, False
        return self.collector.lost, self.critic is not None

    def collect(self, weights: list[Tensor], update: int, steps: int) -> Segment:
        _copy(weights, self.weights)
        return self.collector.collect(update, steps)

    def fit(self, state: list[Tensor], lesson: Lesson) -> tuple[list[Tensor], Tensor]:
        assert self.critic
        _copy(state, self.critic.fitted_tensors())
        return self.critic.fitted_tensors(), self.critic.fit(lesson)

    def close(self) -> None:
        self.collector.pool.close()


def _copy(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
