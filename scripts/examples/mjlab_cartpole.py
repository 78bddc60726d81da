"""Train on mjlab's cart-pole, with one group of observations for the policy and one for the critic.

python mjlab_cartpole.py [cuda:0]
"""

import sys
from typing import Any

import mjlab.tasks  # noqa: F401  (registers the tasks)
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

import trpo
from trpo.models.policy import Policy


def make(num_envs: int, device: str) -> Any:
    config = load_env_cfg("Mjlab-Cartpole-Balance")
    config.scene.num_envs = num_envs
    return ManagerBasedRlEnv(config, device)


def train(num_envs: int = 256, device: str = "cpu", **settings: Any) -> Policy:
    return trpo.fit(
        lambda: make(num_envs, device),
        policy={"observation_keys": ["actor"]},
        critic={"observation_keys": ["critic"]},
        **settings,
    )


if __name__ == "__main__":
    train(device=sys.argv[1] if len(sys.argv) > 1 else "cpu", total_steps=300_000)
