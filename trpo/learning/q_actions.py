"""How Q reads an action, and a policy's choice of action, for each kind of action space."""

from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from trpo.distributions import Gaussian, Joint
from trpo.errors import UsageError
from trpo.learning.batch import Batch
from trpo.learning.replay import Columns, Replay
from trpo.models.heads import BoxHead
from trpo.models.histogram import HistogramCritic
from trpo.models.policy import Policy

# Q is flat beyond the bounds, where actions are clipped; this draws stray means back.
BOUND_PENALTY = 0.1


class QActions(Protocol):
    network_shape: dict[str, Any]

    def columns(self, batch: Batch) -> Columns:
        """What the replay keeps of each step's action."""

    def taken(self, replay: Replay, numbers: Tensor) -> Tensor:
        """Q's input for the actions of these replayed steps."""

    def noise(self, generator: np.random.Generator, rows: int) -> Tensor: ...

    def chosen(self, policy: Joint, noise: Tensor) -> tuple[Tensor, Tensor | float]:
        """Q's input for the policy's own choice, which is differentiable, and a penalty on it."""


class RealActions:
    """Q takes the action as an input, and a policy's choice is μ + σε."""

    def __init__(self, head: BoxHead, outputs: int) -> None:
        self.head = head
        self.network_shape = {"output_size": outputs, "extra_size": head.output_size}

    def columns(self, batch: Batch) -> Columns:
        return {"actions": self.head.clip(batch.samples[0])}

    def taken(self, replay: Replay, numbers: Tensor) -> Tensor:
        return replay.read("actions", numbers)

    def noise(self, generator: np.random.Generator, rows: int) -> Tensor:
        return torch.from_numpy(self.head.noise(generator, rows)).to(self.head.log_std.device)

    def chosen(self, policy: Joint, noise: Tensor) -> tuple[Tensor, Tensor | float]:
        gaussian, clip = cast(Gaussian, policy.parts[0]), self.head.clip
        excess = (gaussian.mean - clip(gaussian.mean)).square().sum(1)
        return clip(gaussian.sample(noise)), BOUND_PENALTY * excess


class DiscreteActions:
    """Q has an output for each choice, so its mean under a policy is an exact sum."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.size = policy, policy.mask_reader.size
        self.network_shape = {"output_size": 1 + self.size}

    def columns(self, batch: Batch) -> Columns:
        masks = batch.valid.new_ones(batch.size, self.size) if batch.masks is None else batch.masks
        samples = {f"samples.{index}": values for index, values in enumerate(batch.samples)}
        return samples | {"forbidden": ~masks}

    def taken(self, replay: Replay, numbers: Tensor) -> Tensor:
        heads = enumerate(self.policy.heads)
        return torch.cat(
            [head.indicators(replay.read(f"samples.{i}", numbers)) for i, head in heads], 1
        )

    def noise(self, generator: np.random.Generator, rows: int) -> Tensor:
        return torch.empty(rows, 0, device=self.policy.groups.device)

    def chosen(self, policy: Joint, noise: Tensor) -> tuple[Tensor, Tensor | float]:
        pairs = zip(self.policy.heads, policy.parts, strict=True)
        return torch.cat([head.probabilities(part) for head, part in pairs], 1), 0.0


def q_actions(policy: Policy) -> QActions:
    boxes = [head for head in policy.heads if isinstance(head, BoxHead)]
    bins = policy.settings.action_value.bins
    if bins and not boxes:
        raise UsageError("action_value.bins is for real actions; leave it out")
    if not boxes:
        return DiscreteActions(policy)
    if len(policy.heads) > 1 or boxes[0].is_integer:
        raise UsageError(
            "estimator=action_value needs one Box of real actions, or only discrete ones, not "
            f"{policy.action_space}; use estimator=gae"
        )
    return RealActions(boxes[0], HistogramCritic.output_size(bins) if bins else 1)
