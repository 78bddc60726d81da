"""Groups of environments behind one interface, whatever their backend and autoreset mode.

A pool holds the current observations, masks and signals in arrays of its own, copied from the
environments at once (which may reuse theirs), and checked.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.interface import Interface
from trpo.environments.masks import MASK_NAMES, MaskReader
from trpo.environments.observations import ObservationReader
from trpo.environments.spaces import Array

REWARD = "reward"


class End(NamedTuple):
    member: int
    terminated: bool
    final_observation: list[Array] | None
    """Given when the episode was cut short, and so needs a value to go on from."""


class Pool:
    def __init__(self, factory: EnvFactory, interface: Interface, size: int) -> None:
        self.factory, self.interface, self.size = factory, interface, size
        self.envs: list[Any] = []
        self.reader = ObservationReader(interface.observation_space)
        self.observations = self.reader.blank(size)
        self.mask_reader = MaskReader(interface.action_space)
        self.masks: Array | None = None
        """It appears with the first mask. A step that gives none has every action legal."""
        self.rewards = np.zeros(size)
        self.reported = {key: np.zeros(size) for key in factory.info_keys}
        self.signals = {REWARD: self.rewards} | self.reported
        """The numbers that the last step gave, by name. One that `info` lacked is 0."""
        self.resetting: Array | None = None
        """Members whose next step only resets them, and is no transition."""

    def reset(self, seeds: Sequence[int | None]) -> None:
        raise NotImplementedError

    def step(self, actions: Sequence[Array]) -> list[End]:
        """Step with one array per leaf of the action space."""
        raise NotImplementedError

    def close(self) -> None:
        while self.envs:
            self.factory.release(self.envs.pop())

    def check(self) -> None:
        self.reader.check(self.observations)
        if self.masks is not None:
            self.mask_reader.check(self.masks)

    def _store_masks(
        self, members: Any, rows: int, info: Any, getter: Callable[[], Any] | None
    ) -> None:
        given = [info[name] for name in MASK_NAMES if info and info.get(name) is not None]
        mask = given[0] if given else getter() if getter else None
        if mask is not None and self.mask_reader.size:
            if self.masks is None:
                self.masks = np.ones((self.size, self.mask_reader.size), bool)
            masks = self.mask_reader.read_given(mask, rows)
            self.masks[members] = masks[members] if rows == self.size else masks[0]
        elif self.masks is not None:
            self.masks[members] = True

    def _end(self, member: int, terminated: Any, observation: Callable[[], list[Array]]) -> End:
        if terminated:
            return End(member, True, None)
        final = [values.copy() for values in observation()]
        try:
            self.reader.check([values[None] for values in final])
        except Fault as fault:
            raise Fault.of(member, fault) from None
        return End(member, False, final)
