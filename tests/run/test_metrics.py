"""Metrics from `info`, and evaluation in another environment."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL_ARGUMENTS, command, saved_steps, scalars, summary
from tasks import Doubled, Shop, Walk

import trpo
from trpo.rollout.totals import tally
from trpo.storage.checkpoint import Checkpoint

REDUCTIONS = {"sum": sum, "mean": np.mean, "last": lambda x: x[-1], "max": max, "min": min}


@given(st.integers(0, 9999), st.sampled_from(list(REDUCTIONS)))
def test_reductions_against_a_plain_loop(seed, how):
    generator = np.random.default_rng(seed)
    values = np.where(generator.random((24, 3)) < 0.4, np.nan, generator.normal(size=(24, 3)))
    ended, carried, found, wanted = generator.random((24, 3)) < 0.25, {}, [], []
    for part in np.split(np.arange(24), 4):
        signals = {"reward": np.ones((6, 3)), "length": np.ones((6, 3)), "info.x": values[part]}
        finished, carried = tally(carried, signals, ended[part], {"x": how})
        found += finished["x"].tolist()
    for column, ends in zip(values.T, ended.T, strict=True):
        for episode in np.split(column, np.flatnonzero(ends) + 1)[:-1]:
            told = episode[~np.isnan(episode)]
            wanted.append(REDUCTIONS[how](told) if len(told) or how == "sum" else np.nan)
    np.testing.assert_allclose(np.sort(found), np.sort(wanted), atol=1e-12)


def test_metrics_reach_every_output():
    metrics = ["metrics.time=mean", "metrics.stats.level=max", "evaluation.metric=is_success"]
    own = ["env=tasks:Shop-v0", "total_steps=256", "run_dir=run", *SMALL_ARGUMENTS]
    console = command("train", *own, *metrics).stderr
    assert "time 13" in console
    assert set(scalars("run", "episode/time")) == set(scalars("run", "eval/time")) == {13}
    assert 0 <= scalars("run", "episode/is_success")[-1] <= 1
    assert (summary("run")["eval_time_mean"], summary("run")["eval_stats.level_mean"]) == (13, 1)
    evaluated = json.loads(command("evaluate", "run=run", "episodes=2", "trust_code=true").stdout)
    assert evaluated["time_mean"] == 13
    assert evaluated["is_success_mean"] == summary("run")["eval_is_success_mean"]
    assert "eval_time" in command("plot", "runs=run", "tag=episode/time").stdout


def test_best_and_stopping_go_by_the_metric(fit):
    evaluation = {"episodes": 64, "every": 128, "metric": "cost"}
    fit("Shop-v0", metrics={"cost": "sum"}, evaluation=evaluation, total_steps=1024, run_dir="a")
    costs, best = scalars("a", "eval/cost"), Checkpoint.read("a", "best").progress
    assert best.eval_metrics["cost"] == pytest.approx(max(costs), rel=0.05)
    goal = {"stop_at_return": 0.99 * costs[2], "total_steps": 1024}
    fit("Shop-v0", metrics={"cost": "sum"}, evaluation=evaluation, run_dir="b", **goal)
    assert saved_steps("b") <= 384


@pytest.mark.parametrize(
    "env", ["Shop-v0", lambda: gymnasium.make_vec("Shop-v0", 4), partial(Shop, length=2100)]
)
def test_a_key_that_never_comes_is_named_beside_those_that_did(env, fit):
    with pytest.raises(trpo.UsageError, match=r"never had fuel; its keys are cost, is_success"):
        fit(env, metrics={"fuel": "sum"}, batch_size=1024, total_steps=10**6)


def test_a_metric_must_be_logged_to_be_gone_by(fit):
    with pytest.raises(trpo.UsageError, match=r"add metrics\.cost=last"):
        fit("Shop-v0", evaluation={"metric": "cost"})


@pytest.mark.parametrize(
    ("evaluation", "factor"),
    [
        ({"env_kwargs": {"level": 3}}, 3),
        ({"wrappers": [Doubled]}, 2),
        ({"env": partial(Shop, 5)}, 5),
        ({"env": "Walk-v0"}, 1),
    ],
)
def test_evaluation_has_its_own_environment(evaluation, factor, fit):
    fit("Shop-v0", env_kwargs={"length": 5}, evaluation={"episodes": 3}, run_dir="own")
    other = {"episodes": 3} | evaluation
    fit("Shop-v0", env_kwargs={"length": 5}, evaluation=other, run_dir="other")
    assert scalars("own", "episode/return") == scalars("other", "episode/return")
    wanted = factor * summary("own")["eval_return_mean"]
    assert summary("other")["eval_return_mean"] == pytest.approx(wanted)


def test_the_evaluate_command_plays_where_the_run_evaluated(fit):
    evaluation = {"episodes": 3, "env_kwargs": {"level": 3}, "deterministic": False}
    fit("tasks:Shop-v0", evaluation=evaluation, run_dir="run")
    again = command("evaluate", "run=run", "episodes=3", "trust_code=true").stdout
    assert json.loads(again)["return_mean"] == pytest.approx(summary("run")["eval_return_mean"])


def test_other_spaces_are_refused_before_training(fit):
    with pytest.raises(trpo.UsageError, match="can't evaluate in CartPole-v1"):
        fit(Walk, evaluation={"env": "CartPole-v1"}, run_dir="run")
    assert not Path("run").exists()


def test_a_stored_evaluation_environment_needs_trust(fit):
    fit("Walk-v0", evaluation={"episodes": 1, "env": "tasks:Shop-v0"}, run_dir="run")
    with pytest.raises(trpo.UsageError, match=r"evaluation\.env=tasks:Shop-v0"):
        trpo.fit(resume="run")
