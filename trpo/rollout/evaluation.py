"""Scoring a policy on whole episodes, in environments and with seeds of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from trpo.compute.seeding import derive_seed, seed_global_generators, stream
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.interface import Interface
from trpo.environments.single import SinglePool
from trpo.environments.spaces import Array
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.rollout.collector import Source

# For environments that declare no time limit. Atari's own is 27,000 steps.
DEFAULT_MAX_STEPS = 30_000
FEWEST_AT_ONCE = 16


@dataclass(frozen=True)
class Scores:
    returns: Array
    lengths: Array
    capped: int
    """How many episodes were stopped before they ended."""

    def summary(self) -> dict[str, Any]:
        return {
            "return_mean": float(self.returns.mean()),
            "return_std": float(self.returns.std()),
            "length_mean": float(self.lengths.mean()),
            "episodes": len(self.returns),
            "capped_episodes": self.capped,
        }

    def __str__(self) -> str:
        mean, spread, count = self.returns.mean(), self.returns.std(), len(self.returns)
        text = f"{mean:,.6g} ± {spread:,.3g} over {count:,} episodes"
        if self.capped:
            text += f" ({self.capped} did not end and were capped at {self.lengths.max():,} steps)"
        return text


class Evaluator:
    """Plays episodes in rounds, one per environment, so short episodes get no extra weight.

    A lone environment is seeded once and played on. If it is sequential it is also made anew for
    each call, so that every policy meets the same episodes.
    """

    def __init__(
        self, factory: EnvFactory, interface: Interface, size: int, max_steps: int | None
    ) -> None:
        self.name, self.factory, self.is_used = factory.name, factory, False
        backend = "native" if factory.is_vector_only else "gymnasium"
        size = 1 if factory.is_sequential or factory.instance else size
        self.make_pool = partial(Source(factory, interface, backend, threads=1).pool, [0] * size)
        self.pool = self.make_pool()
        spec = getattr(self.pool.envs[0], "spec", None) or factory.spec
        self.max_steps = max_steps or (spec and spec.max_episode_steps) or DEFAULT_MAX_STEPS

    def play(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        deterministic: bool = True,
        on_step: Callable[[], None] | None = None,
        first: int = 0,
    ) -> Scores:
        """Play the episodes that are numbered from `first`."""
        if self.factory.is_sequential and self.is_used:
            self.pool.close()
            self.pool = self.make_pool()
        self.is_used, size = True, self.pool.size
        seed_global_generators(seed, "evaluation", *([first] if first else []))
        generator = None if deterministic else stream(seed, "evaluation noise")
        seeds: list[int | None] = [
            derive_seed(seed, "evaluation", first + n) for n in range(episodes)
        ]
        skipped = first * self.factory.is_sequential
        if size == 1:
            seeds[1:] = [None] * (episodes + skipped - 1)
        rounds = [
            self._round(policy, seeds[start : start + size], generator, on_step, start < skipped)
            for start in range(0, len(seeds), size)
        ]
        returns, lengths, unfinished = map(np.concatenate, zip(*rounds[skipped:], strict=True))
        return Scores(returns, lengths, int(unfinished.sum()))

    def _round(
        self,
        policy: Policy,
        seeds: list[int | None],
        generator: np.random.Generator | None,
        on_step: Callable[[], None] | None,
        is_skipped: bool,
    ) -> tuple[Array, Array, Array]:
        pool, actor = self.pool, Actor(policy, self.pool)
        running = np.arange(pool.size) < len(seeds)
        returns, lengths = np.zeros(pool.size), np.zeros(pool.size, np.int64)
        step, remaining, noise = 0, 0 if is_skipped else len(seeds), None
        try:
            pool.reset(seeds)
            while remaining and step < self.max_steps:
                step += 1
                if generator:
                    noise = [torch.from_numpy(h.noise(generator, pool.size)) for h in policy.heads]
                _, ends = actor.step(noise)
                np.add(returns, pool.rewards, out=returns, where=running)
                for member, _, _ in ends:
                    if running[member]:
                        running[member], lengths[member] = False, step
                        remaining -= 1
                if on_step:
                    on_step()
            if not np.isfinite(returns).all():
                raise Fault(None, "a reward up to here was not finite")
        except Fault as fault:
            if isinstance(pool, SinglePool):
                pool.interface.require_same(Interface.of(pool.envs[0]))
            place = f"at step {step} of an evaluation episode"
            raise RunError(f"{self.name} failed {place}: {fault}") from fault.__cause__
        lengths[running] = step
        return returns[: len(seeds)], lengths[: len(seeds)], running[: len(seeds)]

    def close(self) -> None:
        self.pool.close()


def evaluation_size(episodes: int, num_envs: int) -> int:
    """How many environments play at once. One that can't be copied is trained with num_envs=1."""
    return min(episodes, 1 if num_envs == 1 else max(num_envs, FEWEST_AT_ONCE))
