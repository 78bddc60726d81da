"""A vector environment as a pool."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from trpo.environments.commands import Command
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault, reset
from trpo.environments.infos import look_up, reported_number
from trpo.environments.interface import Interface
from trpo.environments.masks import MASK_NAMES, mask_getter
from trpo.environments.observations import as_array
from trpo.environments.pools import Ends, Pool, Rows
from trpo.environments.spaces import Array, assemble
from trpo.errors import FAILURES, UsageError
from trpo.settings.schema import SUCCESS

# Gymnasium's and Isaac Lab's name, ManiSkill's, and SuperSuit's.
FINAL_NAMES = ("final_obs", "final_observation", "terminal_observation")


class VectorPool(Pool):
    """A vector environment, in any of Gymnasium's three autoreset modes."""

    def __init__(
        self,
        factory: EnvFactory,
        interface: Interface,
        backend: str,
        seeds: list[int],
        threads: int,
    ) -> None:
        super().__init__(factory, interface, len(seeds))
        self.env = env = factory.make_vector(backend, seeds, threads)
        self.envs, self.seedable = [env], backend != "envpool"
        self.mask_getter, self.mode = mask_getter(env), AutoresetMode.SAME_STEP
        own, wanted = Interface.of(env).observation_space, interface.observation_space
        is_same_kind = isinstance(own, spaces.Box) == isinstance(wanted, spaces.Box)
        if own.shape != wanted.shape or not is_same_kind:
            self.close()
            raise UsageError(
                f"with backend={backend}, {factory.name} has the observation space {own} in place "
                f"of {wanted}; use backend=gymnasium"
            )

    def reset(self, seeds: Sequence[int | None]) -> None:
        self.resetting = None
        try:
            # Members take consecutive seeds, which must stay within 31 bits.
            seed = {"seed": seeds[0] // 2} if self.seedable and seeds[0] is not None else {}
            observations, info = reset(self.env, **seed)
            self.mode = self._mode(info)
            self._store(observations, info)
        except FAILURES as error:
            raise Fault.of(None, error) from error
        self.check()

    def _mode(self, info: Any) -> AutoresetMode:
        """Simulators that declare none, and don't follow Gymnasium in full, reset at once."""
        env = self.env
        is_plain = isinstance(env, VectorEnv) and isinstance(info, Mapping)
        is_late = (is_plain and not self.factory.device) or not self.seedable
        usual = AutoresetMode.NEXT_STEP if is_late else AutoresetMode.SAME_STEP
        # Some keep their mode in an attribute, and overwrite the metadata that a class shares.
        declared = getattr(env, "metadata", {}).get("autoreset_mode", usual)
        return AutoresetMode(getattr(getattr(env, "unwrapped", env), "autoreset_mode", declared))

    def step(self, actions: Sequence[Rows]) -> Ends | None:
        try:
            ends = self._step(assemble(self.interface.action_space, iter(actions)))
        except FAILURES as error:
            raise Fault.of(getattr(error, "member", None), error) from error
        self.check()
        return ends

    def obey(self, command: Command) -> list[Any]:
        try:
            return command.run_on_vector(self.env)
        except FAILURES as error:
            raise Fault.of(None, error) from error

    def _step(self, action: Any) -> Ends | None:
        observations, rewards, terminated, truncated, info = self.env.step(action)
        self.rewards[:] = as_array(rewards).reshape(self.size)
        terminated = as_array(terminated).reshape(self.size).astype(bool)
        ended = terminated | as_array(truncated).reshape(self.size).astype(bool)
        self._report(info, ended)
        if self.resetting is not None:
            self.rewards[self.resetting], ended[self.resetting] = 0, False
            for values in self.reported.values():
                values[self.resetting] = np.nan
        self.resetting = None
        if not len(members := np.flatnonzero(ended)):
            self._store(observations, info)
            return None

        cut, self.last_info = np.flatnonzero(ended & ~terminated), info
        is_at_once = self.mode is AutoresetMode.SAME_STEP
        finals = self._final_observations(info, cut) if is_at_once and len(cut) else []
        self._store(observations, info)
        if len(cut):
            finals = finals or [values[cut] for values in self.observations]
            self._check_final(finals, cut)
        if self.mode is AutoresetMode.DISABLED:
            mask = self._own(ended.copy())
            self._store(*reset(self.env, options={"reset_mask": mask}), members)
        elif not is_at_once:
            self.resetting = ended
            if self.masks is not None:
                self.masks[ended] = True
            # Nothing depends on a terminal observation, so it may hold anything.
            for leaf, values in zip(self.reader.leaves, self.observations, strict=True):
                values[np.flatnonzero(ended & terminated)] = self._own(leaf.blank)
        return Ends(members, terminated[members], finals)

    def _final_observations(self, info: Any, cut: Array) -> list[Rows]:
        """Where episodes stopped before a reset. If that isn't told, the last state seen."""
        given = [found for name in FINAL_NAMES if (found := _column(info, name)) is not None]
        if not given:
            return [values[cut] for values in self.observations]
        if isinstance(given[0], list) or getattr(given[0], "dtype", None) == np.dtype(object):
            rows = [self.reader.read(given[0][member]) for member in cut]
            return [self._own(np.stack(leaf)) for leaf in zip(*rows, strict=True)]
        return [values[cut] for values in self._read(given[0])]

    def _report(self, info: Any, ended: Array) -> None:
        last = info.get("final_info") if isinstance(info, Mapping) else None
        for key, values in self.reported.items():
            values[:] = self._numbers(info, key)
            if last is not None and self.mode is AutoresetMode.SAME_STEP:
                np.copyto(values, self._numbers(last, key), where=ended)

    def _numbers(self, info: Any, key: str) -> Any:
        if (column := _column(info, key)) is None:
            return np.nan
        column = column if isinstance(column, list) else as_array(column)
        if isinstance(column, list) or column.dtype == object:
            return [reported_number(value, key) for value in column]
        if column.dtype.kind not in "biuf" or column.size not in (1, self.size):
            if key == SUCCESS:
                return np.nan
            raise Fault(None, f"the info's {key} is not one number for each environment")
        numbers = np.where(np.isnan(column), np.inf, column).reshape(-1)
        # Gymnasium fills in zeros for the members that gave none, and says which did.
        outer, dot, name = key.rpartition(".")
        is_given = look_up(info, f"{outer}{dot}_{name}")
        return numbers if is_given is None else np.where(as_array(is_given), numbers, np.nan)

    def _read(self, observations: Any) -> list[Rows]:
        return self.reader.read(observations, (self.size,))

    def _own(self, values: Array) -> Rows:
        """`values` as the kind of array that the environment gives."""
        return values

    def _store(self, observations: Any, info: Any, members: Any = ...) -> None:
        for stored, values in zip(self.observations, self._read(observations), strict=True):
            stored[members] = values[members]
        if not self.mask_reader.size:
            return
        if not isinstance(info, Mapping):
            info = self._stacked_masks(info)
        self._store_masks(members, self.size, info, self.mask_getter)
        for name in MASK_NAMES:
            if self.masks is not None and f"_{name}" in info:
                lacking = np.zeros(self.size, bool)
                lacking[members] = ~as_array(info[f"_{name}"])[members]
                self.masks[lacking] = True

    def _stacked_masks(self, infos: Sequence[Any]) -> dict[str, Array]:
        columns = {name: column for name in MASK_NAMES if (column := _column(infos, name))}
        read = self.mask_reader.read
        return {
            name: np.vstack([read(mask) for mask in column]) for name, column in columns.items()
        }


def _column(info: Any, key: str) -> Any:
    """An entry of a vector's `info`, which is a dictionary of columns or a list of dictionaries."""
    if isinstance(info, Mapping):
        return look_up(info, key)
    column = [look_up(one, key) if one else None for one in info]
    return column if any(value is not None for value in column) else None
