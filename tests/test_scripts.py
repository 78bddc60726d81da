"""The score benchmark, as a user runs it."""

from pathlib import Path

import pytest
from support import ROOT, finish, saved_steps, start, summary

import trpo


def test_the_score_benchmark_continues_a_stopped_run_and_repeats_none():
    def benchmark():
        arguments, variables = ["CartPole-v1", "--seeds=7"], {"PYTHONPATH": f"{ROOT}/scripts"}
        return finish(start("benchmark_scores", *arguments, variables=variables))

    def interrupt(_):
        raise KeyboardInterrupt

    run = Path("runs/scores/CartPole-v1/gae/seed-7")
    with pytest.raises(KeyboardInterrupt):
        trpo.fit("CartPole-v1", seed=7, run_dir=run, workers=1, callback=interrupt)
    assert saved_steps(run) == 2048

    first, second = benchmark(), benchmark()
    score = summary(run)["eval_return_mean"]
    assert f"| CartPole-v1 | gae | 100,352 | 7 | {score:.0f} |" in first.stdout
    assert "finished" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")
