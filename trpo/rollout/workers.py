"""Collection on several cores. The main process is the first worker.

Each worker is sent the current weights and returns a whole segment, so collection is on-policy and
costs two messages per update. Messages go through pipes, which need no shared memory.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from multiprocessing.connection import wait
from operator import attrgetter
from typing import Any

from torch import Tensor

from trpo.compute.processes import CLOSING_SECONDS, Child
from trpo.environments.commands import Command
from trpo.models.policy import Policy
from trpo.models.stored import copy_into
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
        resident: Sequence[Any] = (),
    ) -> None:
        """`resident` is for other tasks that idle children are given; see `Child`."""
        self.children: list[Child] = []
        self.local: Collector | None = None
        makers = [partial(Collector, policy, source, share, episodes, update) for share in shares]
        try:
            for number, make in enumerate(makers[1:], 1):
                self.children.append(Child(f"worker {number}", make, resident))
                self.children[-1].send(attrgetter("lost"))
            self.local = makers[0]()
            replies = [self.local.lost, *(child.receive() for child in self.children)]
        except BaseException:
            self.close()
            raise
        self.lost = [flag for lost in replies for flag in lost]
        """For each environment, whether its episode in progress had to begin again."""

    def collect(
        self, update: int, steps: int, stickiness: float, on_step: Callable[[int], None]
    ) -> Segment:
        """`on_step` is told now and then how many steps each environment has taken."""
        assert self.local
        for child in self.children:
            child.send(_collect, self.local.weights, update, steps, stickiness)
        arrived: dict[Child, Segment] = {}

        def gather(timeout: float | None) -> None:
            """Take what has arrived, from whichever worker, so that a failure shows at once."""
            waiting = {child.connection: child for child in self.children if child not in arrived}
            for connection in wait(waiting, timeout) if waiting else ():
                arrived[waiting[connection]] = waiting[connection].receive()

        def watch(step: int) -> None:
            gather(0)
            on_step(step)

        own = self.local.collect(update, steps, stickiness, watch)
        while len(arrived) < len(self.children):
            gather(None)
        return Segment.join([own, *(arrived[child] for child in self.children)])

    def obey(self, command: Command) -> list[tuple[list[Any], str | None]]:
        assert self.local
        for child in self.children:
            child.send(Collector.obey, command)
        return [self.local.obey(command), *(child.receive() for child in self.children)]

    def close(self) -> None:
        for child in self.children:
            child.ask_to_close()
        deadline = time.monotonic() + CLOSING_SECONDS
        for child in self.children:
            child.close(max(0, deadline - time.monotonic()))
        if self.local:
            self.local.close()


def _collect(collector: Collector, weights: list[Tensor], *arguments: Any) -> Segment:
    copy_into(collector.weights, weights)
    return collector.collect(*arguments)
