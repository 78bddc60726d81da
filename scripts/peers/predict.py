"""Microseconds per deterministic `predict` call, printed as one JSON line.

In sb3-contrib's favour, its `predict` leaves normalising the observation to the caller, and that is
not timed. trpo's includes it.
"""

import argparse
import json
import statistics
import timeit
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from peers.work import PREDICT_SIZES, Work


def load_policy(work: Work, run: str | None) -> Any:
    if run:
        import trpo

        return trpo.load(run)
    from peers.sb3_speed import make_model

    return make_model(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=json.loads)
    parser.add_argument("run", nargs="?", help="a trpo run; without one, sb3-contrib is timed")
    arguments = parser.parse_args()
    work = Work(**arguments.work)
    policy = load_policy(work, arguments.run)
    env = gymnasium.make(work.env)
    observations = np.stack([env.reset(seed=seed)[0] for seed in range(max(PREDICT_SIZES))])
    microseconds = {}
    for size in PREDICT_SIZES:
        batch = observations[0] if size == 1 else observations[:size]
        call = partial(policy.predict, batch, deterministic=True)
        seconds = statistics.median(timeit.repeat(call, number=100, repeat=11)) / 100
        microseconds[f"microseconds_{size}"] = seconds * 1e6
    print(json.dumps(microseconds))


if __name__ == "__main__":
    main()
