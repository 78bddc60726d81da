"""Plain environments, stepped in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from trpo.environments.commands import Command
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault, reset
from trpo.environments.generators import GeneratorState, generator_state
from trpo.environments.infos import as_number, look_up, reported_number
from trpo.environments.interface import Interface
from trpo.environments.masks import MASK_NAMES, mask_getter
from trpo.environments.pools import REWARD, Ends, Pool
from trpo.environments.spaces import Array, assemble
from trpo.errors import FAILURES


class SinglePool(Pool):
    """With `plays_on`, an ended member is reset with no seed. Without, it waits for `reset`."""

    def __init__(
        self, factory: EnvFactory, interface: Interface, size: int, plays_on: bool = False
    ) -> None:
        super().__init__(factory, interface, size)
        try:
            for _ in range(size):
                self.envs.append(factory.make())
        except BaseException:
            self.close()
            raise
        self.plays_on = plays_on
        self.bare = [getattr(env, "unwrapped", env) for env in self.envs]
        self.running = [(member, env.step) for member, env in enumerate(self.envs)]
        self.mask_getters: dict[int, Any] = {}
        self.generators: list[GeneratorState | None] = [None] * size
        """Each member's `np_random` before its last reset, unless that was given a seed."""
        # The common case, an array that can be stored as it is, skips the general reader.
        first = self.reader.leaves[0]
        self.plain_shape = first.shape if not first.leaf.path and first.dtype.kind == "f" else None
        self.mask_names = frozenset(MASK_NAMES if self.mask_reader.size else ())
        self.key_names = frozenset([*self.reported, *(key.split(".")[0] for key in self.reported)])
        self.stale: list[Array] = []
        """What the last step reported, if anything."""

    def reset(self, seeds: Sequence[int | None]) -> None:
        """Start the first `len(seeds)` members."""
        self.running = [(member, self.envs[member].step) for member in range(len(seeds))]
        for member, seed in enumerate(seeds):
            self.reset_member(member, seed)
        self.check()

    def reset_member(self, member: int, seed: int | None = None) -> None:
        env = self.envs[member]
        try:
            self.generators[member] = generator_state(self.bare[member]) if seed is None else None
            observation, info = reset(env) if seed is None else reset(env, seed=seed)
            if member not in self.mask_getters:
                self.interface.check(env)
                self.mask_getters[member] = mask_getter(env) if self.mask_reader.size else None
                self.plain_shape = None if self.mask_getters[member] else self.plain_shape
            self._store(member, observation, info)
        except FAILURES as error:
            raise Fault.of(member, error) from error

    def skip(self, member: int, episodes: int) -> None:
        try:
            for _ in range(episodes):
                self.envs[member].reset()
        except FAILURES as error:
            raise Fault.of(member, error) from error

    def step(self, actions: Sequence[Array]) -> Ends | None:
        each = self._split(actions)
        rewards, stored = self.rewards, self.observations[0]
        plain_shape = self.plain_shape if self.masks is None else None
        has_no_mask, has_no_key = self.mask_names.isdisjoint, self.key_names.isdisjoint
        ended, member = [], 0
        while self.stale:
            self.stale.pop().fill(np.nan)
        try:
            for member, step in self.running:
                observation, reward, terminated, truncated, info = step(each[member])
                rewards[member] = reward if isinstance(reward, float) else as_number(reward, REWARD)
                if info and not has_no_key(info):
                    self._report(member, info)
                if terminated or truncated:
                    ended.append(self._finish(member, terminated, observation, info))
                elif (
                    type(observation) is np.ndarray
                    and observation.shape == plain_shape
                    and (not info or has_no_mask(info))
                ):
                    stored[member] = observation
                else:
                    self._store(member, observation, info)
        except FAILURES as error:
            raise Fault.of(member, error) from error
        self.check()
        if not ended:
            return None
        members, finals = zip(*ended, strict=True)
        arrays = [np.stack(leaf) for leaf in zip(*filter(None, finals), strict=True)]
        return Ends(np.array(members), np.array([not final for final in finals]), arrays)

    def _report(self, member: int, info: dict[str, Any]) -> None:
        for key, values in self.reported.items():
            if (value := look_up(info, key)) is not None:
                values[member] = reported_number(value, key)
        if not self.stale:
            self.stale = list(self.reported.values())

    def obey(self, command: Command, members: Sequence[int] | None = None) -> list[Any]:
        results = []
        for member in range(self.size) if members is None else members:
            try:
                results.append(command.run(self.envs[member]))
            except FAILURES as error:
                raise Fault.of(member, error) from error
        return results

    def replay(self, member: int, actions: Sequence[Array], before: Callable[[int], None]) -> bool:
        """Take a member through recorded actions, and say whether its episode is still going.

        `before` is told the number of each step that is about to be taken, from 1.
        """
        try:
            for number, action in enumerate(self._split(actions), 1):
                before(number)
                observation, _, terminated, truncated, info = self.envs[member].step(action)
                if terminated or truncated:
                    return False
                self._store(member, observation, info)
        except FAILURES:
            # An episode that went another way may refuse these actions.
            return False
        return True

    def _finish(
        self, member: int, terminated: Any, observation: Any, info: Any
    ) -> tuple[int, list[Array]]:
        final, self.last_info = [], info
        if not terminated:
            final = [values.copy() for values in self.reader.read(observation)]
            self._check_final([values[None] for values in final], [member])
        if self.plays_on:
            self.reset_member(member)
        else:
            self.running = [item for item in self.running if item[0] != member]
        return member, final

    def _split(self, actions: Sequence[Array]) -> Sequence[Any]:
        """One action per row, nested and typed as the space's own samples are."""
        space = self.interface.action_space
        if space.shape or isinstance(space, spaces.Discrete):
            return list(actions[0])
        return [assemble(space, iter(actions), row) for row in range(len(actions[0]))]

    def _store(self, member: int, observation: Any, info: dict[str, Any]) -> None:
        for stored, values in zip(self.observations, self.reader.read(observation), strict=True):
            stored[member] = values
        if info or self.masks is not None or self.mask_getters[member]:
            self._store_masks(member, 1, info, self.mask_getters[member])
