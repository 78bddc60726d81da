"""One run of a peer with its defaults and `VecNormalize`, reported as one JSON line.

python -m suite.peer sb3-ppo Hopper-v5 SEED STEPS
"""

import json
import sys
import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces, wrappers
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from suite.tasks import EPISODES, MAX_EPISODE_STEPS

ALGORITHMS = {"sb3-trpo": TRPO, "sb3-ppo": PPO}
CURVE_POINTS = 20


def make(name: str) -> Any:
    env = wrappers.TimeLimit(gymnasium.make(name), MAX_EPISODE_STEPS)
    if isinstance(env.observation_space, spaces.Discrete):
        return env
    flat = wrappers.FlattenObservation(env)
    # The peers would store normalised observations as booleans again.
    is_boolean = flat.observation_space.dtype == bool
    return wrappers.DtypeObservation(flat, np.float32) if is_boolean else flat


def normalized(name: str, count: int, seed: int, **options: Any) -> Any:
    envs = make_vec_env(partial(make, name), count, seed=seed)
    return VecNormalize(envs, norm_obs=isinstance(envs.observation_space, spaces.Box), **options)


def learn(peer: str, name: str, seed: int, steps: int) -> dict[str, Any]:
    """The final policy's deterministic return, and the training return in each twentieth."""
    envs = normalized(name, 1, seed)
    model = ALGORITHMS[peer]("MlpPolicy", envs, seed=seed, device="cpu")
    start = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - start

    returns, lengths = (
        np.array(envs.env_method(f"get_episode_{what}")[0]) for what in ("rewards", "lengths")
    )
    parts = (lengths.cumsum() - 1) * CURVE_POINTS // model.num_timesteps
    curve = [returns[parts == part] for part in range(CURVE_POINTS)]
    fresh = normalized(name, EPISODES, seed + 10_000, training=False, norm_reward=False)
    sync_envs_normalization(envs, fresh)
    return {
        "final_return": round(float(np.mean(evaluate_policy(model, fresh, EPISODES)[0])), 3),
        "cpu_seconds": round(seconds),
        "curve": [round(float(part.mean()), 3) if len(part) else None for part in curve],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(learn(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))))
