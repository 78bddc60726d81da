"""Finding out, from a few short episodes, whether copies of an environment are independent.

Copies side by side are right only if they are separate objects, whose episodes come from their
seeds or from chance. Gymnasium promises neither.
"""

import copy
import hashlib
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np
import torch

from trpo.compute.seeding import seed_global_generators, stream
from trpo.environments.generators import generator_state, set_generator_state
from trpo.environments.interface import unwrapped
from trpo.environments.spaces import Array
from trpo.rollout.findings import Findings
from trpo.rollout.survey import RandomPlayer

MOST_STEPS, MOST_SECONDS = 100, 0.3
# Short episodes can agree by chance, so they are repeated more often.
FEWEST_REPEATS, MOST_REPEATS, ENOUGH_STEPS = 3, 16, 48
STATISTIC = re.compile(r"mean|average|avg|var|std|rms|scale|norm", re.IGNORECASE)


class _Player(RandomPlayer):
    """Plays the same random actions in every episode, with the same global generators."""

    def __init__(self, findings: Findings, env: Any) -> None:
        super().__init__(findings.factory, findings.interface, env)
        self.env, self.steps = unwrapped(env), 0

    def play(self, seed: int | None = None, interlude: Callable[[], Any] = lambda: None) -> Array:
        """One row for the reset and for each step: the reward and the observation."""
        pool, generator, started = self.pool, stream("probe"), time.monotonic()
        seed_global_generators("probe")
        pool.reset([seed])
        interlude()
        seed_global_generators("probe")
        rows = [np.concatenate([[0], *(values.ravel() for values in pool.observations)])]
        while pool.running and len(rows) <= (self.steps or MOST_STEPS):
            self.step(generator)
            rows.append(np.concatenate([pool.rewards, *(x.ravel() for x in pool.observations)]))
            if not self.steps and time.monotonic() > started + MOST_SECONDS:
                self.steps = len(rows) - 1
        self.steps = self.steps or MOST_STEPS
        return np.array(rows, np.float32 if rows[0].size > 1000 else float)

    def repeats(self, rewind: Callable[[], Any] = lambda: None) -> list[Array]:
        """Plain episodes that all begin from the same state of `np_random`."""
        state, episodes = generator_state(self.env), list[Array]()
        while len(episodes) < MOST_REPEATS and (
            len(episodes) < FEWEST_REPEATS
            or (sum(len(one) - 1 for one in episodes) < ENOUGH_STEPS and self.steps == MOST_STEPS)
        ):
            set_generator_state(self.env, state)
            rewind()
            episodes.append(self.play())
        return episodes


def examine(findings: Findings, env: Any, other: Any) -> Findings:
    player = _Player(findings, env)
    seeded: list[str] = []

    def note_generator() -> None:
        seeded.append(str(generator_state(player.env)))

    first = player.play(1, note_generator)
    episodes = player.repeats()
    note_generator()
    again = player.play(1, note_generator)
    uses_np_random, takes_seed = seeded[0] != seeded[1], seeded[0] == seeded[2]
    start = " ".join(f"{value:.4g}" for value in first[:2, :256].flat)
    fingerprint = hashlib.sha256(start.encode()).hexdigest()[:6] * _alike([first[:1], again[:1]])
    interface = findings.interface._replace(masked=player.pool.masks is not None)
    findings = replace(findings, interface=interface, fingerprint=fingerprint)

    # A physics engine's caches can change an episode now and then. An order changes each one.
    agreeing = np.mean([_alike(list(pair)) for pair in pairwise(episodes)])
    if agreeing == 1 or (uses_np_random and agreeing >= 0.5):
        is_sequential = uses_np_random and not takes_seed
        if other is not None and _alike([first, again]):
            play_other = _Player(findings, other).play
            disturb = partial(play_other, 2)
            # Two copies of one simulator would go astray at once, and each time.
            if not any(_alike([first[:2], player.play(1, disturb)[:2]]) for _ in range(2)):
                findings = replace(findings, only_one="its copies share one simulator")
            elif not _alike([first[:1], play_other(1)[:1]]):
                findings = replace(findings, copies_differ=True)
    else:
        wrapper = findings.statistics_wrapper or _wrapper_with_statistics(player, env)
        findings = replace(findings, statistics_wrapper=wrapper)
        is_sequential = True
        if other is not None:
            # Another seed shows whether its own generator takes seeds. But if it has `np_random`
            # for that, the question is whether all the rest comes out the same.
            twin = _Player(findings, other)
            twin.steps = player.steps
            twins = [twin.play(seed=1 if uses_np_random else 2), *twin.repeats()]
            count = 1 + min(len(episodes), len(twins) - 1)
            is_sequential = _share_an_order([first, *episodes][:count], twins[:count])
    return replace(findings, factory=replace(findings.factory, is_sequential=is_sequential))


def _alike(episodes: list[Array]) -> bool:
    first = episodes[0]
    return all(
        one.shape == first.shape and np.allclose(one, first, 1e-9, 0, True) for one in episodes
    )


def _share_an_order(ours: list[Array], theirs: list[Array]) -> bool:
    """Whether two copies agree in everything, or in something that changes each episode."""
    if all(_alike(list(pair)) for pair in zip(ours, theirs, strict=True)):
        return True
    starts, other_starts = (np.array([one[0] for one in episodes]) for episodes in (ours, theirs))
    always_changes = (np.diff(starts, axis=0) != 0).all(0)
    return starts.shape[1] < 1000 and bool((always_changes & (starts == other_starts).all(0)).any())


def _wrappers(env: Any) -> Iterator[Any]:
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield env
        env = env.env


def running_normalizer(env: Any) -> str | None:
    """One of Gymnasium's own wrappers with running statistics, unless they have been frozen."""
    running = [one for one in _wrappers(env) if getattr(one, "update_running_mean", False)]
    return type(running[0]).__name__ if running else None


def _wrapper_with_statistics(player: _Player, env: Any) -> str | None:
    """A wrapper that holds statistics, and whose rewinding makes the episodes repeat."""
    for wrapper in _wrappers(env):
        own = {key: value for key, value in vars(wrapper).items() if key != "env"}
        inner = [name for value in own.values() for name in getattr(value, "__dict__", ())]
        names = [*own, *inner]
        is_learner = any(isinstance(value, torch.nn.Module) for value in own.values())
        if not is_learner and any(STATISTIC.search(str(name)) for name in names):
            with suppress(TypeError, copy.Error):
                saved = copy.deepcopy(own)
                rewind = partial(_rewind, wrapper, saved)
                if _alike(player.repeats(rewind)):
                    return type(wrapper).__name__
    return None


def _rewind(wrapper: Any, attributes: dict[str, Any]) -> None:
    is_random = np.random.Generator | np.random.RandomState | random.Random
    kept = {key: value for key, value in attributes.items() if not isinstance(value, is_random)}
    vars(wrapper).update(copy.deepcopy(kept))
