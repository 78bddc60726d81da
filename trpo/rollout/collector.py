"""The one collection loop. It runs in the main process and in every worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from trpo.compute.seeding import derive_seed, seed_global_generators, stream
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.interface import Interface
from trpo.environments.pools import Pool
from trpo.environments.single import SinglePool
from trpo.environments.vector import VectorPool
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.rollout.episodes import Episodes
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
        return VectorPool(self.factory, self.interface, self.backend, seeds, self.threads)


class Collector:
    """Runs the policy in `environments`, a range of the run's environment numbers."""

    def __init__(
        self, policy: Policy, source: Source, environments: range, episodes: Episodes, update: int
    ) -> None:
        self.policy, self.source, self.environments = policy, source, environments
        self.settings, self.weights = policy.settings, list(policy.state_dict().values())
        is_vector, seed = source.backend != "gymnasium", self.settings.seed
        self.seeds = [
            episode_seed(seed, one, episodes.numbers[one] * is_vector) for one in environments
        ]
        if is_vector:
            self.seeds = [derive_seed(seed, update) for seed in self.seeds]
        self.pool = source.pool(self.seeds, plays_on=True)
        self.actor = Actor(policy, self.pool)
        try:
            self.lost = self.restore(episodes)
        except BaseException:
            self.pool.close()
            raise

    def restore(self, episodes: Episodes) -> list[bool]:
        """For each environment, whether its episode in progress had to be given up."""
        try:
            if not isinstance(self.pool, SinglePool):
                self.pool.reset(self.seeds)
                return (episodes.lengths[self.environments] > 0).tolist()
            members = enumerate(self.environments)
            lost = [not restore(self.actor, member, one, episodes) for member, one in members]
            self.pool.check()
        except Fault as fault:
            raise self._explain(fault, "on reset") from fault.__cause__
        return lost

    def collect(
        self, update: int, steps: int, watch: Callable[[int], None] | None = None
    ) -> Segment:
        """The segment for update number `update`, after `steps` steps of the run.

        `watch` is told the step now and then, and may raise to abandon the segment.
        """
        pool, actor, length = self.pool, self.actor, self.settings.segment_length
        seed_global_generators(self.settings.seed, "collect", update, self.environments.start)
        has_memory = self.policy.state_size > 0
        observations = [actor.rows(length + 1, values) for values in pool.observations]
        states = actor.rows(length + 1, actor.state.numpy())
        masks = None
        signals = {name: actor.rows(length, values) for name, values in pool.signals.items()}
        terminated, truncated, skipped = np.zeros((3, length, pool.size), bool)
        samples, finals = [], {}
        watched = time.monotonic()

        def record_inputs(step: int) -> None:
            for stored, values in zip(observations, pool.observations, strict=True):
                stored[step] = values
            if has_memory:
                states[step] = actor.state.numpy()

        for step, noise in enumerate(self._noise(update, length)):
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
                actor.state.numpy()[resetting] = 0
            for member, is_terminated, final_observation in ends:
                (terminated if is_terminated else truncated)[step, member] = True
                state = actor.state.numpy()[member]
                if final_observation is not None:
                    finals[member, step] = (*final_observation, state.copy())
                state[:] = 0
            if watch and time.monotonic() > watched + WATCH_SECONDS:
                watch(step + 1)
                watched = time.monotonic()
        record_inputs(length)

        if (
            isinstance(pool, SinglePool)
            and pool.envs[0].action_space != pool.interface.action_space
        ):
            change = f"from {pool.interface.action_space} to {pool.envs[0].action_space}"
            raise self._explain(
                Fault(0, f"its action space changed {change}"), f"after step {steps}"
            )
        for name, values in signals.items():
            for step, member in np.argwhere(~np.isfinite(values))[:1].tolist():
                bad = Fault(member, f"the {name} is not finite ({values[step, member]})")
                raise self._explain(bad, self._when(steps, step, bad))
        *final_observations, final_states = (
            np.array([finals[key][leaf] for key in sorted(finals)], like.dtype).reshape(
                len(finals), *like.shape[2:]
            )
            for leaf, like in enumerate([*observations, states])
        )
        return Segment(
            observations,
            states,
            masks,
            [torch.stack(leaf).numpy() for leaf in zip(*samples, strict=True)],
            signals,
            terminated,
            truncated,
            ~skipped,
            final_observations,
            final_states,
            np.array([getattr(pool, "generators", [None] * pool.size)], object),
        )

    def _noise(self, update: int, length: int) -> list[tuple[torch.Tensor, ...]]:
        """Each step's noise. Every environment has a stream of its own, whoever collects it."""
        streams = [stream(self.settings.seed, "noise", update, one) for one in self.environments]
        by_head = [
            torch.from_numpy(np.stack([head.noise(each, length) for each in streams], 1))
            for head in self.policy.heads
        ]
        return list(zip(*(noise.unbind() for noise in by_head), strict=True))

    def _when(self, steps: int, step: int, fault: Fault) -> str:
        environment = self.environments[fault.member or 0]
        return f"at step {steps + step * self.settings.num_envs + environment + 1}"

    def _explain(self, fault: Fault, when: str) -> RunError:
        which = "" if fault.member is None else f" (environment {self.environments[fault.member]})"
        return RunError(f"{self.source.factory.name}{which} failed {when}: {fault}")

    def close(self) -> None:
        self.pool.close()
