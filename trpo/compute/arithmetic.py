"""How torch computes during a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Make torch repeatable and twice differentiable in full float32, one thread per operation.

    Parallel work is shared out in fixed chunks instead (see `Threads`), so results do not depend on
    the number of threads, and idle threads never spin against another run's.
    """
    # Freeing a large block teaches glibc to keep such blocks, not to fault them in on every use.
    np.empty(31 << 20, np.uint8)
    threads, precision = torch.get_num_threads(), torch.get_float32_matmul_precision()
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("highest")
    convolutions = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    try:
        with convolutions, sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)
