"""The process-wide state that a run borrows from its caller, and gives back."""

import os
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Make torch repeatable and twice differentiable in full float32, one thread per operation.

    Parallel work is shared out in fixed chunks instead (see `Threads`), so results do not depend on
    the number of threads, and idle threads never spin against another run's. Afterwards torch's
    flags, the global generators and the working folder are as they were. All of these belong to the
    whole process, so runs in other threads wait their turn.
    """
    # Freeing a large block teaches glibc to keep such blocks, not to fault them in on every use.
    np.empty(31 << 20, np.uint8)
    backends: Any = torch.backends
    with _ONE_AT_A_TIME, ExitStack() as stack:

        def borrow(get: Callable[[], Any], put: Callable[[Any], Any], *value: Any) -> None:
            stack.callback(put, get())
            if value:
                put(*value)

        def borrow_flag(owner: Any, name: str, value: Any) -> None:
            borrow(lambda: getattr(owner, name), lambda new: setattr(owner, name, new), value)

        borrow(os.getcwd, os.chdir)
        borrow(random.getstate, random.setstate)
        borrow(np.random.get_state, np.random.set_state)
        borrow(torch.get_rng_state, torch.set_rng_state)
        borrow(torch.get_num_threads, torch.set_num_threads, 1)
        borrow(torch.get_default_dtype, torch.set_default_dtype, torch.float32)
        cudnn, onednn = backends.cudnn, backends.mkldnn
        for operation in (backends.cuda.matmul, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv):
            borrow_flag(operation, "fp32_precision", "ieee")
        borrow_flag(cudnn, "deterministic", True)
        borrow_flag(cudnn, "benchmark", False)
        with sdpa_kernel(SDPBackend.MATH), torch.inference_mode(False), torch.enable_grad():
            yield
