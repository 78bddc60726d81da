"""Collection on several cores. The main process is the first worker.

Each worker is sent the current weights and returns a whole segment, so collection is on-policy and
costs two messages per update. Messages go through pipes, which need no shared memory.
"""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np
import torch

from trpo.errors import RunError, UsageError, describe_error
from trpo.policy import Policy
from trpo.rollout.collector import Collector, Source
from trpo.rollout.episodes import Episodes
from trpo.rollout.segment import Segment
from trpo.spaces import Array

# Forking is instant and keeps whatever the user's program registered, but is safe only on Linux.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
CLOSING_SECONDS = 2.0


def share_out(environments: range, count: int) -> list[range]:
    """`count` runs of environments, as even as can be. The first is never the longer."""
    cuts = [len(environments) * index // count for index in range(count + 1)]
    return [environments[start:stop] for start, stop in pairwise(cuts)]


class Workers:
    def __init__(
        self, policy: Policy, source: Source, shares: list[range], episodes: Episodes, update: int
    ) -> None:
        self.weights = list(policy.state_dict().values())
        self.children: list[_Child] = []
        self.local: Collector | None = None
        makers = [partial(Collector, policy, source, share, episodes, update) for share in shares]
        try:
            for number, make in enumerate(makers[1:], 1):
                self.children.append(_Child(number, make))
            self.local = makers[0]()
            replies = [self.local.lost, *(child.receive() for child in self.children)]
        except BaseException:
            self.close()
            raise
        self.lost = [flag for reply in replies for flag in reply]
        """For each environment, whether its episode in progress had to begin again."""

    def collect(self, update: int, steps: int) -> Segment:
        assert self.local
        if self.children:
            weights = [tensor.numpy() for tensor in self.weights]
            for child in self.children:
                child.send((weights, update, steps))
        arrived: dict[_Child, Segment] = {}

        def gather(timeout: float | None) -> None:
            """Take what has arrived, from whichever worker, so that a failure shows at once."""
            waiting = {child.connection: child for child in self.children if child not in arrived}
            for connection in multiprocessing.connection.wait(waiting, timeout):
                arrived[waiting[connection]] = waiting[connection].receive()

        own = self.local.collect(update, steps, partial(gather, 0) if self.children else None)
        while len(arrived) < len(self.children):
            gather(None)
        return Segment.join([own, *(arrived[child] for child in self.children)])

    def close(self) -> None:
        for child in self.children:
            if not child.is_busy:
                with suppress(OSError):
                    child.connection.send(None)
        deadline = time.monotonic() + CLOSING_SECONDS
        for child in self.children:
            child.process.join(0 if child.is_busy else max(0, deadline - time.monotonic()))
            child.process.kill()
            child.process.join()
            child.connection.close()
        if self.local:
            self.local.pool.close()


class _Child:
    def __init__(self, number: int, make: Callable[[], Collector]) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.number = number
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, _Portable(make)))
        self.process.start()
        self.is_busy = True
        far_end.close()

    def send(self, request: tuple[list[Array], int, int]) -> None:
        self.is_busy = True
        try:
            self.connection.send(request)
        except OSError:
            raise self._died() from None

    def receive(self) -> Any:
        try:
            reply = self.connection.recv()
        except (EOFError, OSError):
            raise self._died() from None
        self.is_busy = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _died(self) -> RunError:
        self.process.join(CLOSING_SECONDS)
        code = self.process.exitcode or 0
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"
        return RunError(f"worker {self.number} {cause}")


class _Portable:
    """A function that reaches a spawned process even if it holds lambdas."""

    def __init__(self, function: Callable[[], Collector]) -> None:
        self.function = function

    def __call__(self) -> Collector:
        return self.function()

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (cloudpickle.dumps(self.function),)


def _serve(connection: Any, make: Callable[[], Collector]) -> None:
    # The main process decides when to stop, after it has saved the run.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    try:
        collector = make()
        with closing(collector.pool):
            own = [tensor.numpy() for tensor in collector.policy.state_dict().values()]
            connection.send(collector.lost)
            while request := connection.recv():
                weights, update, steps = request
                for target, values in zip(own, weights, strict=True):
                    np.copyto(target, values)
                connection.send(collector.collect(update, steps))
    except Exception as error:
        is_explained = isinstance(error, RunError | UsageError)
        with suppress(OSError):
            connection.send(error if is_explained else RunError(describe_error(error)))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
