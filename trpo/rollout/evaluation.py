"""Scoring a policy on whole episodes, in environments and with seeds of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trpo.compute.seeding import derive_seed, seed_global_generators, stream
from trpo.environments.factory import EnvFactory, Interface
from trpo.environments.faults import Fault
from trpo.environments.pools import SinglePool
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
    """Plays episodes in rounds, one per environment, so short episodes get no extra weight."""

    def __init__(
        self, factory: EnvFactory, interface: Interface, size: int, max_steps: int | None
    ) -> None:
        self.name = factory.name
        backend = "native" if factory.is_vector_only else "gymnasium"
        self.pool = Source(factory, interface, backend, threads=1).pool([0] * size)
        spec = self.pool.envs[0].spec if isinstance(self.pool, SinglePool) else factory.spec
        self.max_steps = max_steps or (spec and spec.max_episode_steps) or DEFAULT_MAX_STEPS

    @torch.inference_mode()
    def play(
        self,
        policy: Policy,
        episodes: int,
        seed: int,
        deterministic: bool = True,
        on_step: Callable[[], None] | None = None,
    ) -> Scores:
        seed_global_generators(seed, "evaluation")
        generator = None if deterministic else stream(seed, "evaluation noise")
        seeds = [derive_seed(seed, "evaluation", episode) for episode in range(episodes)]
        rounds = [
            self._round(policy, seeds[start : start + self.pool.size], generator, on_step)
            for start in range(0, episodes, self.pool.size)
        ]
        returns, lengths, unfinished = map(np.concatenate, zip(*rounds, strict=True))
        return Scores(returns, lengths, int(unfinished.sum()))

    def _round(
        self,
        policy: Policy,
        seeds: list[int],
        generator: np.random.Generator | None,
        on_step: Callable[[], None] | None,
    ) -> tuple[Array, Array, Array]:
        pool, actor = self.pool, Actor(policy, self.pool)
        running = np.arange(pool.size) < len(seeds)
        returns, lengths = np.zeros(pool.size), np.zeros(pool.size, np.int64)
        step, remaining, noise = 0, len(seeds), None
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
            place = f"at step {step} of an evaluation episode"
            raise RunError(f"{self.name} failed {place}: {fault}") from fault.__cause__
        lengths[running] = step
        return returns[: len(seeds)], lengths[: len(seeds)], running[: len(seeds)]

    def close(self) -> None:
        self.pool.close()


def evaluation_size(episodes: int, num_envs: int) -> int:
    """How many environments play at once. One that can't be copied is trained with num_envs=1."""
    return min(episodes, 1 if num_envs == 1 else max(num_envs, FEWEST_AT_ONCE))
