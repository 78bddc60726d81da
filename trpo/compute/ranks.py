"""The processes that `torchrun` started, as one group. A process on its own is a group of one."""

import ipaddress
import itertools
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import psutil
import torch
from torch import Tensor, distributed

from trpo.curvature import flatten
from trpo.errors import RunError, UsageError

# Ranks wait while the first evaluates, however long that takes. The heartbeat finds dead ones.
PATIENCE = timedelta(days=1)
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 30.0
_GROUP_NUMBERS = itertools.count()


class Ranks:
    def __init__(self) -> None:
        self.count = int(os.environ.get("WORLD_SIZE", 1))
        is_group = self.count > 1
        self.rank = int(os.environ["RANK"]) if is_group else 0
        self.local_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if is_group else 1
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0)) if is_group else 0
        self.is_first = self.rank == 0
        self._device_group: Any = None
        self._heartbeat: _Heartbeat | None = None
        self._owns_group = is_group and not distributed.is_initialized()
        if self._owns_group:
            store, _, _ = next(distributed.rendezvous("env://"))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            store = distributed.PrefixStore(f"trpo/{attempt}/{next(_GROUP_NUMBERS)}", store)
            with _gloo_interface(store, self.rank, self.count):
                distributed.init_process_group(
                    "gloo", store=store, rank=self.rank, world_size=self.count, timeout=PATIENCE
                )
            self._heartbeat = _Heartbeat(store, self.rank, self.count)

    def use_device(self, device: torch.device) -> None:
        """Reduce over NCCL if every rank has a GPU to itself, which NCCL requires."""
        if self.count > 1:
            card = (
                str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else ""
            )
            cards = self.gather(card)
            if all(cards) and len(set(cards)) == self.count:
                self._device_group = distributed.new_group(backend="nccl", timeout=PATIENCE)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over ranks, in place."""
        if self.count > 1:
            with _reported():
                distributed.all_reduce(tensor, group=self._device_group if tensor.is_cuda else None)
        return tensor

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over ranks, in one collective."""
        if self.count > 1:
            means = self.sum(flatten(tensors)).div_(self.count).split([t.numel() for t in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view_as(tensor))

    def stack(self, tensor: Tensor) -> Tensor:
        """Every rank's `tensor`, along a new first axis."""
        table = tensor.new_zeros(self.count, *tensor.shape)
        table[self.rank] = tensor
        return self.sum(table)

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's `value`, in order."""
        values = [value] * self.count
        if self.count > 1:
            with _reported():
                distributed.all_gather_object(values, value)
        return values

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self.sum(torch.tensor(float(flag))))

    def on_first[Value](self, task: Callable[[], Value]) -> Value:
        """Run `task` on the first rank alone. All get its result, or its refusal."""
        try:
            outcome: list[Any] = [task() if self.is_first else None]
        except UsageError as error:
            outcome = [error]
        if self.count > 1:
            with _reported():
                distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], UsageError):
            raise outcome[0]
        return outcome[0]

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stopped.set()
        if self._owns_group:
            distributed.destroy_process_group()


@contextmanager
def _gloo_interface(store: Any, rank: int, count: int) -> Iterator[None]:
    """Have Gloo listen on the route to the first machine.

    It would go by the host's name, which Debian resolves to a loopback address. The first machine
    may know itself by no other, so the ranks compare the addresses that they reached it at.
    """
    store.set(f"address/{rank}", socket.getaddrinfo(os.environ["MASTER_ADDR"], 1)[0][4][0])
    addresses = [store.get(f"address/{other}").decode() for other in range(count)]
    address = min(addresses, key=lambda text: ipaddress.ip_address(text).is_loopback)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((address, 1))  # This sends nothing.
        own = route.getsockname()[0]
    names = [
        n for n, known in psutil.net_if_addrs().items() if any(a.address == own for a in known)
    ]
    chosen = (
        {}
        if "GLOO_SOCKET_IFNAME" in os.environ
        else dict(zip(["GLOO_SOCKET_IFNAME"], names, strict=False))
    )
    os.environ.update(chosen)
    try:
        yield
    finally:
        for variable in chosen:
            del os.environ[variable]


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RunError(f"lost contact with another rank: {str(error).splitlines()[0]}") from error


class _Heartbeat:
    """Ends this process when the next rank falls silent, as one on a vanished machine does.

    A collective would wait for it for ever. Checkpoints are atomic, so the last one stays whole.
    """

    def __init__(self, store: Any, rank: int, count: int) -> None:
        self.store, self.rank, self.watched = store, rank, (rank + 1) % count
        # Counted in ticks, not by the clock, so that suspending the whole job does no harm.
        self.silent_ticks = 0
        self.stopped = threading.Event()
        # Two threads, because a call to the store can itself hang.
        for loop in (self._beat, self._listen):
            threading.Thread(target=loop, name="trpo-heartbeat", daemon=True).start()

    def _beat(self) -> None:
        beats = 0
        with suppress(RuntimeError):
            while not self.stopped.wait(HEARTBEAT_SECONDS):
                self.store.add(f"beats/{self.rank}", 1)
                if (latest := self.store.add(f"beats/{self.watched}", 0)) != beats:
                    beats, self.silent_ticks = latest, 0

    def _listen(self) -> None:
        while not self.stopped.wait(HEARTBEAT_SECONDS):
            self.silent_ticks += 1
            if self.silent_ticks * HEARTBEAT_SECONDS > SILENCE_SECONDS:
                print(f"error: lost contact with rank {self.watched}", file=sys.stderr, flush=True)
                os._exit(1)
