"""Time trpo, with no settings, and a fast PPO to the same training return. Use a quiet machine.

races:
  Masses-v0        4,096 tensor environments: rsl_rl
  HalfCheetah-v5   SBX
  Hopper-v5        SBX

Both train for the whole budget, each in a process of its own and on every core. The goal is the
peer's final return. The clock starts after the imports, so it includes building and compiling.
"""

import argparse
import math
from typing import NamedTuple

import numpy as np
from peers.measure import run_python

from trpo.compute.machine import usable_cores

SMOOTHING = 5


class Race(NamedTuple):
    peer: str
    steps: int


RACES = {
    "Masses-v0": Race("rsl_rl", 6_000_000),
    "HalfCheetah-v5": Race("sbx", 200_000),
    "Hopper-v5": Race("sbx", 200_000),
}


def curve(trainer: str, race: list[str], threads: int | None = None) -> np.ndarray:
    """Seconds, and the training return over the last few updates in which episodes ended."""
    result = run_python("-m", "peers.race", trainer, *race, threads=threads)
    seconds, returns = np.array(result["curve"]).T
    smooth = np.convolve(returns, np.ones(SMOOTHING) / SMOOTHING, "valid")
    return np.stack((seconds[SMOOTHING - 1 :], smooth))


def seconds_to(goal: float, points: np.ndarray) -> float:
    return float(points[0].min(where=points[1] >= goal, initial=math.inf))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("races", nargs="*", default=list(RACES), metavar="race")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100])
    parser.add_argument("--device", default="cpu", help="of the tensor environments")
    options = parser.parse_args()
    print("| Task | Seed | Peer | Its final return | Its seconds | trpo's | trpo's final return |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for env, seed in ((env, seed) for env in options.races for seed in options.seeds):
        peer, steps = RACES[env]
        race = [env, str(steps), str(seed), options.device]
        # JAX chooses its own threads.
        choices = [None] if peer == "sbx" else sorted({1, usable_cores()})
        theirs = min((curve(peer, race, n) for n in choices), key=lambda c: c[0, -1])
        ours, goal = curve("trpo", race), theirs[1, -1]
        figures = [goal, seconds_to(goal, theirs), seconds_to(goal, ours), ours[1, -1]]
        cells = [env, str(seed), peer, *(f"{figure:,.1f}" for figure in figures)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
