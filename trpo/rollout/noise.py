"""The random numbers from which a segment's actions are sampled."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from trpo.models.policy import Policy

# The most random numbers that are drawn ahead.
MOST_NOISE = 2**22


def segment_noise(
    policy: Policy,
    streams: Sequence[np.random.Generator],
    members: int,
    stickiness: float,
    device: torch.device,
) -> Iterator[tuple[Tensor, ...]]:
    """For each step, each head's noise for `members` environments, which share `streams` evenly.

    With probability `stickiness`, an environment keeps the noise of its last step.
    """
    settings, heads, each = policy.settings, policy.heads, members // len(streams)
    # Blocks follow from the run's environments, so that workers do not change the draws.
    each_step = settings.num_envs * sum(math.prod(head.noise_shape) for head in heads)
    block = max(1, MOST_NOISE // each_step)
    for remaining in range(settings.segment_length, 0, -block):
        steps = min(remaining, block)
        drawn = [
            np.stack([head.noise(one, steps * each) for one in streams], 1).reshape(
                steps, members, *head.noise_shape
            )
            for head in heads
        ]
        if stickiness:
            is_fresh = np.hstack([one.random((steps, each)) for one in streams]) >= stickiness
            latest_fresh = np.maximum.accumulate(is_fresh * np.arange(steps)[:, None])
            drawn = [noise[latest_fresh, np.arange(members)] for noise in drawn]
        yield from zip(*(torch.from_numpy(one).to(device).unbind() for one in drawn), strict=True)
