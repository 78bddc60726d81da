"""The one collection loop. It runs in the main process and in every worker."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from trpo.compute.seeding import derive_seed, seed_global_generators, stream
from trpo.environments.factory import EnvFactory, Interface
from trpo.environments.faults import Fault
from trpo.environments.pools import Pool, SinglePool, VectorPool
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.rollout.episodes import Episodes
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

    def pool(self, seeds: list[int], next_seed: Callable[[int], int] | None = None) -> Pool:
        seed_global_generators(seeds[0])
        if self.backend == "gymnasium":
            return SinglePool(self.factory, self.interface, len(seeds), next_seed)
        env = self.factory.make_vector(self.backend, seeds, self.threads)
        return VectorPool(
            env, self.interface, len(seeds), self.factory.info_keys, self.backend != "envpool"
        )


class Collector:
    """Runs the policy in `environments`, a range of the run's environment numbers."""

    def __init__(
        self, policy: Policy, source: Source, environments: range, episodes: Episodes, update: int
    ) -> None:
        self.policy, self.source, self.environments = policy, source, environments
        self.settings, self.weights = policy.settings, list(policy.state_dict().values())
        self.episode_numbers = episodes.numbers[environments].tolist()
        seeds = [self._seed(member) for member in range(len(environments))]
        if source.backend != "gymnasium":
            seeds = [derive_seed(seed, update) for seed in seeds]
        self.pool = source.pool(seeds, self._next_seed)
        self.actor = Actor(policy, self.pool)
        try:
            self.pool.reset(seeds)
            self.lost = [not self._restore(member, episodes) for member in range(len(seeds))]
        except Fault as fault:
            self.pool.close()
            raise self._explain(fault, "on reset") from fault.__cause__

    def _seed(self, member: int) -> int:
        position = (self.environments[member], self.episode_numbers[member])
        return derive_seed(self.settings.seed, "episode", *position)

    def _next_seed(self, member: int) -> int:
        self.episode_numbers[member] += 1
        return self._seed(member)

    def _restore(self, member: int, episodes: Episodes) -> bool:
        """Replay an episode in progress, or begin it again if that leads somewhere else."""
        environment, pool = self.environments[member], self.pool
        if episodes.states is None or not episodes.lengths[environment]:
            return True
        if not isinstance(pool, SinglePool) or not (logged := episodes.samples_so_far(environment)):
            return False
        actions = [
            head.to_environment(torch.tensor(samples, device=self.actor.device)).cpu().numpy()
            for head, samples in zip(self.policy.heads, logged, strict=True)
        ]
        if pool.replay(member, actions) and all(
            np.array_equal(replayed[member], recorded[environment])
            for replayed, recorded in zip(pool.observations, episodes.observations, strict=True)
        ):
            self.actor.state.numpy()[member] = episodes.states[environment]
            return True
        pool.reset_member(member, self._seed(member))
        return False

    @torch.inference_mode()
    def collect(self, update: int, steps: int, watch: Callable[[], None] | None = None) -> Segment:
        """The segment for update number `update`, after `steps` steps of the run.

        `watch` is called now and then, and may raise to abandon the segment.
        """
        pool, actor, length = self.pool, self.actor, self.settings.segment_length
        seed_global_generators(self.settings.seed, "collect", update, self.environments.start)
        has_memory = self.policy.state_size > 0
        observations = [actor.rows(length + 1, values) for values in pool.observations]
        states = actor.rows(length + 1, actor.state.numpy())
        masks = None if pool.masks is None else actor.rows(length, pool.masks)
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
            if masks is not None:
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
                watch()
                watched = time.monotonic()
        record_inputs(length)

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
