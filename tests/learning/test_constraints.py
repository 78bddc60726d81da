"""Training under constraints."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from compute.test_ranks import torchrun
from gymnasium import spaces
from scipy.optimize import linprog
from support import SMALL_ARGUMENTS, assert_same_run, command, saved_steps, scalars, summary
from tasks import Recall, Shop

import trpo

STATES, ACTIONS, GOES_ON = 4, 3, 0.8


class Table(gymnasium.Env):
    """A random finite problem, in which the actions that pay more cost more."""

    observation_space, action_space = spaces.Discrete(STATES), spaces.Discrete(ACTIONS)

    def __init__(self):
        generator = np.random.default_rng(0)
        self.moves = generator.dirichlet(np.ones(STATES), (STATES, ACTIONS))
        self.rewards = generator.random((STATES, ACTIONS))
        self.costs = 0.7 * self.rewards**2 + 0.3 * generator.random((STATES, ACTIONS))
        self.bounds = self.moves.cumsum(-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        taken, (move, end) = (self.state, action), self.np_random.random(2)
        self.state = int(self.bounds[taken][:-1].searchsorted(move))
        return self.state, self.rewards[taken], end > GOES_ON, False, {"cost": self.costs[taken]}

    def optimum(self, limit):
        """The linear program over how often each action is taken in each state."""
        flow = np.eye(STATES).repeat(ACTIONS, 1) - GOES_ON * self.moves.reshape(-1, STATES).T
        limits = self.costs.reshape(1, -1), [limit]
        return -linprog(-self.rewards.ravel(), *limits, flow, np.eye(STATES)[0]).fun

    def exactly(self, chances):
        moves = GOES_ON * np.einsum("sa,sat->st", chances, self.moves)
        visits = np.linalg.solve(np.eye(STATES) - moves.T, np.eye(STATES)[0])[:, None] * chances
        return (visits * self.rewards).sum(), (visits * self.costs).sum()


@pytest.mark.slow
def test_a_table_ends_at_its_linear_programs_optimum():
    table, limit = Table(), 1.8
    assert table.optimum(limit) < 0.95 * table.optimum(100)
    policy = trpo.fit(Table, constraints={"cost": limit}, total_steps=300_000, workers=1)
    earned, cost = table.exactly(policy.probabilities(np.arange(STATES)))
    assert earned == pytest.approx(table.optimum(limit), rel=0.02)
    assert cost <= 1.01 * limit


def test_a_limit_that_cannot_be_met_ends_at_the_least_violation(capsys):
    policy = trpo.fit(Table, constraints={"cost": 0.01}, total_steps=30_000, workers=1)
    table = Table()
    cheapest = table.exactly(np.eye(ACTIONS)[table.costs.argmin(1)])[1]
    assert table.exactly(policy.probabilities(np.arange(STATES)))[1] < 1.05 * cheapest
    assert "found no policy within its limits" in capsys.readouterr().err
    assert summary(policy.run_dir)["within_limits"] is False
    assert np.mean(scalars(policy.run_dir, "constraint/recovery")) > 0.9


@pytest.mark.parametrize("estimator", ["gae", pytest.param("action_value", marks=pytest.mark.slow)])
def test_two_limits_hold_and_resume_is_exact(estimator, fit):
    settings = {"constraints": {"cost": 3, "time": 400}, "estimator": estimator, "workers": 2}
    settings |= {"total_steps": 10_240, "batch_size": 256, "action_value": {"minibatches": 16}}
    fit("Shop-v0", evaluation={"episodes": 20}, run_dir="whole", **settings)
    result = summary("whole")
    assert max(result["eval_cost_mean"], result["eval_sampled_cost_mean"]) < 3.6
    assert result["eval_return_mean"] > -17
    assert set(scalars("whole", "constraint/cost/limit")) == {3}
    assert max(scalars("whole", "constraint/cost/multiplier")) > 0 or estimator != "gae"
    stop = {"callback": lambda update: update.steps > 9000 and update.stop()}
    fit("Shop-v0", run_dir="broken", **stop, **settings)
    trpo.fit(resume="broken")
    assert_same_run("whole", "broken")


def test_a_run_with_no_evaluation_says_that_it_is_over_its_limit(fit):
    fit("Shop-v0", constraints={"cost": -1}, total_steps=2048, run_dir="run")
    assert summary("run")["within_limits"] is False


class SixValues(Recall):
    """Safety-Gymnasium's form. Action 1 costs 1."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + float(action), float(action), *rest


gymnasium.register("SixValues-v0", SixValues, max_episode_steps=9)


def test_six_values_with_memory_and_masks(fit):
    settings = {"env_kwargs": {"masked": True}, "policy": {"memory": "gru"}, "total_steps": 5120}
    policy = fit("SixValues-v0", constraints={"cost": 1.5}, **settings)
    assert np.mean(scalars(policy.run_dir, "episode/cost")[-10:]) == pytest.approx(1.4, abs=0.3)


@pytest.mark.slow
def test_ranks_commands_and_export():
    own = ["env=tasks:Shop-v0", "constraints.cost=3", "total_steps=512", *SMALL_ARGUMENTS]
    assert "in deterministic play" in torchrun("-m", "trpo.train", *own, "run_dir=run").stderr
    assert scalars("run", "constraint/cost/estimate")[0] == pytest.approx(
        scalars("run", "episode/cost")[0], rel=0.2
    )
    scores = json.loads(command("evaluate", "run=run", "trust_code=true").stdout)
    assert scores["cost_mean"] < scores["sampled_cost_mean"]
    command("plot", "runs=run", "tag=episode/cost", "output=cost.svg")
    assert "limit 3" in Path("cost.svg").read_text()
    trpo.export_onnx(trpo.load("run"), "policy.onnx")


class Spoiled(Shop):
    steps = 0

    def step(self, action):
        *result, info = super().step(action)
        self.steps += 1
        return *result, info | ({"cost": np.nan} if self.steps == 40 else {})


def test_bad_costs_are_named_and_nothing_is_lost(fit):
    with pytest.raises(trpo.UsageError, match="never had price; its keys are cost"):
        fit("Shop-v0", constraints={"price": 1})
    with pytest.raises(trpo.UsageError, match=r"did not end in .* give it a time limit"):
        fit("Shop-v0", env_kwargs={"length": -1}, constraints={"cost": 1})
    with pytest.raises(trpo.RunError, match="step 157: the info's cost is not finite"):
        fit(Spoiled, constraints={"cost": 1}, run_dir="run")
    assert saved_steps("run") == 128


def test_a_best_within_the_limits_ships_over_a_final_policy_that_is_not(fit):
    def spoil(update):
        if update.steps == 384:
            update.policy.network.output.bias.data += 5

    evaluation = {"episodes": 5, "every": 128}
    policy = fit("Shop-v0", constraints={"cost": 9}, evaluation=evaluation, callback=spoil)
    result = summary(policy.run_dir)
    assert (result["shipped"], result["within_limits"]) == ("best", True)
    assert result["eval_cost_mean"] > 9
