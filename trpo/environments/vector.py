"""A vector environment as a pool."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault, reset
from trpo.environments.interface import Interface
from trpo.environments.masks import MASK_NAMES, mask_getter
from trpo.environments.pools import End, Pool
from trpo.environments.spaces import Array, assemble
from trpo.errors import FAILURES, UsageError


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
        self.mask_getter = mask_getter(env)
        own, wanted = Interface.of(env).observation_space, interface.observation_space
        if own.shape != wanted.shape or isinstance(own, spaces.Box) != isinstance(
            wanted, spaces.Box
        ):
            self.close()
            raise UsageError(
                f"with backend={backend}, {factory.name} has the observation space {own} in place "
                f"of {wanted}; use backend=gymnasium"
            )
        # ALE keeps its mode in an attribute, and overwrites the metadata that all classes share.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env, "autoreset_mode", declared))

    def reset(self, seeds: Sequence[int | None]) -> None:
        self.resetting = None
        try:
            # Members take consecutive seeds, which must stay within 31 bits.
            seed = {"seed": seeds[0] // 2} if self.seedable and seeds[0] is not None else {}
            self._store(*reset(self.env, **seed))
        except FAILURES as error:
            raise Fault.of(None, error) from error
        self.check()

    def step(self, actions: Sequence[Array]) -> list[End]:
        try:
            ends = self._step(assemble(self.interface.action_space, iter(actions)))
        except FAILURES as error:
            raise Fault.of(getattr(error, "member", None), error) from error
        self.check()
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
        self._store_masks(members, self.size, info, self.mask_getter)
        for name in MASK_NAMES:
            # Gymnasium fills in zeros for the members that gave no mask.
            if self.masks is not None and f"_{name}" in info:
                lacking = np.zeros(self.size, bool)
                lacking[members] = ~info[f"_{name}"][members]
                self.masks[lacking] = True
