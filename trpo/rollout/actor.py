"""A policy acting on a pool: the one step that collection and evaluation share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trpo.environments.pools import End, Pool
from trpo.environments.spaces import Array
from trpo.models.policy import Policy


class Actor:
    def __init__(self, policy: Policy, pool: Pool) -> None:
        self.policy, self.pool = policy, pool
        self.device = policy.network.output.weight.device
        self.act: Any = policy if self.device.type == "cpu" else self._act_on_device
        pool.observations = [self.rows(1, values)[0] for values in pool.observations]
        # Views of the pool's own arrays, which it overwrites in place.
        self.observations = [torch.from_numpy(values) for values in pool.observations]
        self.state = torch.zeros(pool.size, policy.state_size)
        self.inference = torch.inference_mode()

    def rows(self, count: int, like: Array) -> Array:
        """Room for `count` arrays, the first being `like`. A GPU reads pinned memory faster."""
        first = torch.from_numpy(like)
        pinned = self.device.type == "cuda"
        array = torch.empty(count, *like.shape, dtype=first.dtype, pin_memory=pinned).numpy()
        array[0] = like
        return array

    def step(self, noise: Sequence[Tensor] | None) -> tuple[list[Tensor], list[End]]:
        """Act once in every environment."""
        masks = None if self.pool.masks is None else torch.from_numpy(self.pool.masks)
        # Only the policy runs in this mode: an environment may use autograd.
        with self.inference:
            samples, actions, state = self.act(self.observations, masks, self.state, noise)
        if state is not None:
            self.state = state
        # An environment may write to its action, which may be the sample itself.
        return samples, self.pool.step([action.numpy().copy() for action in actions])

    def _act_on_device(self, *inputs: Any) -> Any:
        return _moved(self.policy(*_moved(inputs, self.device)), torch.device("cpu"))


def _moved(values: Any, device: torch.device) -> Any:
    if values is None:
        return None
    return values.to(device) if isinstance(values, Tensor) else [_moved(v, device) for v in values]
