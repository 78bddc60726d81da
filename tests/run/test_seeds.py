"""Several seeds in one command."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    ROOT,
    SMALL_ARGUMENTS,
    assert_same_run,
    command,
    finish,
    saved_steps,
    start,
    summary,
    wait_until,
)

import trpo


def test_each_seed_is_the_run_that_it_would_be_alone(fit):
    policies = fit("Walk-v0", seeds=[3, 1], evaluation={"episodes": 2}, run_dir="all")
    assert [policy.run_dir for policy in policies] == [Path("all/seed-3"), Path("all/seed-1")]
    fit("Walk-v0", seed=1, evaluation={"episodes": 2}, run_dir="one")
    assert_same_run("one", "all/seed-1")
    scores = [summary(policy.run_dir)["eval_return_mean"] for policy in policies]
    assert json.loads(Path("all/seeds.json").read_text())["mean"] == pytest.approx(np.mean(scores))
    with pytest.raises(trpo.UsageError, match="already holds a run"):
        fit("Walk-v0", seeds=[3, 1], run_dir="all")


AUTOGRAD_WITH_THREADS = """
import torch, trpo

def nest(depth):
    with torch.enable_grad():
        value = torch.ones((), requires_grad=True)
        value.register_hook(lambda _: nest(depth - 1) if depth else None)
        (2 * value).backward()

nest(70)
trpo.fit("CartPole-v1", seeds=[0, 1], total_steps=256, batch_size=128, run_dir="all")
"""


def test_seeds_train_after_autograd_has_started_threads():
    """Any backward pass starts them where there is a GPU, and a deeply nested one does anywhere."""
    subprocess.run([sys.executable, "-c", AUTOGRAD_WITH_THREADS], check=True)
    assert saved_steps("all/seed-0") == saved_steps("all/seed-1") == 256


def test_a_python_callback_sees_every_seed(fit):
    seen = []
    fit("Walk-v0", seeds=range(2), callback=lambda update: seen.append(update.policy.settings.seed))
    assert seen == [0] * 4 + [1] * 4


@pytest.mark.slow
def test_a_signal_saves_every_seed_and_resume_finishes_them_all():
    slow = ["env=tasks:Faulty-v0", "env_kwargs={fault:none,pause:0.001}", "checkpoint.every=1"]
    own = ["seeds=[0,1,2]", "total_steps=2048", "run_dir=all", *SMALL_ARGUMENTS]
    process = start("trpo.train", *slow, *own)
    wait_until(lambda: saved_steps("all/seed-0") > 0)
    process.send_signal(signal.SIGTERM)
    errors = finish(process, 143).stderr
    assert "Saved at step" in errors
    assert "resume=all trust_code=true" in errors
    assert "would import" in command("train", "resume=all", status=2).stderr
    command("train", "resume=all", "trust_code=true")
    assert [summary(f"all/seed-{seed}")["steps"] for seed in range(3)] == [2048] * 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"seeds": [1, 1]}, "twice"), ({"seeds": []}, "seeds"), ({"env_kwargs": {"x": 1}}, "'x'")],
)
def test_wrong_settings_leave_nothing_behind(settings, cause, fit):
    with pytest.raises(trpo.UsageError, match=cause):
        fit("Walk-v0", run_dir="all", **{"seeds": [0, 1, 2]} | settings)
    assert not Path("all").exists()


@pytest.mark.slow
def test_the_optuna_example_tunes_the_mean_over_seeds():
    text = (ROOT / "docs/workflow.md").read_text()
    example = text[text.index("python -m trpo.train -m hydra/sweeper=optuna") :].split("```")[0]
    words = [word.strip("'") for word in example.replace("\\\n", "").split()[3:]]
    quick = ["hydra.sweeper.n_trials=2", "total_steps=256", "run_dir=tuning", *SMALL_ARGUMENTS]
    names = {word.partition("=")[0] for word in quick}
    command("train", *(word for word in words if word.partition("=")[0] not in names), *quick)
    means = [json.loads(path.read_text())["mean"] for path in Path("tuning").glob("*/seeds.json")]
    assert len(means) == 2
    assert f"best_value: {max(means)}" in Path("tuning/optimization_results.yaml").read_text()
