"""Every kind of space and policy learns a task whose best return is known."""

import gymnasium
import numpy as np
import pytest
import tasks
from gymnasium import spaces
from support import mean_return, scalars, summary

import trpo
from trpo.storage.checkpoint import Checkpoint


def picture(shape, dtype, bright):
    dark = np.zeros(shape, dtype)
    lit = dark.copy()
    lit.flat[: lit.size // 3] = bright
    return spaces.Box(0, bright, shape, dtype), [dark, lit]


def box(low, high, dtype, *values):
    values = [np.array(value, dtype) for value in values]
    low, high = (np.broadcast_to(np.array(side, dtype), values[0].shape) for side in (low, high))
    return spaces.Box(low, high, dtype=dtype), values


def nested(*parts):
    """(first, {"z": second, "a": third})"""
    first, second, third = parts
    space = spaces.Tuple([first[0], spaces.Dict([("z", second[0]), ("a", third[0])])])
    return space, [(first[1][i], {"z": second[1][i], "a": third[1][i]}) for i in range(2)]


DISCRETE = spaces.Discrete(3, start=-5), [-5, -3]
MULTI_DISCRETE = (
    spaces.MultiDiscrete([[2, 4], [3, 1]], start=[[1, -2], [0, 7]], dtype=np.int32),
    [np.int32([[1, 1], [2, 7]]), np.int32([[2, -1], [0, 7]])],
)
MULTI_BINARY = spaces.MultiBinary((2, 2)), [np.int8([[0, 1], [1, 1]]), np.int8([[1, 0], [0, 1]])]
ASYMMETRIC = box([[2, -30]], [[3, 10]], np.float32, [[2.2, -20]], [[3, 5]])
ACTIONS = {
    "discrete": DISCRETE,
    "multi-discrete": MULTI_DISCRETE,
    "multi-binary": MULTI_BINARY,
    "asymmetric box": ASYMMETRIC,
    "unbounded box": box([-np.inf, 4], np.inf, np.float64, [-1.5, 4], [1.5, 5]),
    "scalar box": box(0, 1, np.float16, 0, 0.75),
    "integer box": box(0, 4, np.uint8, [0, 3], [4, 1]),
    "mixture": nested(DISCRETE, box(-1, 1, np.float32, [-0.5], [0.5]), MULTI_BINARY),
}
OBSERVATIONS = {
    "discrete": DISCRETE,
    "multi-discrete": MULTI_DISCRETE,
    "multi-binary": MULTI_BINARY,
    "integer box": box(0, 2**40, np.int64, [2**39], [2**39 + 1]),
    "scalar box": box(0, 1, np.float64, 0, 1e-20),
    "channels first": picture((3, 8, 9), np.uint8, 255),
    "channels last": picture((40, 36, 3), np.uint8, 255),
    "float image": picture((6, 6, 2), np.float32, 1),
    "nested": nested(
        (spaces.Discrete(2), [0, 0]),
        picture((7, 7), np.uint8, 9),
        (ASYMMETRIC[0], ASYMMETRIC[1][:1] * 2),
    ),
}


@pytest.mark.parametrize("kind", ACTIONS)
def test_actions(kind, fit):
    def make():
        return tasks.Cue(*DISCRETE, *ACTIONS[kind])

    policy = fit(make, total_steps=6000, trust_region={"max_kl": 0.05})
    assert mean_return(trpo.load(policy.run_dir), make()) > 0.95


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations(kind, fit):
    def make():
        return tasks.Cue(*OBSERVATIONS[kind], *DISCRETE)

    policy = fit(make, total_steps=768, trust_region={"max_kl": 0.05})
    assert mean_return(trpo.load(policy.run_dir), make()) == 1


@pytest.mark.parametrize(("by_method", "estimator"), [(False, "gae"), (True, "action_value")])
def test_masks(by_method, estimator, fit):
    policy = fit(
        "Masked-v0",
        env_kwargs={"by_method": by_method},
        total_steps=6000,
        estimator=estimator,
        evaluation={"episodes": 99},
    )
    assert summary(policy.run_dir)["eval_return_mean"] == 0
    assert mean_return(policy, "Masked-v0") == 0


@pytest.mark.parametrize(
    ("memory", "kwargs"), [("gru", {}), ("lstm", {}), ("gru", {"image": True, "masked": True})]
)
def test_memory(memory, kwargs, fit):
    settings = {"num_envs": 32, "batch_size": 512, "total_steps": 6000}
    policy = fit(
        "Recall-v0", env_kwargs=kwargs, policy={"memory": memory, "memory_size": 16}, **settings
    )
    assert mean_return(policy, tasks.Recall(**kwargs)) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"network": tasks.Noisy},
        {
            "estimator": "action_value",
            "action_value": {"minibatches": 24, "hidden_sizes": [64, 64], "gae_share": 0},
        },
        {
            "estimator": "action_value",
            "action_value": {
                "minibatches": 8,
                "hidden_sizes": [64],
                "gae_share": 0.5,
                "replayed_states": 0,
            },
        },
    ],
)
def test_steering(settings, fit):
    """Standing still earns about -25, and going straight home about -2."""
    policy = fit("Walk-v0", total_steps=10_000, batch_size=256, gamma=0.9, **settings)
    assert mean_return(policy, "Walk-v0") > -4


@pytest.mark.parametrize(
    ("env", "goal"),
    [("CartPole-v1", 475), pytest.param("Pendulum-v1", -250, marks=pytest.mark.slow)],
)
def test_real_training_stays_in_the_trust_region(env, goal):
    policy = trpo.fit(env, preset="none", total_steps=70_000, workers=1, device="cpu")
    assert mean_return(policy, gymnasium.make(env), 50) >= goal
    kls, limits = (scalars(policy.run_dir, f"trust_region/{tag}") for tag in ("kl", "max_kl"))
    assert len(kls) == Checkpoint.read(policy.run_dir).progress.updates
    assert all(kl <= limit for kl, limit in zip(kls, limits, strict=True))


class PaysOnce(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(3)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(8), {}

    def step(self, action):
        self.steps += 1
        return self.np_random.integers(8), float(self.steps == 40), self.steps % 8 == 0, False, {}


def test_the_critics_noise_does_not_move_a_policy_that_is_waiting_for_a_reward(fit, capsys):
    policy = fit(PaysOnce, total_steps=2048)
    kls = scalars(policy.run_dir, "trust_region/kl")
    assert [update for update, kl in enumerate(kls) if kl] == [1]
    assert "no reward" in capsys.readouterr().err
