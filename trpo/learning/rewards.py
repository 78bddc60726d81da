"""Telling a wild reward from a large one."""

import math
from dataclasses import dataclass, field

import numpy as np

from trpo.environments.spaces import Array

# A size is usual if more than this share of a batch's non-zero rewards reach it, or of the rewards
# that ended the latest episodes, which is where a rare prize is paid.
USUAL_SHARE, LATEST_EPISODES = 0.05, 100
WILD_RATIO = 1e4
# A wild reward is still worth a whole horizon of usual ones, in case it is real.
LIMIT_RATIO = 100


@dataclass(frozen=True)
class RewardScale:
    usual: float = 0.0
    """The largest size that has ever been usual."""
    endings: list[float] = field(default_factory=list)

    def after(self, rewards: Array, ended: Array) -> "RewardScale":
        sizes = np.abs(rewards)
        endings = (self.endings + sizes[ended][-LATEST_EPISODES:].tolist())[-LATEST_EPISODES:]
        usual = max(self.usual, _usual(sizes[sizes > 0]), _usual(np.array(endings)))
        return RewardScale(usual, endings)

    def limit(self, rewards: Array) -> float:
        """What to clip `rewards` at for learning. It is infinite unless some of them are wild."""
        sizes = np.abs(rewards)
        if not self.usual or not (is_wild := sizes > WILD_RATIO * self.usual).any():
            return math.inf
        return float(sizes.max(where=~is_wild, initial=LIMIT_RATIO * self.usual))


def _usual(sizes: Array) -> float:
    place = len(sizes) - 1 - math.ceil(USUAL_SHARE * len(sizes))
    return float(np.partition(sizes, place)[place]) if place >= 0 else 0.0
