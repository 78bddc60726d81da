"""One learning run of sb3-contrib's TRPO, reported as one JSON line.

    python scripts/peers/sb3_learning.py Hopper-v5 --seed 0 --steps 1000000 --settings tuned

`tuned` is RL Baselines3 Zoo's preset (hyperparams/trpo.yml), whose MuJoCo values were chosen on
earlier versions of the tasks. `default` is the library's defaults with one environment.
"""

import argparse
import json
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, sync_envs_normalization


@dataclass(frozen=True)
class Preset:
    """What differs from the library's defaults."""

    num_envs: int = 1
    normalize: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)


def mujoco_preset(**changes: float) -> Preset:
    shared = {"n_steps": 1024, "batch_size": 128, "cg_max_steps": 25, "cg_damping": 0.1}
    return Preset(2, True, {**shared, "n_critic_updates": 20, **changes})


TUNED = {
    "CartPole-v1": Preset(
        num_envs=2,
        arguments={
            "n_steps": 512,
            "batch_size": 512,
            "cg_damping": 0.001,
            "gae_lambda": 0.98,
            "n_critic_updates": 20,
        },
    ),
    "Ant-v5": mujoco_preset(),
    "HalfCheetah-v5": mujoco_preset(target_kl=0.04),
    "Hopper-v5": mujoco_preset(),
    "Humanoid-v5": mujoco_preset(),
    "Swimmer-v5": mujoco_preset(gamma=0.9999),
    "Walker2d-v5": mujoco_preset(),
}


def learn(env: str, preset: Preset, seed: int, steps: int, episodes: int) -> dict[str, Any]:
    """Train, then evaluate deterministically. Both returns are sums of raw rewards."""
    envs: VecEnv = make_vec_env(env, preset.num_envs, seed=seed)
    if preset.normalize:
        envs = VecNormalize(envs, gamma=preset.arguments.get("gamma", 0.99))
    model = TRPO("MlpPolicy", envs, seed=seed, device="cpu", **preset.arguments)
    start = time.perf_counter()
    model.learn(steps)
    seconds = time.perf_counter() - start

    last_returns = [episode["r"] for episode in model.ep_info_buffer or ()]  # holds 100
    evaluated = None
    if episodes:
        evaluation_env: VecEnv = make_vec_env(env, 1, seed=seed + 10_000)
        if preset.normalize:
            evaluation_env = VecNormalize(evaluation_env, training=False, norm_reward=False)
            sync_envs_normalization(envs, evaluation_env)
        evaluated = float(np.mean(evaluate_policy(model, evaluation_env, episodes)[0]))
    return {
        "steps": model.num_timesteps,
        "train_seconds": seconds,
        "train_return_mean": float(np.mean(last_returns)) if last_returns else None,
        "eval_return_mean": evaluated,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("env")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=float, default=1e6)
    parser.add_argument("--settings", choices=["tuned", "default"], default="tuned")
    parser.add_argument("--episodes", type=int, default=20, help="to evaluate; 0 for none")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.settings == "tuned" and options.env not in TUNED:
        parser.error(f"no tuned preset for {options.env}; there are: {', '.join(TUNED)}")
    preset = TUNED[options.env] if options.settings == "tuned" else Preset()
    result = learn(options.env, preset, options.seed, int(options.steps), options.episodes)
    run = {"env": options.env, "seed": options.seed, "settings": options.settings}
    print(json.dumps(run | result))


if __name__ == "__main__":
    main()
