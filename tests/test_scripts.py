"""The score benchmark, as a user runs it."""

from pathlib import Path

import numpy as np
import pytest
from support import ROOT, finish, saved_steps, start, summary

import trpo


@pytest.mark.slow
def test_the_score_benchmark_continues_a_stopped_run_and_repeats_none():
    def benchmark():
        arguments, variables = ["CartPole-v1", "--seeds=7"], {"PYTHONPATH": f"{ROOT}/scripts"}
        return finish(start("benchmark_scores", *arguments, variables=variables))

    def interrupt(_):
        raise KeyboardInterrupt

    run = Path("runs/scores/CartPole-v1/gae/seed-7")
    with pytest.raises(KeyboardInterrupt):
        trpo.fit("CartPole-v1", seed=7, run_dir=run, workers=1, callback=interrupt)
    assert saved_steps(run) == 1024

    first, second = benchmark(), benchmark()
    score = summary(run)["eval_return_mean"]
    assert f"| CartPole-v1 | gae | 100,352 | 7 | {score:.0f} |" in first.stdout
    assert "finished" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_the_suites_report_against_figures_worked_by_hand(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from suite.report import report
    from suite.tasks import Task

    def peer(name, final):
        return {
            "task": "A-v0",
            "steps": 100,
            "peer": name,
            "final_return": final,
            "curve": [None, 10],
        }

    curves = [np.array([[25.0, 50, 100], [20, 30, final]]) for final in (40, 60)]
    text = report({Task("A-v0", 100, True): curves}, [peer("one", 20), peer("two", 30)])
    assert "| A-v0 | 100 | 50.00 ± 14.14 (2) | 30.00 (1), two | 0.50 |" in text.split("Held out")[1]
    assert "mean score is 2.00 (1.50 to 2.50)" in text
