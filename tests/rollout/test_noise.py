"""Sticky noise: each step alone is a draw from the policy, and steps share their draws."""

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from scipy import stats
from support import advance, assert_same_run, next_segment, trainer

from trpo.compute.seeding import stream
from trpo.models.policy import Policy
from trpo.rollout.noise import segment_noise
from trpo.rollout.survey import Survey
from trpo.run.recipe import Task, recipe
from trpo.settings.layers import settings_from

ACTIONS = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Discrete(3)))


def repeats(values):
    """Whether each step's values are those of the step before."""
    return (values[1:] == values[:-1]).reshape(*values[1:].shape[:2], -1).all(-1)


@pytest.mark.parametrize("streams", [1, 1000])
@pytest.mark.parametrize("stickiness", [0.0, 0.3, 0.8])
def test_noise_repeats_as_often_as_asked_and_keeps_its_distribution(stickiness, streams):
    settings = settings_from({"num_envs": 1000, "batch_size": 20_000})
    policy = Policy(spaces.Box(-1, 1, (1,)), ACTIONS, False, settings)
    generators = [stream("test", number) for number in range(streams)]
    steps = segment_noise(policy, generators, 1000, stickiness, torch.device("cpu"))
    normal, gumbel = (torch.stack(head).numpy() for head in zip(*steps, strict=True))
    assert np.array_equal(repeats(normal), repeats(gumbel))
    assert repeats(normal).mean() == pytest.approx(stickiness, abs=0.015)
    assert stats.kstest(normal[-1].ravel(), "norm").pvalue > 0.001
    assert stats.kstest(gumbel[-1].ravel(), "gumbel_r").pvalue > 0.001


def test_stickiness_follows_its_schedule():
    policy = {"sticky_noise": 0.9, "final_sticky_noise": 0.0}
    with trainer("Counter-v0", batch_size=2000, total_steps=4000, policy=policy) as one:
        # Two even choices agree half the time by luck.
        assert repeats(next_segment(one).samples[0]).mean() == pytest.approx(0.95, abs=0.02)
        advance(one, 2)
        one.policy.network.output.weight.data.zero_()
        one.policy.network.output.bias.data.zero_()
        assert repeats(next_segment(one).samples[0]).mean() == pytest.approx(0.5, abs=0.04)


def test_workers_do_not_change_sticky_noise(fit):
    runs = [fit("tasks:Walk-v0", workers=n, policy={"sticky_noise": 0.5}) for n in (1, 2)]
    assert_same_run(*(one.run_dir for one in runs), tolerance=2e-3)


@pytest.mark.parametrize(("length", "chance"), [(1, 0), (15, 0), (20, 0.2), (90, 0.5)])
def test_the_recipe_keeps_noise_fresh_where_random_play_ends_soon(length, chance):
    with trainer(lambda: tasks.Counter(length, terminates=True)) as one:
        own = one.settings.policy
    assert (own.sticky_noise, own.final_sticky_noise) == (chance, 0)


def test_a_constraint_is_measured_on_the_policys_own_play():
    with trainer("Counter-v0", env_kwargs={"length": 90}, constraints={"wear": 1}) as one:
        assert one.settings.policy.sticky_noise == 0


@pytest.mark.parametrize(("actions", "chance"), [(6, 0.5), (7, None)])
def test_many_real_actions_get_no_sticky_noise(actions, chance):
    task = Task(
        inputs=10, real_actions=actions, survey=Survey(90, mean_length=90), total_steps=10**6
    )
    assert recipe(task, {})["policy"].get("sticky_noise") == chance
