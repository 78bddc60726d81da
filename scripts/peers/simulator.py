"""The limit for a trainer on one core: one environment, random actions drawn beforehand.

Random actions end episodes sooner than a trained policy does, so resets weigh more here.
"""

import time

import gymnasium

from peers.work import Work


def time_work(work: Work) -> float:
    env = gymnasium.make(work.env, disable_env_checker=True)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(work.batch_size)] * work.updates
    env.reset(seed=0)
    start = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return time.perf_counter() - start
