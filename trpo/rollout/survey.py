"""What a little random play shows of a task: how its episodes end, and how large actions may be."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from trpo.compute.seeding import seed_global_generators, stream
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault
from trpo.environments.infos import key_names, missing_keys
from trpo.environments.interface import Interface
from trpo.environments.pools import Ends
from trpo.environments.single import SinglePool
from trpo.errors import UsageError
from trpo.models.heads import BoxHead
from trpo.models.policy import Policy
from trpo.rollout.actor import Actor
from trpo.settings.layers import settings_from

MOST_STEPS, ENOUGH_STEPS, TRIAL_STEPS, ENOUGH_EPISODES = 2000, 1000, 200, 10
# An episode that has lasted this long is taken never to end.
ENDLESS_STEPS = 100_000
# Bounds this close to zero are taken at their word.
PLAUSIBLE_BOUND = 10
# What noise may cost, in multiples of the best reward seen: at the bounds, and once narrowed.
RUINOUS, BEARABLE = 100, 10


class Survey(NamedTuple):
    episode_length: int | None = None
    """Of the first episode or, if that did not end, the time limit."""
    has_ended: bool = True
    is_endless: bool = False
    """Whether no episode terminated; time limits don't count."""
    action_range: float | None = None
    """How far from zero useful actions lie, if the bounds only stand for "no limit"."""
    mean_length: float | None = None
    """The steps played for each episode that ended, if there was any random play."""


class RandomPlayer:
    """An untrained policy in one environment."""

    def __init__(
        self, factory: EnvFactory, interface: Interface, env: Any, action_range: float | None = None
    ) -> None:
        shape: Any = {"hidden_sizes": [], "action_range": action_range}
        settings = settings_from({"normalize_observations": False, "policy": shape})
        self.policy = Policy(*interface, settings)
        self.pool = SinglePool(replace(factory, instance=env), interface, 1)
        self.actor = Actor(self.policy, self.pool)

    def step(self, generator: np.random.Generator) -> Ends | None:
        noise = [torch.from_numpy(head.noise(generator, 1)) for head in self.policy.heads]
        return self.actor.step(noise)[1]

    def play_on(self) -> Iterator[Ends | None]:
        generator, self.pool.plays_on = stream("survey"), True
        seed_global_generators("survey")
        self.pool.reset([3])
        while True:
            yield self.step(generator)


def survey(factory: EnvFactory, interface: Interface, env: Any, budget: int) -> Survey:
    """It takes at most a quarter of `budget` steps to see how episodes end."""
    action_range, has_terminated = _action_range(factory, interface, env), False
    player, ended_at = RandomPlayer(factory, interface, env, action_range), list[int]()
    steps, step = islice(player.play_on(), budget // 4), 0
    for step, ends in enumerate(islice(steps, MOST_STEPS), 1):
        if ends:
            ended_at.append(step)
            has_terminated |= _terminates(ends)
        is_known = has_terminated and (len(ended_at) >= ENOUGH_EPISODES or step >= TRIAL_STEPS)
        if is_known or (ended_at and step >= ENOUGH_STEPS):
            break
    # One long episode may have been lucky, and most failures come early.
    affordable = math.ceil((budget // 4 - step) / TRIAL_STEPS)
    for start in range(len(ended_at), ENOUGH_EPISODES)[:affordable]:
        if not has_terminated:
            player.pool.reset([4 + start])
            has_terminated = any(map(_terminates, islice(steps, TRIAL_STEPS)))
    if not ended_at:
        limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        return Survey(limit, False, not has_terminated, action_range, math.inf)
    return Survey(ended_at[0], True, not has_terminated, action_range, step / len(ended_at))


def _terminates(ends: Ends | None) -> bool:
    return bool(ends and ends.terminated.any())


def require_keys(player: RandomPlayer, keys: Sequence[str], steps_to_end: int) -> list[str]:
    """Refuse keys that whole episodes don't give, and return those that there was no time to see.

    With `steps_to_end`, refuse too if no episode ends in as many steps.
    """
    pool, unseen, seen, has_ended = player.pool, list(keys), set[str](), False
    for step, ends in enumerate(player.play_on(), 1):
        unseen = [key for key in unseen if np.isnan(pool.reported[key][0])]
        if ends:
            has_ended, seen = True, seen | key_names(pool.last_info)
        if (not unseen or step >= MOST_STEPS) and (has_ended or step >= steps_to_end):
            break
    if steps_to_end and not has_ended:
        raise UsageError(never_ends(pool.factory.name, step))
    if unseen and has_ended:
        raise UsageError(missing_keys(pool.factory.name, unseen, seen))
    return unseen


def never_ends(env: str, steps: int) -> str:
    return (
        f"an episode of {env} did not end in {steps:,} steps, but a constraint limits a sum over "
        "an episode; give it a time limit, as with "
        "'wrappers=[{_target_:TimeLimit,max_episode_steps:1000}]'"
    )


def _action_range(factory: EnvFactory, interface: Interface, env: Any) -> float | None:
    heads = RandomPlayer(factory, interface, env).policy.heads
    widest = max((head.reach for head in heads if isinstance(head, BoxHead)), default=0)
    if widest <= PLAUSIBLE_BOUND:
        return None

    def mean_reward(action_range: float) -> float:
        player = RandomPlayer(factory, interface, env, action_range)
        with suppress(Fault), np.errstate(all="ignore"):
            rewards = [player.pool.rewards[0] for _ in islice(player.play_on(), TRIAL_STEPS)]
            return float(np.nan_to_num(np.mean(rewards), nan=-np.inf, neginf=-np.inf))
        return -math.inf

    powers = range(min(12, math.ceil(2 * math.log10(widest)) - 1), -1, -1)
    ranges = [widest, *(float(f"{10 ** (power / 2):.1g}") for power in powers)]
    at_rest, rewards = mean_reward(1e-30), [mean_reward(one) for one in ranges]
    best = max(at_rest, *rewards)
    if not 1e-20 < abs(best) < math.inf:
        return None
    losses = [(best - reward) / abs(best) for reward in rewards]

    def is_too_wide(place: int, most: float) -> bool:
        # A bounded reward can't show ruin, but a tenth of the noise then mends nothing.
        is_saturated = place + 2 < len(losses) and losses[place + 2] > 0.9 * losses[place] > 0.45
        return losses[place] > most or is_saturated

    if not is_too_wide(0, RUINOUS):
        return None
    return next((one for n, one in enumerate(ranges) if not is_too_wide(n, BEARABLE)), ranges[-1])
