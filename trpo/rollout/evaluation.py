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
from trpo.environments.infos import signal_name
from trpo.environments.interface import Interface
from trpo.environments.pools import REWARD
from trpo.environments.single import SinglePool
from trpo.environments.spaces import Array
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.rollout.collector import Source
from trpo.rollout.segment import concatenate
from trpo.rollout.survey import never_ends
from trpo.rollout.totals import Totals, means, tally
from trpo.settings.schema import LENGTH, RETURN, SUCCESS, Settings

# For environments that declare no time limit. Atari's own is 27,000 steps.
DEFAULT_MAX_STEPS = 30_000
FEWEST_AT_ONCE = 16


@dataclass(frozen=True)
class Scores:
    totals: Totals
    """Each episode's return, length and metrics."""
    capped: int
    """How many episodes were stopped before they ended."""

    @property
    def returns(self) -> Array:
        return self.totals[RETURN]

    @property
    def metrics(self) -> dict[str, float]:
        return {k: v for k, v in means(self.totals).items() if k not in (RETURN, LENGTH)}

    def of(self, metric: str) -> Array:
        """An episode that gave no value counts as the others' mean."""
        if (mean := means(self.totals).get(metric)) is None:
            raise RunError(f"no evaluation episode gave {metric}, which is evaluation.metric")
        return np.nan_to_num(self.totals[metric], nan=mean)

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(concatenate([self.totals, other.totals], 0), self.capped + other.capped)

    def summary(self) -> dict[str, Any]:
        return {
            "return_mean": float(self.returns.mean()),
            "return_std": float(self.returns.std()),
            "length_mean": float(self.totals[LENGTH].mean()),
            "episodes": len(self.returns),
            "capped_episodes": self.capped,
        } | {f"{name}_mean": mean for name, mean in self.metrics.items()}

    def __str__(self) -> str:
        mean, spread, count = self.returns.mean(), self.returns.std(), len(self.returns)
        text = f"{mean:,.6g} ± {spread:,.3g} over {count:,} episodes"
        if self.capped:
            longest = self.totals[LENGTH].max()
            text += f" ({self.capped} did not end and were capped at {longest:,.0f} steps)"
        return text + "".join(f"  {name} {mean:,.5g}" for name, mean in self.metrics.items())


class Evaluator:
    """Plays episodes in rounds, one per environment, so short episodes get no extra weight.

    A lone environment is seeded once and played on. If it is sequential it is also made anew for
    each call, so that every policy meets the same episodes.
    """

    def __init__(
        self, factory: EnvFactory, interface: Interface, size: int, max_steps: int | None
    ) -> None:
        self.name, self.factory, self.is_used = factory.name, factory, False
        backend = "native" if factory.members or factory.is_vector_only else "gymnasium"
        is_lone = factory.is_sequential or factory.instance is not None
        size = factory.members or (1 if is_lone else size)
        self.make_pool = partial(Source(factory, interface, backend, threads=1).pool, [0] * size)
        self.pool = self.make_pool()
        spec = getattr(self.pool.envs[0], "spec", None) or factory.spec
        limit = max_steps or getattr(spec, "max_episode_steps", None)
        self.has_limit, self.max_steps = bool(limit), limit or DEFAULT_MAX_STEPS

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
        if size == 1 and isinstance(self.pool, SinglePool):
            seeds[1:] = [None] * (episodes + skipped - 1)
        rounds = [
            self._round(policy, seeds[start : start + size], generator, on_step, start < skipped)
            for start in range(0, len(seeds), size)
        ]
        played = rounds[skipped:]
        totals = concatenate([one.totals for one in played], 0)
        if np.isfinite(success := totals.get(SUCCESS, np.nan)).any():
            totals[SUCCESS] = np.nan_to_num(success)
        capped = sum(one.capped for one in played)
        if policy.settings.constraints and capped == episodes and not self.has_limit:
            raise RunError(never_ends(self.name, self.max_steps))
        return Scores(totals, capped)

    def _round(
        self,
        policy: Policy,
        seeds: list[int | None],
        generator: np.random.Generator | None,
        on_step: Callable[[], None] | None,
        is_skipped: bool,
    ) -> Scores:
        pool, actor, count = self.pool, Actor(policy, self.pool), len(seeds)
        lengths = np.zeros(pool.size, np.int64)
        signals: dict[str, list[Array]] = {name: [] for name in pool.signals}
        step, noise, is_over = 0, None, is_skipped
        try:
            pool.reset(seeds)
            while not is_over and step < self.max_steps:
                step += 1
                if generator:
                    drawn = [head.noise(generator, pool.size) for head in policy.heads]
                    noise = [torch.from_numpy(values).to(actor.home) for values in drawn]
                _, ends = actor.step(noise)
                for name, values in pool.signals.items():
                    signals[name].append(values[:count].copy())
                if ends:
                    lengths[ends.members[lengths[ends.members] == 0]] = step
                    is_over = bool(lengths[:count].all())
                if on_step:
                    on_step()
            if is_skipped:
                return Scores({}, 0)
            return _scores(signals, lengths[:count], policy.settings)
        except Fault as fault:
            if isinstance(pool, SinglePool):
                pool.interface.require_same(Interface.of(pool.envs[0]))
            place = f"at step {step} of an evaluation episode"
            raise RunError(f"{self.name} failed {place}: {fault}") from fault.__cause__

    def close(self) -> None:
        self.pool.close()


def _scores(steps: dict[str, list[Array]], lengths: Array, settings: Settings) -> Scores:
    """Of each member's first episode. Its length is 0 if it did not end."""
    numbers = np.arange(1, len(steps[REWARD]) + 1)[:, None]
    last = np.where(lengths, lengths, len(numbers))
    signals = {name: np.where(numbers <= last, rows, np.nan) for name, rows in steps.items()}
    if not np.isfinite(signals[REWARD][numbers <= last]).all():
        raise Fault(None, "a reward up to here was not finite")
    for key in settings.constraints:
        if np.isinf(signals[signal_name(key)]).any():
            raise Fault(None, f"the info's {key} up to here was not finite")
    totals, _ = tally({}, signals | {LENGTH: numbers <= last}, numbers == last, settings.reductions)
    return Scores(totals, int((lengths == 0).sum()))


def evaluation_size(episodes: int, num_envs: int) -> int:
    """How many environments play at once. One that can't be copied is trained with num_envs=1."""
    return min(episodes, 1 if num_envs == 1 else max(num_envs, FEWEST_AT_ONCE))


def other_play(
    evaluator: Evaluator, policy: Policy, episodes: int, seed: int, deterministic: bool
) -> dict[str, float]:
    """The return and costs of sampled play if `deterministic`, and of deterministic play if not."""
    if not (costs := policy.settings.constraints):
        return {}
    found = means(evaluator.play(policy, episodes, seed, not deterministic).totals)
    kind = "sampled" if deterministic else "deterministic"
    return {f"{kind}_{name}": found[name] for name in (RETURN, *costs)}
