"""The one collection loop. It runs in the main process and in every worker."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trpo.compute.seeding import derive_seed, seed_global_generators, stream
from trpo.environments.commands import Command
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.infos import signal_name
from trpo.environments.interface import Interface
from trpo.environments.pools import REWARD, Pool, Rows
from trpo.environments.single import SinglePool
from trpo.environments.tensors import TensorPool
from trpo.environments.vector import VectorPool
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.rollout.episodes import Episodes, staggered
from trpo.rollout.noise import segment_noise
from trpo.rollout.restoring import episode_seed, restore
from trpo.rollout.segment import Segment

WATCH_SECONDS = 0.5


@dataclass(frozen=True)
class Source:
    """Where experience comes from."""

    factory: EnvFactory
    interface: Interface
    backend: str
    threads: int
    """For simulators that have their own."""

    def pool(self, seeds: list[int], plays_on: bool = False) -> Pool:
        seed_global_generators(seeds[0])
        if self.backend == "gymnasium":
            return SinglePool(self.factory, self.interface, len(seeds), plays_on)
        kind = TensorPool if self.factory.device else VectorPool
        return kind(self.factory, self.interface, self.backend, seeds, self.threads)


class Collector:
    """Runs the policy in `environments`, a range of the run's environment numbers."""

    def __init__(
        self, policy: Policy, source: Source, environments: range, episodes: Episodes, update: int
    ) -> None:
        self.policy, self.source, self.environments = policy, source, environments
        self.settings, self.weights = policy.settings, list(policy.state_dict().values())
        self.pool = source.pool(self._seeds(update), plays_on=True)
        self.actor = Actor(policy, self.pool)
        try:
            self.lost = self.restore(episodes, update)
        except BaseException:
            self.pool.close()
            raise

    def _seeds(self, update: int) -> list[int]:
        seeds = [episode_seed(self.settings.seed, one, 0) for one in self.environments]
        is_vector = self.source.backend != "gymnasium"
        return [derive_seed(seed, update) for seed in seeds] if is_vector else seeds

    def restore(self, episodes: Episodes, update: int) -> list[bool]:
        """For each environment, whether its episode in progress had to be given up."""
        commands = [command for command in episodes.commands if command.kind != "unstored"]
        try:
            if not isinstance(self.pool, SinglePool):
                if commands:
                    self.pool.reset(self._seeds(update))
                for command in commands:
                    self.pool.obey(command)
                self.pool.reset(self._seeds(update))
                self.actor.memory[:] = 0
                return (episodes.lengths[self.environments] > 0).tolist()
            now = update * self.settings.segment_length
            lost = [
                not restore(self.actor, member, one, episodes, commands, now)
                for member, one in enumerate(self.environments)
            ]
            self.pool.check()
        except Fault as fault:
            raise self._explain(fault, "on reset") from fault.__cause__
        return lost

    def obey(self, command: Command) -> tuple[list[Any], str | None]:
        """What each environment returned, and what went wrong, if anything did."""
        try:
            return self.pool.obey(command), None
        except Fault as fault:
            return [], str(
                self._explain(fault, f"on a callback's {command.kind} of {command.name}")
            )

    def collect(
        self, update: int, steps: int, stickiness: float, watch: Callable[[int], None] | None = None
    ) -> Segment:
        """The segment for update number `update`, after `steps` steps of the run.

        `watch` is told the step now and then, and may raise to abandon the segment.
        """
        pool, actor, length = self.pool, self.actor, self.settings.segment_length
        seed_global_generators(self.settings.seed, "collect", update, self.environments.start)
        self._stagger(update, steps)
        has_memory = self.policy.state_size > 0
        observations = [actor.rows(length + 1, values) for values in pool.observations]
        states, masks = actor.rows(length + 1, actor.memory), None
        signals = {name: np.empty((length, pool.size)) for name in pool.signals}
        terminated, truncated, skipped = np.zeros((3, length, pool.size), bool)
        samples, finals = [], [[values[0, :0] for values in (*observations, states)]]
        watched = time.monotonic()

        def record_inputs(step: int) -> None:
            for stored, values in zip(observations, pool.observations, strict=True):
                stored[step] = values
            if has_memory:
                states[step] = actor.memory

        for step, noise in enumerate(self._noise(update, stickiness)):
            record_inputs(step)
            if pool.masks is not None:
                masks = np.ones((length, *pool.masks.shape), bool) if masks is None else masks
                masks[step] = pool.masks
            resetting = pool.resetting
            try:
                sample, ends = actor.step(noise)
            except Fault as fault:
                raise self._explain(fault, self._when(steps, step, fault)) from fault.__cause__
            samples.append(sample)
            for name, values in pool.signals.items():
                signals[name][step] = values
            if resetting is not None:
                skipped[step] = resetting
            if ends:
                terminated[step][ends.members] = ends.terminated
                if ends.final_observations:
                    truncated[step][cut := ends.members[~ends.terminated]] = True
                    finals.append([*ends.final_observations, actor.memory[cut]])
            if has_memory:
                actor.memory[np.flatnonzero(terminated[step] | truncated[step] | skipped[step])] = 0
            if watch and time.monotonic() > watched + WATCH_SECONDS:
                watch(step + 1)
                watched = time.monotonic()
        record_inputs(length)

        self._check(signals, steps)
        # They were gathered by time, and are wanted by environment.
        order = np.argsort(truncated.nonzero()[1], kind="stable")
        join: Any = torch.cat if actor.has_tensors else np.concatenate
        *final_observations, final_states = (
            join(leaf)[order] for leaf in zip(*finals, strict=True)
        )
        return Segment(
            observations,
            states,
            masks,
            [actor.as_rows(torch.stack(leaf)) for leaf in zip(*samples, strict=True)],
            signals,
            terminated,
            truncated,
            ~skipped,
            final_observations,
            final_states,
            np.array([getattr(pool, "generators", [None] * pool.size)], object),
        )

    def _check(self, signals: dict[str, Rows], steps: int) -> None:
        pool, space = self.pool, self.pool.interface.action_space
        if isinstance(pool, SinglePool) and pool.envs[0].action_space != space:
            fault = Fault(
                0, f"its action space changed from {space} to {pool.envs[0].action_space}"
            )
            raise self._explain(fault, f"after step {steps}")
        wrong = {
            f"info's {k}": np.isinf(signals[signal_name(k)]) for k in self.settings.constraints
        }
        for name, is_wrong in ({REWARD: ~np.isfinite(signals[REWARD])} | wrong).items():
            for step, member in np.argwhere(is_wrong)[:1].tolist():
                value = f" ({signals[name][step, member]})" if name in signals else ""
                fault = Fault(member, f"the {name} is not finite{value}")
                raise self._explain(fault, self._when(steps, step, fault))

    def _stagger(self, update: int, steps: int) -> None:
        try:
            for member in np.flatnonzero(staggered(self.settings, update)[self.environments]):
                assert isinstance(self.pool, SinglePool)
                self.pool.reset_member(int(member))
                self.pool.check()
                self.actor.memory[member] = 0
        except Fault as fault:
            raise self._explain(fault, f"on reset after step {steps}") from fault.__cause__

    def _noise(self, update: int, stickiness: float) -> Iterator[tuple[torch.Tensor, ...]]:
        """A single environment has a stream of its own, whoever collects it."""
        owners = self.environments if isinstance(self.pool, SinglePool) else self.environments[:1]
        streams = [stream(self.settings.seed, "noise", update, one) for one in owners]
        return segment_noise(self.policy, streams, self.pool.size, stickiness, self.actor.home)

    def _when(self, steps: int, step: int, fault: Fault) -> str:
        environment = self.environments[fault.member or 0]
        return f"at step {steps + step * self.settings.num_envs + environment + 1}"

    def _explain(self, fault: Fault, when: str) -> RunError:
        which = "" if fault.member is None else f" (environment {self.environments[fault.member]})"
        return RunError(f"{self.source.factory.name}{which} failed {when}: {fault}")

    def close(self) -> None:
        self.pool.close()
