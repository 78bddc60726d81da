"""Groups of environments behind one interface, whatever their backend and autoreset mode.

A pool holds the current observations, masks and signals in arrays of its own, copied from the
environments at once (which may reuse theirs), and checked.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trpo.environments.commands import Command
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.infos import signal_name
from trpo.environments.interface import Interface
from trpo.environments.masks import MASK_NAMES, MaskReader
from trpo.environments.observations import ObservationReader
from trpo.environments.spaces import Array

REWARD = "reward"
# An array, or from a simulator that gives tensors, a tensor on its device.
Rows = Any


class Ends(NamedTuple):
    """The episodes that one step ended."""

    members: Array
    terminated: Array
    final_observations: list[Rows]
    """Where each of the others was cut short, which needs a value to go on from."""


class Pool:
    def __init__(self, factory: EnvFactory, interface: Interface, size: int) -> None:
        self.factory, self.interface, self.size = factory, interface, size
        self.envs: list[Any] = []
        self.reader = ObservationReader(interface.observation_space)
        self.observations: list[Rows] = self.reader.blank(size)
        self.mask_reader = MaskReader(interface.action_space)
        self.masks: Array | None = None
        """It appears with the first mask. A step that gives none has every action legal."""
        self.rewards = np.zeros(size)
        self.reported = {key: np.full(size, np.nan) for key in factory.info_keys}
        self.signals = {REWARD: self.rewards}
        """The numbers that the last step gave, by name. One that `info` lacked is NaN."""
        self.signals |= {signal_name(key): values for key, values in self.reported.items()}
        self.last_info: Any = {}
        """Of the last step that ended an episode."""
        self.resetting: Array | None = None
        """Members whose next step only resets them, and is no transition."""

    def reset(self, seeds: Sequence[int | None]) -> None:
        raise NotImplementedError

    def step(self, actions: Sequence[Rows]) -> Ends | None:
        """Step with one array per leaf of the action space."""
        raise NotImplementedError

    def obey(self, command: Command) -> list[Any]:
        raise NotImplementedError

    def close(self) -> None:
        while self.envs:
            self.factory.release(self.envs.pop())

    def check(self) -> None:
        self._check(self.observations)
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

    def _check(self, observations: list[Rows]) -> None:
        self.reader.check(observations)

    def _check_final(self, observations: list[Rows], members: Any) -> None:
        try:
            self._check(observations)
        except Fault as fault:
            raise Fault.of(int(members[fault.member]), fault) from None
