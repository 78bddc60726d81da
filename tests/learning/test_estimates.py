"""Advantages, returns, running statistics and the critic's rescaling."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import advance, trainer
from torch.testing import assert_close

from trpo.learning.targets import generalized_advantages, multi_step_returns
from trpo.models.normalization import Moments, Normalizer


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (False, False, [3.75, 3.0 + 4.0, 16.0]),
        (False, True, [2.75, 3.0, 16.0]),
        (True, False, [2.0, 0.0, 16.0]),
        (True, True, [2.0, 0.0, 16.0]),
    ],
)
def test_gae_by_hand(terminated, truncated, expected):
    rewards, values, next_values = torch.tensor([[2.0, 2, 16], [1, 2, 4], [2, 6, 8]])[..., None]
    ends = (torch.tensor([[False], [flag], [False]]) for flag in (terminated, truncated))
    assert (
        generalized_advantages(rewards, values, next_values, *ends, 0.5, 0.5).flatten().tolist()
        == expected
    )


def random_segment(length, seed):
    generator = torch.Generator().manual_seed(seed)
    numbers = torch.randn(3, length, 2, dtype=torch.float64, generator=generator)
    return *numbers, *(torch.rand(2, length, 2, generator=generator) < 0.15)


@given(st.integers(1, 40), st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_gae_against_its_definition(length, seed, gamma, gae_lambda):
    rewards, values, next_values, terminated, truncated = segment = random_segment(length, seed)
    expected = torch.zeros_like(rewards)
    for start, column in np.ndindex(length, 2):
        for time in range(start, length):
            at = time, column
            error = rewards[at] + (0 if terminated[at] else gamma * next_values[at]) - values[at]
            expected[start, column] += (gamma * gae_lambda) ** (time - start) * error
            if terminated[at] or truncated[at]:
                break
    assert_close(generalized_advantages(*segment, gamma, gae_lambda), expected)


@given(st.integers(1, 12), st.integers(0, 999), st.integers(1, 5))
def test_multi_step_returns_against_their_definition(length, seed, steps):
    rewards, _, _, terminated, truncated = random_segment(length, seed)
    sums, discounts, last = multi_step_returns(rewards, terminated, truncated, 0.9, steps)
    for start, column in np.ndindex(length, 2):
        total = 0
        for time in range(start, min(length, start + steps)):
            total += 0.9 ** (time - start) * rewards[time, column].item()
            if terminated[time, column] or truncated[time, column]:
                break
        discount = 0 if terminated[time, column] else 0.9 ** (time - start + 1)
        found = [each[start, column].item() for each in (sums, discounts, last)]
        assert found == pytest.approx([total, discount, time])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1e30, 0), (1, 1e9)])
def test_running_statistics_at_any_scale(unit, offset):
    values = torch.randn(300, 2000, dtype=torch.float64)
    normalizer = Normalizer((2000,))
    for piece in (values * unit + offset).split([1, 0, 200, 99]):
        normalizer.update(Moments.of(piece))
    expected = (values - values.mean(0)) / values.std(0, correction=0)
    assert_close(normalizer(values * unit + offset), expected.float())


@pytest.mark.parametrize("rows", [1, 7])
def test_constants_standardise_to_zero(rows):
    normalizer, values = Normalizer(()), torch.full((rows,), 0.1, dtype=torch.float64)
    normalizer.update(Moments.of(values))
    assert normalizer(values).tolist() == [0] * rows


def test_rescaling_keeps_the_critics_values():
    with trainer("Walk-v0") as one:
        advance(one, 2)
        critic, inputs = one.agent.estimator.critic, [torch.randn(9, 2)]
        before = critic(inputs, None)
        critic.rescale(Moments.of(50 * torch.randn(999) + 30))
        assert before.std() > 0.01
        assert_close(critic(inputs, None), before, atol=1e-4, rtol=1e-4)
