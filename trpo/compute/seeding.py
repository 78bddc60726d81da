"""Random streams named by what they are for.

Every stream is a function of the run's seed and a position, such as ("noise", update, environment).
The update count is therefore the whole random state of a run, and no stream depends on which
process draws from it.
"""

import hashlib
import random

import numpy as np
import torch


def derive_seed(*position: int | str) -> int:
    """A 31-bit seed, the widest that every simulator accepts."""
    name = "/".join(map(str, position)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=4).digest()) >> 1


def stream(*position: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*position))


def seed_global_generators(*position: int | str) -> None:
    """Seed the generators that weight initialisers and some environments draw from."""
    seed = derive_seed(*position)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
