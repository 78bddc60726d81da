"""What a group of environments did over some steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trpo.environments.pools import Rows
from trpo.environments.spaces import Array


@dataclass(frozen=True)
class Segment:
    """Arrays are [time, environment, ...]; lists hold one array per leaf of a space.

    From a simulator that gives tensors, the observations, states and samples are tensors too.
    """

    observations: list[Rows]
    """What the policy saw at each step, and one more: what it will see next."""
    states: Rows
    """The policy's memory going into each of those. With no memory, the last axis is empty."""
    masks: Array | None
    samples: list[Rows]
    """Actions as drawn, before scaling and clipping."""
    signals: dict[str, Array]
    """The numbers that each step gave, by name. The reward is one."""
    terminated: Array
    truncated: Array
    """Set only where `terminated` is not."""
    valid: Array
    """False for a step that only reset its environment."""
    final_observations: list[Rows]
    """[truncation, ...]: where each truncated episode stopped, by environment and then by time."""
    final_states: Rows
    generators: Array
    """[1, environment]: the state of `np_random` that each current episode began from, if any."""

    @staticmethod
    def join(segments: Sequence["Segment"]) -> "Segment":
        """Set segments of the same steps side by side."""
        if len(segments) == 1:
            return segments[0]
        fields: dict[str, Any] = {"masks": None}
        if sizes := [one.masks.shape[2] for one in segments if one.masks is not None]:
            allowed = [np.ones((*one.valid.shape, sizes[0]), bool) for one in segments]
            own = [
                legal if one.masks is None else one.masks
                for one, legal in zip(segments, allowed, strict=True)
            ]
            fields["masks"] = np.concatenate(own, 1)
        for name in vars(segments[0]).keys() - {"masks"}:
            values = [getattr(segment, name) for segment in segments]
            fields[name] = concatenate(values, 0 if name.startswith("final_") else 1)
        return Segment(**fields)


def concatenate(values: Sequence[Any], axis: int) -> Any:
    """Join arrays, or lists or dictionaries of them entry by entry."""
    if isinstance(values[0], dict):
        return {name: np.concatenate([one[name] for one in values], axis) for name in values[0]}
    if isinstance(values[0], list):
        return [np.concatenate(arrays, axis) for arrays in zip(*values, strict=True)]
    return np.concatenate(values, axis)
