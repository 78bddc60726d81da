import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from support import advance, trainer

import trpo
from trpo.environments.masks import MaskReader
from trpo.environments.observations import image_axes
from trpo.environments.spaces import describe, rebuild
from trpo.models.policy import Policy
from trpo.settings.layers import settings_from

SHAPES = st.sampled_from([(1,), (3,), (2, 2)])


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, np.uint8]))
    bounds = [(0, 1), (3, 3), (2, 100)]
    if np.issubdtype(dtype, np.floating):
        bounds += [(-np.inf, np.inf), (0.1, np.inf), (-np.inf, -7), (-0.3, 0.7)]
    shape = draw(SHAPES | st.just(()))
    return spaces.Box(
        *(np.full(shape, side, dtype) for side in draw(st.sampled_from(bounds))), dtype=dtype
    )


LEAVES = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-3, 3)),
    SHAPES.map(spaces.MultiBinary),
    SHAPES.map(
        lambda s: spaces.MultiDiscrete(
            np.arange(1, np.prod(s) + 1).reshape(s), start=np.full(s, -1)
        )
    ),
)


def nests(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(st.sampled_from(["a", "b.c", "é"]), inner, min_size=1).map(
                spaces.Dict
            )
        ),
        max_leaves=4,
    )


class Anything(gymnasium.Env):
    """Random observations, random masks if asked for, and a check of every action."""

    def __init__(self, observation_space, action_space, masked):
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked and MaskReader(action_space).size > 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.action_space.seed(seed)
        self.only = self.action_space.sample()
        info = {"action_mask": allow_only(self.action_space, self.only)} if self.masked else {}
        return self.observation_space.sample(), info

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or obeys(self.action_space, action, self.only)
        observation, info = self.reset(seed=int(self.np_random.integers(999)))
        return observation, self.np_random.normal(), *(self.np_random.random(2) < 0.2), info


def allow_only(space, action):
    """A mask in Gymnasium's nested form."""
    if isinstance(space, spaces.Dict):
        return {key: allow_only(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(allow_only, space, action))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(allow_only(space[index], action[index]) for index in range(len(action)))
    if isinstance(space, spaces.Discrete):
        return np.eye(space.n, dtype=np.int8)[action - space.start]
    return action if isinstance(space, spaces.MultiBinary) else None


def obeys(space, action, only):
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return all(obeys(space[key], action[key], only[key]) for key in keys)
    return isinstance(space, spaces.Box) or np.array_equal(action, only)


@settings(max_examples=30)
@given(
    nests(LEAVES | st.just(spaces.Box(0, 255, (5, 6, 3), np.uint8))),
    nests(LEAVES),
    st.booleans(),
    st.sampled_from(["none", "gru"]),
)
def test_any_nested_spaces_train_and_predict(observation_space, action_space, masked, memory):
    def make():
        return Anything(observation_space, action_space, masked)

    policy = {"hidden_sizes": [4], "memory": memory, "log_std": 2}
    with trainer(make, batch_size=16, policy=policy) as one:
        statistics = advance(one, 2)
    assert np.isfinite(list(statistics.values())).all()
    assert statistics["trust_region/kl"] <= statistics["trust_region/max_kl"]

    env = make()
    observation, info = env.reset(seed=0)
    for deterministic in (True, False):
        env.reset(seed=0)
        env.step(
            one.policy.predict(observation, None, None, deterministic, info.get("action_mask"))[0]
        )
    if not env.masked:
        batch = gymnasium.vector.utils.batch_space(observation_space, 3)
        stacked = gymnasium.vector.utils.create_empty_array(observation_space, 3)
        gymnasium.vector.utils.concatenate(observation_space, [observation] * 3, stacked)
        assert batch.contains(stacked)
        assert gymnasium.vector.utils.batch_space(action_space, 3).contains(
            one.policy.predict(stacked)[0]
        )
    for space in (observation_space, action_space):
        assert rebuild(json.loads(json.dumps(describe(space), allow_nan=False))) == space


@pytest.mark.parametrize(
    ("space", "samples", "actions"),
    [
        (spaces.Box(2, 6, (1,)), [-9, -1, 0, 0.5, 9], [2, 2, 4, 5, 6]),
        (spaces.Box(3, np.inf, (1,)), [-1, 0, 50], [3, 3, 53]),
        (spaces.Box(-3.4e38, 3.4e38, (1,)), [-50, 0.5], [-50, 0.5]),
        (spaces.Box(0, 3, (1,), np.int64), [-9, -0.51, -0.49, 0.49, 0.51, 9], [0, 0, 1, 2, 3, 3]),
        (spaces.Box(0, 1, (1,), bool), [-9, -0.1, 0.1, 9], [False, False, True, True]),
    ],
)
def test_samples_are_scaled_and_clipped(space, samples, actions):
    (head,) = Policy(spaces.Discrete(2), space, False, settings_from()).heads
    assert head.to_environment(torch.tensor(samples).float()[:, None]).flatten().tolist() == actions


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((4, 84, 84), (1, 2)),
        ((210, 160, 3), (0, 1)),
        ((7, 7, 3), (0, 1)),
        ((4, 9, 8, 3), (1, 2)),
        ((16, 8, 8), (1, 2)),
        ((128,), None),
        ((4, 128), None),
    ],
)
def test_which_axes_are_the_picture(shape, axes):
    assert image_axes(spaces.Box(0, 255, shape, np.uint8)) == axes


def test_flat_and_nested_masks_agree():
    reader = MaskReader(
        spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=spaces.Box(0, 1), c=spaces.MultiBinary(2))
    )
    flat = [1, 0, 0, 1, 1, 0, 1, 1, 1]
    nested = {"a": (np.int8([1, 0]), np.int8([0, 1, 1])), "b": None, "c": np.int8([1, 2])}
    assert reader.read(nested).tolist() == reader.read(flat).tolist() == [flat]
    with pytest.raises(ValueError, match="the action mask allows no action"):
        reader.check(reader.read([0, 0, *flat[2:]]))
    with pytest.raises(ValueError, match="has 3 entries"):
        reader.read([1, 1, 1])


@pytest.mark.parametrize(
    "unusable",
    [spaces.Text(5), spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)],
)
def test_an_unusable_space_is_named_with_the_wrapper_that_drops_it(unusable, fit):
    def make():
        return Anything(
            spaces.Dict(mission=unusable, x=spaces.Discrete(2)), spaces.Discrete(2), False
        )

    advice = r"\{_target_:FilterObservation,filter_keys:\[x\]\}"
    with pytest.raises(
        trpo.UsageError, match=f"observation.mission is a {type(unusable).__name__}.*{advice}"
    ):
        fit(make)
    policy = fit(
        make, total_steps=1, wrappers=[{"_target_": "FilterObservation", "filter_keys": ["x"]}]
    )
    assert list(policy.observation_space) == ["x"]


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (np.zeros(3), r"shape \(3,\)"),
        (0.0, r"shape \(\)"),
        ([0, np.nan], "not finite"),
        ("ab", "not numeric"),
    ],
)
def test_predict_refuses_a_wrong_observation(observation, cause):
    with pytest.raises(ValueError, match=cause):
        Policy(spaces.Box(0, 1, (2,)), spaces.Discrete(2), False, settings_from()).predict(
            observation
        )
