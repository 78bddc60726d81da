"""A policy acting on a pool: the one step that collection and evaluation share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trpo.environments.pools import Ends, Pool, Rows
from trpo.models.policy import Policy


class Actor:
    def __init__(self, policy: Policy, pool: Pool) -> None:
        self.policy, self.pool = policy, pool
        self.device = policy.network.output.weight.device
        self.has_tensors = pool.factory.device is not None
        self.home = torch.device(pool.factory.device or "cpu")
        """Where the pool's observations are, and where its actions must be."""
        self.act: Any = policy if self.device == self.home else self._act_elsewhere
        pool.observations = [self.rows(1, values)[0] for values in pool.observations]
        # Views of the pool's own arrays, which it overwrites in place.
        self.observations = [torch.as_tensor(values) for values in pool.observations]
        self.state = torch.zeros(pool.size, policy.state_size, device=self.home)
        self.memory = self.as_rows(self.state)
        """A view of the state."""
        self.inference = torch.inference_mode()

    def as_rows(self, values: Tensor) -> Rows:
        return values if self.has_tensors else values.numpy()

    def rows(self, count: int, like: Rows) -> Rows:
        """Room for `count` arrays, the first being `like`. A GPU reads pinned memory faster."""
        first = torch.as_tensor(like)
        pinned = self.device.type == "cuda" and first.is_cpu
        room = first.new_empty(count, *like.shape, pin_memory=pinned)
        room[0] = first
        return room if isinstance(like, Tensor) else room.numpy()

    def step(self, noise: Sequence[Tensor] | None) -> tuple[list[Tensor], Ends | None]:
        """Act once in every environment."""
        masks = None if self.pool.masks is None else torch.from_numpy(self.pool.masks).to(self.home)
        # Only the policy runs in this mode: an environment may use autograd.
        with self.inference:
            samples, actions, state = self.act(self.observations, masks, self.state, noise)
        if state is not None:
            self.state.copy_(state)
        # An environment may write to its action, which may be the sample itself.
        if self.has_tensors:
            return samples, self.pool.step([action.clone() for action in actions])
        return samples, self.pool.step([action.numpy().copy() for action in actions])

    def _act_elsewhere(self, *inputs: Any) -> Any:
        return _moved(self.policy(*_moved(inputs, self.device)), self.home)


def _moved(values: Any, device: torch.device) -> Any:
    if values is None:
        return None
    return values.to(device) if isinstance(values, Tensor) else [_moved(v, device) for v in values]
