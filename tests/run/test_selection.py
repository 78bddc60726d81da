"""Which policy is best, and which one ships."""

import json

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import summary

import trpo
from trpo import evaluate
from trpo.compute.seeding import derive_seed
from trpo.storage.checkpoint import Checkpoint


class Gamble(gymnasium.Env):
    """Action 0 pays 1. Action 1 pays `usual` in the usual evaluation episodes, else `other`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, usual, other):
        self.usual, self.other = usual, other

    def reset(self, *, seed=None, options=None):
        self.is_usual = seed in USUAL_SEEDS
        return np.float32([0]), {}

    def step(self, action):
        return (
            np.float32([0]),
            (self.usual if self.is_usual else self.other) if action else 1.0,
            True,
            False,
            {},
        )


USUAL_SEEDS = {derive_seed(0, "evaluation", number) for number in range(4)}
gymnasium.register("Gamble-v0", Gamble)


def gamble(fit, usual, other, **settings):
    """The first evaluation meets a policy that takes action 0, and later ones action 1."""

    def force(update):
        update.policy.network.output.bias.data[:] = torch.tensor(
            [0.0, 99 if update.steps > 128 else -99]
        )

    evaluation = {"episodes": 4, "every": 256}
    return fit(
        "Gamble-v0",
        env_kwargs={"usual": usual, "other": other},
        run_dir="run",
        callback=force,
        **{"evaluation": evaluation} | settings,
    )


def actions(*policies):
    return [int(policy.predict([0.0])[0]) for policy in policies]


def test_a_policy_that_got_clearly_worse_does_not_ship(fit, capsys):
    policy = gamble(fit, 0.0, 0.0)
    assert "played clearly better" in capsys.readouterr().err
    assert actions(
        policy, trpo.load("run"), trpo.load("run", "latest"), trpo.fit(resume="run")
    ) == [0, 0, 1, 0]
    assert (summary("run")["eval_return_mean"], summary("run")["shipped"]) == (0, "best")
    evaluate.command(["run=run"])
    assert json.loads(capsys.readouterr().out)["return_mean"] == 1


def test_a_policy_that_is_only_unlucky_in_the_usual_episodes_ships(fit):
    assert actions(gamble(fit, 0.0, 1.0), trpo.load("run"), trpo.load("run", "best")) == [1, 1, 0]


@pytest.mark.parametrize(("other", "best"), [(0.5, 0), (1.01, 1)])
def test_a_near_tie_is_settled_on_fresh_episodes(other, best, fit):
    gamble(fit, 1.01, other)
    assert actions(trpo.load("run", "best")) == [best]


def test_best_goes_by_one_measure_at_a_time(fit):
    gamble(fit, 0.5, 9.0, evaluation={"episodes": 0})
    assert Checkpoint.read("run").progress.best_return == 9
    trpo.fit(resume="run", total_steps=640, evaluation={"episodes": 4})
    assert Checkpoint.read("run").progress.best_return == 0.5
    trpo.fit(resume="run", total_steps=768, evaluation={"episodes": 0})
    assert Checkpoint.read("run").progress.best_return == 9


def test_a_task_that_needs_a_random_policy_says_so(fit, capsys):
    class Alternate(Gamble):
        def reset(self, *, seed=None, options=None):
            self.taken = []
            return super().reset()

        def step(self, action):
            self.taken.append(action)
            return (
                np.float32([0]),
                float(len(set(self.taken)) - 1),
                len(self.taken) == 16,
                False,
                {},
            )

    fit(lambda: Alternate(0, 0), evaluation={"episodes": 2})
    assert "far above deterministic play" in capsys.readouterr().err
