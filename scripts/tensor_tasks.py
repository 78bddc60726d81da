"""A simulator of the kind made for GPUs: many point masses, stepped as one batch of tensors."""

from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

LENGTH = 100


class Masses(VectorEnv[Any, Any, Any]):
    """Push a mass to the origin and hold it there. It resets in the step that ends an episode."""

    def __init__(self, num_envs: int, axes: int = 6, device: str = "cpu") -> None:
        self.num_envs, self.axes, self.device = num_envs, axes, device
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = spaces.Box(-torch.inf, torch.inf, (2 * axes,))
        self.single_action_space = spaces.Box(-1, 1, (axes,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generator = torch.Generator(device)

    def _starts(self, count: int) -> Tensor:
        return torch.randn(count, 2 * self.axes, generator=self.generator, device=self.device)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state = self._starts(self.num_envs)
        self.time = torch.zeros(self.num_envs, device=self.device)
        return self.state, {}

    def step(self, actions: Tensor) -> Any:
        position, velocity = self.state.chunk(2, 1)
        velocity = 0.95 * velocity + 0.3 * actions.clamp(-1, 1) + 0.1 * position.sin()
        self.state = torch.cat((position + 0.1 * velocity, velocity), 1)
        distance = self.state[:, : self.axes].norm(dim=1)
        self.time += 1
        terminated, truncated = distance > 8, self.time >= LENGTH
        info = {"cost": actions.square().mean(1)}
        if (ended := terminated | truncated).any():
            info["final_obs"] = self.state.clone()
            self.state[ended], self.time[ended] = self._starts(int(ended.sum())), 0
        return self.state, 1 / (1 + distance), terminated, truncated, info


gymnasium.register("Masses-v0", vector_entry_point=f"{__name__}:Masses")
