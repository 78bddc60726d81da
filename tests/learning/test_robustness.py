"""Wild readings cost only their own step, and true changes are followed within the trust region."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import mean_return, scalars

import trpo
from trpo.compute.ranks import Ranks
from trpo.learning.rewards import RewardScale
from trpo.models.observation_statistics import ObservationNormalizer, Transform


def measured(batches):
    normalizer = ObservationNormalizer(batches[0].shape[1:])
    for values in batches:
        normalizer.use(normalizer.measure(values, Ranks()))
    return normalizer


@pytest.mark.parametrize("spike", [1e4, -1e8, 1e300])
@pytest.mark.parametrize("every", [13, 1000, 10**9])
def test_wild_readings_leave_the_statistics_alone(spike, every):
    values = 5 + torch.randn(5000, 2, dtype=torch.float64)
    values[::every, 0] = spike
    normalizer = measured(values.split(500))
    assert normalizer.center.tolist() == pytest.approx([5, 5], abs=0.1)
    assert normalizer.scale.tolist() == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_rare_feature_counts_in_any_units(unit):
    values = torch.zeros(5000, 1, dtype=torch.float64)
    values[700::400] = unit
    assert measured(values.split(500)).scale.item() == pytest.approx(
        1 / values.std().item(), rel=1e-3
    )


@pytest.mark.parametrize(("factor", "offset"), [(1e6, 0), (1e-6, 0), (1e-2, 0), (1, 1e7)])
def test_a_true_change_of_scale_is_followed(factor, offset):
    values = torch.randn(10_000, 1, dtype=torch.float64)
    values[5000:] = values[5000:] * factor + offset
    assert 0.7 < measured(values.split(500)).scale.item() * factor < 1.5


def test_a_slow_drift_is_no_change_of_scale():
    values = torch.linspace(0, 9, 50_000, dtype=torch.float64).cos()[:, None]
    assert measured(values.split(100)).scale.item() == pytest.approx(
        1 / values.std().item(), rel=0.01
    )


@given(*[st.sampled_from([0, 1e-6, 1, 1e6])] * 2, st.floats(-3, 3))
def test_a_small_part_of_a_move_is_small(old, new, shift):
    wider = 1 / min(scale or 1e9 for scale in (old, new))
    start, goal = (
        Transform(*torch.tensor(pair, dtype=torch.float64))
        for pair in [(0, old), (shift * wider, new)]
    )
    near = start.towards(goal, 1e-9)
    reading = goal.center + 1 / new if new > old else 1 / (old or 1)
    assert ((reading - near.center) * near.scale).item() == pytest.approx(
        float(reading * old), abs=1e-6
    )


def test_which_rewards_are_wild():
    def limit(*batches):
        scale = RewardScale()
        for rewards, ended in batches:
            scale = scale.after(np.array(rewards, float), np.array(ended))
        return scale.limit(np.array(rewards, float))

    goes_on, ends = [False] * 100, [False] * 99 + [True]
    assert limit(([1] * 99 + [-1e9], goes_on)) == 100
    assert limit(([1] * 98 + [900, 1e9], goes_on)) == 900
    assert limit(([0] * 99 + [1e9], goes_on)) == math.inf
    assert limit(([1] * 100, goes_on), ([1e9] * 100, goes_on)) == math.inf
    assert limit(*[([-1e-3] * 99 + [1e4], ends)] * 2) == math.inf


class Sign(gymnasium.Env):
    """Say which side of its usual value a reading is on. The best return is `length`."""

    def __init__(
        self,
        dtype=np.float32,
        unit=1.0,
        offset=0.0,
        reward_unit=1.0,
        length=5,
        continuous=False,
        spiked=None,
        truncates=False,
        nested=False,
        rate=0.005,
    ):
        self.__dict__.update(locals())
        box = spaces.Box(-np.inf, np.inf, (2,), dtype)
        self.observation_space = (
            spaces.Dict(reading=box, idle=spaces.Discrete(2)) if nested else box
        )
        self.action_space = spaces.Box(-5, 5, (1,)) if continuous else spaces.Discrete(2, start=-1)

    def _observe(self):
        self.side = self.np_random.choice([-1, 1])
        reading = np.array([self.side * self.np_random.uniform(0.3, 1), self.np_random.normal()])
        reading *= 1e8 if self._is_spiked("observation") else 1
        reading = ((reading + self.offset) * self.unit).astype(self.dtype)
        return {"reading": reading, "idle": 0} if self.nested else reading

    def _is_spiked(self, what):
        return self.spiked == what and self.np_random.random() < self.rate

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        reward = (
            1e9 if self._is_spiked("reward") else float((np.sum(action) >= 0) == (self.side > 0))
        )
        self.time += 1
        ended = self.time == self.length
        return (
            self._observe(),
            reward * self.reward_unit,
            ended and not self.truncates,
            ended and self.truncates,
            {},
        )


@settings(max_examples=8)
@given(
    st.fixed_dictionaries(
        {
            "dtype": st.sampled_from([np.float32, np.float64]),
            "unit": st.sampled_from([1e-12, 1.0, 1e12]),
            "offset": st.sampled_from([0.0, 1e4]),
            "reward_unit": st.sampled_from([1e-9, 1.0, 1e9]),
            "length": st.sampled_from([1, 5, 40]),
            "continuous": st.booleans(),
            "spiked": st.sampled_from([None, "observation", "reward"]),
            "truncates": st.booleans(),
            "nested": st.booleans(),
        }
    )
)
def test_any_generated_task_is_learned(task):
    quick = {"workers": 1, "batch_size": 512, "total_steps": 6000, "gamma": 0.5}
    policy = trpo.fit(lambda: Sign(**task, rate=0.001), evaluation={"episodes": 0}, **quick)
    clean = Sign(**task | {"spiked": None, "reward_unit": 1.0})
    assert mean_return(policy, clean, 200 // task["length"]) > 0.9 * task["length"]


class Track(gymnasium.Env):
    """Match the goal. The second feature is noise of size `wind`, and the first is in `unit`."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self, wind=0.0, unit=1.0):
        self.wind, self.unit = wind, unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1)
        return np.float32([self.goal * self.unit, self.wind * self.np_random.normal()]), {}

    def step(self, action):
        reward = -abs(float(action[0]) - self.goal)
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("change", [{"wind": 1.0}, {"unit": 1e5}, {"unit": 1e-5}])
@pytest.mark.slow
def test_a_refresh_stays_in_the_trust_region_and_the_task_is_still_learned(change, fit):
    first = fit(Track, total_steps=1000)
    second = fit(Track, env_kwargs=change, init_from=first.run_dir, total_steps=25_000)
    drifts, limits = (
        scalars(second.run_dir, tag)
        for tag in ("policy/normalization_drift", "trust_region/max_kl")
    )
    assert all(drift <= limit for drift, limit in zip(drifts, limits, strict=True))
    assert mean_return(second, Track(**change)) > -0.1
    if "wind" in change:
        assert min(scalars(second.run_dir, "episode/return")) > 1.5 * min(
            scalars(first.run_dir, "episode/return")[-3:]
        )
