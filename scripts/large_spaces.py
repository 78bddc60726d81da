"""Cheap environments for timing the trainer."""

from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv


class Table(gymnasium.Env[int, int]):
    """One step: the action should be even exactly when the state is."""

    def __init__(self, states: int = 16, actions: int = 2) -> None:
        self.states = states
        self.observation_space: Any = spaces.Discrete(states)
        self.action_space: Any = spaces.Discrete(actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.states))
        return self.state, {}

    def step(self, action: int) -> Any:
        return self.state, float(action % 2 == self.state % 2), True, False, {}


class ReportingCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        observation, *rest, _ = super().step(action)
        position, velocity, *_ = observation.tolist()
        return observation, *rest, {"x_position": position, "x_velocity": velocity}


gymnasium.register("Table-v0", f"{__name__}:Table")
gymnasium.register("ReportingCartPole-v0", f"{__name__}:ReportingCartPole", max_episode_steps=500)
