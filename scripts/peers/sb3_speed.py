"""sb3-contrib's TRPO on the same work.

In its favour, it writes no logs or checkpoints, keeps no episode statistics, scales neither rewards
nor value targets, and has torch's checks of distribution arguments turned off.

Differences that its settings cannot remove:
- Its CG starts from a random point, which costs one more Hessian product, and stops early at a
  squared residual of 1e-10.
- It runs the critic at every collection step.
- Atari is preprocessed by Gymnasium's wrappers, one environment at a time, as it does not accept
  ale-py's vector environment. They are faster than its own Atari wrappers.
"""

import time
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import AtariPreprocessing, DtypeObservation, FrameStackObservation
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecNormalize
from torch import nn

from peers.work import CG_ITERATIONS, DAMPING, MAX_KL, Work


class Stopwatch(BaseCallback):
    """Starts after the first reset, which `learn` also makes."""

    def _on_training_start(self) -> None:
        self.start = time.perf_counter()

    def _on_step(self) -> bool:
        return True


class Board(BaseFeaturesExtractor):
    """trpo's convolutions for a small image, whose channels come last."""

    def __init__(self, space: Any) -> None:
        height, width, channels = space.shape
        super().__init__(space, 16 * (height - 4) * (width - 4))
        first, second = nn.Conv2d(channels, 16, 3), nn.Conv2d(16, 16, 3)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())

    def forward(self, boards: torch.Tensor) -> torch.Tensor:
        return self.layers(boards.permute(0, 3, 1, 2))


def make_env(work: Work) -> gymnasium.Env[Any, Any]:
    if work.grid:
        env = gymnasium.make(work.env, disable_env_checker=True)
        if "MiniGrid" in work.env:
            from minigrid.wrappers import ImgObsWrapper

            env = ImgObsWrapper(env)
        # As floats, which the library leaves in their order of axes.
        return DtypeObservation(env, np.float32)
    if not work.images:
        return gymnasium.make(work.env, disable_env_checker=True)
    # The wrapper reads the screen itself, so the skipped frames need only the cheapest observation.
    env = gymnasium.make(f"ale_py:{work.env}", frameskip=1, obs_type="ram")
    env.observation_space = gymnasium.spaces.Box(0, 255, (210, 160), np.uint8)  # the screen
    return FrameStackObservation(AtariPreprocessing(env), 4)


def make_model(work: Work, subprocesses: bool = False) -> TRPO:
    torch.distributions.Distribution.set_default_validate_args(False)
    makers: list[Any] = [partial(make_env, work)] * work.num_envs
    # Forking spares every environment's process its own import of torch.
    envs: VecEnv = SubprocVecEnv(makers, "fork") if subprocesses else DummyVecEnv(makers)
    networks: dict[str, Any] = {"net_arch": list(work.hidden_sizes)}
    if work.images:
        networks = {
            "net_arch": list(work.hidden_sizes[1:]),
            "activation_fn": torch.nn.ReLU,
            "features_extractor_kwargs": {"features_dim": work.hidden_sizes[0]},
            "share_features_extractor": False,
        }
    elif work.grid:
        networks |= {"activation_fn": nn.ReLU, "features_extractor_class": Board}
        networks |= {"share_features_extractor": False}
    elif isinstance(envs.observation_space, gymnasium.spaces.Box):
        envs = VecNormalize(envs, norm_reward=False)
    return TRPO(
        "CnnPolicy" if work.images else "MlpPolicy",
        envs,
        n_steps=work.segment_length,
        batch_size=work.minibatch_size,
        n_critic_updates=work.critic_epochs,
        cg_max_steps=CG_ITERATIONS,
        cg_damping=DAMPING,
        target_kl=MAX_KL,
        policy_kwargs=networks,
        device=work.device,
        seed=0,
    )


def time_work(work: Work, subprocesses: bool = False) -> float:
    if work.device != "cpu" and not torch.cuda.is_available():
        raise RuntimeError("there is no GPU, and sb3-contrib would silently use the CPU")
    model, stopwatch = make_model(work, subprocesses), Stopwatch()
    model.learn(work.steps, stopwatch, log_interval=work.updates + 1)
    seconds = time.perf_counter() - stopwatch.start
    stopwatch.training_env.close()
    return seconds
