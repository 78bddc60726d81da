"""Putting each environment where its run needs it: at the start, or back in an episode.

An environment is seeded once and then reset plainly, as Gymnasium's convention has it. An episode
is restored from the state that `np_random` had before its reset, by replaying its actions. Copying
a simulator would need pickle, and silently loses the state of MuJoCo and ALE.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch

from trpo.compute.seeding import derive_seed
from trpo.environments.commands import Command
from trpo.environments.generators import set_generator_state
from trpo.environments.single import SinglePool
from trpo.rollout.actor import Actor
from trpo.rollout.episodes import Episodes

# What it may cost, in all, to set the copies of a sequential environment apart.
SPREADING_RESETS = 2048


def episode_seed(run_seed: int, environment: int, number: int) -> int:
    return derive_seed(run_seed, "episode", environment, number)


def restore(
    actor: Actor,
    member: int,
    environment: int,
    episodes: Episodes,
    commands: Sequence[Command],
    now: int,
) -> bool:
    """Whether the episode in progress was restored. If not, another has begun.

    Each of the callbacks' `commands` is given again where it fell. `now` counts this copy's steps.
    """
    pool, settings = actor.pool, actor.policy.settings
    assert isinstance(pool, SinglePool)
    number, generator = int(episodes.numbers[environment]), episodes.generators[environment]
    resets, start = int(generator is not None), now - int(episodes.lengths[environment])
    pending = deque(commands)

    def obey(before: float) -> None:
        while pending and pending[0].step < start + before:
            pool.obey(pending.popleft(), [member])

    if pool.factory.is_sequential:
        resets = number + head_start(environment, settings.num_envs)
    pool.reset_member(member, episode_seed(settings.seed, environment, 0 if resets else number))
    pool.skip(member, resets - 1)
    obey(0)
    if resets:
        if generator:
            set_generator_state(pool.bare[member], generator)
        pool.reset_member(member)

    actor.memory[member] = 0
    is_restored = episodes.states is None or _replay(actor, member, environment, episodes, obey)
    obey(math.inf)
    if is_restored:
        actor.memory[member] = 0 if episodes.states is None else episodes.states[environment]
        return True
    # A new seed, lest the copy go through the episodes that it has already played.
    seed = None if pool.factory.is_sequential else episode_seed(settings.seed, environment, number)
    pool.reset_member(member, seed)
    return not episodes.lengths[environment]


def _replay(
    actor: Actor, member: int, environment: int, episodes: Episodes, obey: Callable[[int], None]
) -> bool:
    pool = actor.pool
    assert isinstance(pool, SinglePool)
    if episodes.lengths[environment]:
        if not (logged := episodes.samples_so_far(environment)):
            return False
        actions = [
            head.to_environment(torch.tensor(samples, device=actor.device)).cpu().numpy()
            for head, samples in zip(actor.policy.heads, logged, strict=True)
        ]
        if not pool.replay(member, actions, obey):
            return False
    pairs = zip(pool.observations, episodes.observations, strict=True)
    return all(np.array_equal(now[member], recorded[environment]) for now, recorded in pairs)


def head_start(environment: int, count: int) -> int:
    """The episodes that a copy skips. A prime spacing is unlikely to divide the data's length."""
    most = SPREADING_RESETS // max(2, count * (count - 1) // 2)
    primes = (n for n in range(most, 1, -1) if all(n % d for d in range(2, int(n**0.5) + 1)))
    return environment * next(primes, 1) % SPREADING_RESETS
