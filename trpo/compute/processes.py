"""A process that holds one object and runs its methods on request."""

import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from types import ModuleType
from typing import Any

import cloudpickle
import torch
from tqdm import TMonitor

from trpo.compute.interrupts import leave_signals_to_parent
from trpo.compute.stalls import StallMonitor
from trpo.errors import FAILURES, RunError, UsageError, describe_error

CLOSING_SECONDS = 2.0
_resident: list[Any] = []


def can_fork() -> bool:
    """Forking is instant, but leaves the child without the threads that its code may wait for."""
    others = set(threading.enumerate()) - {threading.current_thread(), threading.main_thread()}
    is_ours = [one.name.startswith("trpo-") or isinstance(one, TMonitor) for one in others]
    return sys.platform == "linux" and all(is_ours)


def can_send(value: Any) -> bool:
    """Whether a child can be given `value`."""
    try:
        return can_fork() or bool(cloudpickle.dumps(value))
    except Exception:
        return False


class Child:
    """It ends with its parent, and whatever goes wrong in it is raised by `receive`.

    The child has copies of the `resident` objects, which stand in for them in every request.
    """

    def __init__(self, name: str, make: Callable[[], Any], resident: Sequence[Any] = ()) -> None:
        forks, values = can_fork(), [make, *resident]
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        self.name, self.is_busy = name, False
        self.places = {id(value): place for place, value in enumerate(resident)}
        self.connection, far_end = context.Pipe()
        payload = values if forks else cloudpickle.dumps(values)
        self.process = context.Process(target=_serve, args=(far_end, payload))
        # A spawned child would run the user's script again. What it needs of that is in `payload`.
        script = sys.modules["__main__"]
        sys.modules["__main__"] = script if forks else ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = script
        far_end.close()

    def send(self, method: Callable[..., Any], *arguments: Any) -> None:
        self.is_busy = True
        # If the child has failed, `receive` finds out why.
        with suppress(OSError):
            _send(self.connection, (method, arguments), self.places)

    def start(self, task: Callable[[], Any]) -> Callable[[], Any]:
        """Have the child run `task`. Calling what this returns gives its result."""
        self.send(_call, task)
        return self.receive

    def receive(self) -> Any:
        try:
            reply = self.connection.recv()
        except (EOFError, OSError):
            self.process.join(CLOSING_SECONDS)
            code = self.process.exitcode or 0
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"
            raise RunError(f"{self.name} {how}") from None
        self.is_busy = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def ask_to_close(self) -> None:
        if self.is_busy:
            self.process.kill()
        else:
            with suppress(OSError):
                _send(self.connection, None)

    def close(self, seconds: float) -> None:
        self.process.join(seconds)
        self.process.kill()
        self.process.join()
        self.connection.close()


class _Pickler(pickle.Pickler):
    """Sends tensors by value. torch would put them in shared memory, which containers lack."""

    places: dict[int, int]

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.places:
            return _resident_copy, (self.places[id(value)],)
        return (_tensor, (value.numpy(),)) if type(value) is torch.Tensor else NotImplemented


def _tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(array)


def _resident_copy(place: int) -> Any:
    return _resident[place]


def _call(_: Any, task: Callable[[], Any]) -> Any:
    return task()


def _send(connection: Any, message: Any, places: dict[int, int] | None = None) -> None:
    pickler = _Pickler(content := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.places = places or {}
    pickler.dump(message)
    connection.send_bytes(content.getbuffer())


def _serve(connection: Any, payload: Any) -> None:
    # The main process decides when to stop, after it has saved the run.
    leave_signals_to_parent()
    threading.Thread(target=_exit_with_parent, name="trpo-parent", daemon=True).start()
    StallMonitor()
    torch.set_num_threads(1)
    try:
        make, *_resident[:] = cloudpickle.loads(payload) if isinstance(payload, bytes) else payload
        with closing(make()) as held:
            while request := connection.recv():
                method, arguments = request
                _send(connection, method(held, *arguments))
    except FAILURES as error:
        is_explained = isinstance(error, RunError | UsageError)
        with suppress(OSError):
            _send(connection, error if is_explained else RunError(describe_error(error)))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def can_differentiate() -> bool:
    """torch forbids it in a fork of a process that has used autograd with a GPU present."""
    try:
        torch.ones((), requires_grad=True).backward()
    except RuntimeError:
        return False
    return True


def child_can_differentiate() -> bool:
    if not can_fork():
        return True
    child = Child("a trial process", io.BytesIO)
    try:
        return child.start(can_differentiate)()
    finally:
        child.close(0)
