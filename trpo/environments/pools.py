"""Groups of environments behind one interface, whatever their backend and autoreset mode.

A pool holds the current observations, masks and signals in arrays of its own, copied from the
environments at once (which may reuse theirs), and checked.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from trpo.environments.factory import EnvFactory, Interface, mask_method
from trpo.environments.faults import Fault
from trpo.environments.masks import MaskReader
from trpo.environments.observations import ObservationReader
from trpo.environments.spaces import Array, assemble

REWARD = "reward"


class End(NamedTuple):
    member: int
    terminated: bool
    final_observation: list[Array] | None
    """Given when the episode was cut short, and so needs a value to go on from."""


class Pool:
    def __init__(self, interface: Interface, size: int, info_keys: Sequence[str]) -> None:
        self.size = size
        self.action_space = interface.action_space
        self.reader = ObservationReader(interface.observation_space)
        self.observations = self.reader.blank(size)
        self.mask_reader = MaskReader(interface.action_space)
        self.masks = np.ones((size, self.mask_reader.size), bool) if interface.masked else None
        self.rewards = np.zeros(size)
        self.reported = {key: np.zeros(size) for key in info_keys}
        self.signals = {REWARD: self.rewards} | self.reported
        """The numbers that the last step gave, by name. One that `info` lacked is 0."""
        self.resetting: Array | None = None
        """Members whose next step only resets them, and is no transition."""

    def reset(self, seeds: Sequence[int]) -> None:
        raise NotImplementedError

    def step(self, actions: Sequence[Array]) -> list[End]:
        """Step with one array per leaf of the action space. Ended members begin again."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _check(self) -> None:
        self.reader.check(self.observations)
        if self.masks is not None:
            self.mask_reader.check(self.masks)

    def _end(self, member: int, terminated: Any, observation: Callable[[], list[Array]]) -> End:
        if terminated:
            return End(member, True, None)
        final = [values.copy() for values in observation()]
        try:
            self.reader.check([values[None] for values in final])
        except Fault as fault:
            raise Fault.of(member, fault) from None
        return End(member, False, final)


def _mask(info: dict[str, Any], method: Callable[[], Any] | None) -> Any:
    if method and "action_mask" not in info:
        return method()
    return info["action_mask"]


class SinglePool(Pool):
    """Plain environments stepped in turn, each episode from a seed of its own.

    `next_seed(member)` gives the seed of a member's next episode. Without it, a member whose
    episode has ended stands still until `reset`.
    """

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        size: int,
        next_seed: Callable[[int], int] | None = None,
    ) -> None:
        super().__init__(interface, size, factory.info_keys)
        self.envs = [factory.make() for _ in range(size)]
        self.mask_methods = [mask_method(env) for env in self.envs]
        self.next_seed = next_seed
        self.running: list[tuple[int, Any]] = []
        # The common case, an array that can be stored as it is, skips the general reader.
        first = self.reader.leaves[0]
        is_plain = not first.leaf.path and first.dtype.kind == "f" and self.masks is None
        self.plain_shape = first.shape if is_plain else None

    def reset(self, seeds: Sequence[int]) -> None:
        """Start the first `len(seeds)` members."""
        self.running = [(member, self.envs[member].step) for member in range(len(seeds))]
        for member, seed in enumerate(seeds):
            self.reset_member(member, seed)
        self._check()

    def reset_member(self, member: int, seed: int) -> None:
        try:
            self._store(member, *self.envs[member].reset(seed=seed))
        except Exception as error:
            raise Fault.of(member, error) from error

    def step(self, actions: Sequence[Array]) -> list[End]:
        each = self._split(actions)
        rewards, stored, plain_shape = self.rewards, self.observations[0], self.plain_shape
        reported, ends = self.reported, []
        member = 0
        try:
            for member, step in self.running:
                observation, reward, terminated, truncated, info = step(each[member])
                rewards[member] = reward if isinstance(reward, float) else _number(reward, REWARD)
                for key in reported:
                    reported[key][member] = _number(info.get(key, 0), key)
                if terminated or truncated:
                    ends.append(self._finish(member, terminated, observation))
                elif type(observation) is np.ndarray and observation.shape == plain_shape:
                    stored[member] = observation
                else:
                    self._store(member, observation, info)
        except Exception as error:
            raise Fault.of(member, error) from error
        self._check()
        return ends

    def replay(self, member: int, actions: Sequence[Array]) -> bool:
        """Take a member through recorded actions, and say whether its episode is still going."""
        try:
            for action in self._split(actions):
                observation, _, terminated, truncated, info = self.envs[member].step(action)
                if terminated or truncated:
                    return False
                self._store(member, observation, info)
        except Exception:
            # An episode that went another way may refuse these actions.
            return False
        return True

    def _finish(self, member: int, terminated: Any, observation: Any) -> End:
        end = self._end(member, terminated, lambda: self.reader.read(observation))
        if self.next_seed:
            self.reset_member(member, self.next_seed(member))
        else:
            self.running = [item for item in self.running if item[0] != member]
        return end

    def _split(self, actions: Sequence[Array]) -> Sequence[Any]:
        """One action per row, nested as the space is."""
        space = self.action_space
        if type(space) is spaces.Discrete and space.dtype == np.int64:
            return actions[0].tolist()
        if space.shape:
            return list(actions[0])
        return [assemble(space, iter(actions), row) for row in range(len(actions[0]))]

    def _store(self, member: int, observation: Any, info: dict[str, Any]) -> None:
        for stored, values in zip(self.observations, self.reader.read(observation), strict=True):
            stored[member] = values
        if self.masks is not None:
            self.masks[member] = self.mask_reader.read(_mask(info, self.mask_methods[member]))[0]

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _number(value: Any, name: str) -> float:
    if type(value) is int:
        return value
    if np.size(array := np.asarray(value)) != 1 or array.dtype.kind == "U" or value is None:
        raise Fault(None, f"the {name} is not a number: {value!r:.80}")
    return float(array.item())


class VectorPool(Pool):
    """A vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(
        self, env: Any, interface: Interface, size: int, info_keys: Sequence[str], seedable: bool
    ) -> None:
        super().__init__(interface, size, info_keys)
        self.env = env
        self.seedable = seedable
        self.mask_method = mask_method(env)
        # ALE keeps its mode in an attribute, and overwrites the metadata that all classes share.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env, "autoreset_mode", declared))

    def reset(self, seeds: Sequence[int]) -> None:
        self.resetting = None
        try:
            # Members take consecutive seeds, which must stay within 31 bits.
            self._store(
                *(self.env.reset(seed=seeds[0] // 2) if self.seedable else self.env.reset())
            )
        except Exception as error:
            raise Fault.of(None, error) from error
        self._check()

    def step(self, actions: Sequence[Array]) -> list[End]:
        try:
            ends = self._step(assemble(self.action_space, iter(actions)))
        except Exception as error:
            raise Fault.of(getattr(error, "member", None), error) from error
        self._check()
        return ends

    def _step(self, action: Any) -> list[End]:
        observations, rewards, terminated, truncated, info = self.env.step(action)
        self.rewards[:] = np.reshape(rewards, self.size)
        ended = np.logical_or(terminated, truncated)
        for key, values in self.reported.items():
            values[:] = info.get(key, 0)
            if self.mode is AutoresetMode.SAME_STEP:
                np.copyto(values, info.get("final_info", {}).get(key, 0), where=ended)
        if self.resetting is not None:
            for values in self.signals.values():
                values[self.resetting] = 0
            ended[self.resetting] = False
        self.resetting = None
        self._store(observations, info)
        ends = [self._finish(member, terminated, info) for member in ended.nonzero()[0].tolist()]
        if ends and self.mode is AutoresetMode.DISABLED:
            observations, info = self.env.reset(options={"reset_mask": ended})
            self._store(observations, info, ended)
        elif ends and self.mode is AutoresetMode.NEXT_STEP:
            self.resetting = ended
            if self.masks is not None:
                self.masks[ended] = True
        return ends

    def _finish(self, member: int, terminated: Array, info: dict[str, Any]) -> End:
        def final() -> list[Array]:
            if self.mode is AutoresetMode.SAME_STEP:
                return self.reader.read(info["final_obs"][member])
            return [values[member] for values in self.observations]

        end = self._end(member, terminated[member], final)
        if end.terminated and self.mode is AutoresetMode.NEXT_STEP:
            # Nothing depends on a terminal observation, so it may hold anything.
            for leaf, values in zip(self.reader.leaves, self.observations, strict=True):
                values[member] = leaf.blank
        return end

    def _store(self, observations: Any, info: dict[str, Any], members: Any = ...) -> None:
        arrays = self.reader.read(observations, (self.size,))
        for stored, values in zip(self.observations, arrays, strict=True):
            stored[members] = values[members]
        if self.masks is not None:
            masks = self.mask_reader.read(_mask(info, self.mask_method), self.size)
            self.masks[members] = masks[members]

    def close(self) -> None:
        self.env.close()
