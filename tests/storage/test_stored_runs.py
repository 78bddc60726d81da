"""Opening runs: old ones, broken ones and other people's."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tasks
import torch
from support import TESTS, assert_same_run, command, events, saved_steps, scalars, summary

import trpo
from trpo import evaluate, export, plot
from trpo.reporting.history import find_groups
from trpo.storage.checkpoint import Checkpoint
from trpo.storage.tensor_files import read_tensors, write_tensors

LATEST = Path("run/checkpoints/latest.safetensors")


STORED = sorted(path.parent for path in TESTS.glob("fixtures/*/*/expected.json"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_format_opens_evaluates_exports_plots_and_resumes(stored, capsys):
    shutil.copytree(stored, "run")
    expected = json.loads(Path("run/expected.json").read_text())
    policy = trpo.load("run", "latest", trust_code=True)
    action, state = policy.predict(**expected["predict"])
    np.testing.assert_allclose(action, expected["action"], atol=1e-5)
    if state is not None:
        np.testing.assert_allclose(state, expected["state"], atol=1e-5)
    replayed = 32 if stored.match("format-2/pendulum") else 0
    assert policy.settings.action_value.replayed_states == replayed

    evaluate.command(["run=run", "checkpoint=latest", "episodes=2", "trust_code=true"])
    assert json.loads(capsys.readouterr().out)["episodes"] == 2
    export.command(["run=run", "trust_code=true"])
    plot.command(["runs=run", "tag=critic/loss"])
    assert policy.settings.env in capsys.readouterr().out
    assert Path("run/policy.onnx").stat().st_size and Path("curves.png").stat().st_size

    steps, updates = saved_steps("run"), len(scalars("run", "critic/loss"))
    trpo.fit(resume="run", total_steps=steps + 1, trust_code=True)
    assert "could not be restored" not in capsys.readouterr().err
    assert saved_steps("run") > steps
    assert len(scalars("run", "critic/loss")) == updates + 1


def test_seeds_of_two_formats_form_one_curve():
    shutil.copytree(TESTS / "fixtures" / "format-1" / "pendulum", "runs/old")
    trpo.fit(config="runs/old/config.yaml", run_dir="runs/new", seed=1)
    (group,) = find_groups([Path("runs")])
    assert len(group.runs) == 2


def rewrite(**changes):
    tensors, metadata = read_tensors(LATEST)
    write_tensors(LATEST, tensors, metadata | changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: LATEST.write_bytes(LATEST.read_bytes()[:-9]), "truncated"),
        (lambda: LATEST.write_bytes(b""), "truncated"),
        (lambda: torch.save({"weight": torch.ones(1)}, LATEST), "not a checkpoint"),
        (lambda: LATEST.write_bytes(safetensors.torch.save({"a": torch.ones(1)})), "not a trpo"),
        (lambda: rewrite(format_version="4"), "version 4.*upgrade trpo"),
        (lambda: rewrite(settings="{"), "damaged"),
        (lambda: rewrite(settings="[]"), "damaged"),
        (lambda: rewrite(action_space="[]"), "damaged"),
        (lambda: shutil.rmtree(LATEST.parent), "there is no run at run"),
    ],
)
def test_a_broken_file_is_explained(damage, message, fit):
    fit("CartPole-v1", run_dir="run", total_steps=1)
    damage()
    with pytest.raises(trpo.UsageError, match=message):
        trpo.load("run")


def test_best_is_the_best_evaluation(fit):
    seen = {}
    fit(
        "CartPole-v1",
        run_dir="run",
        total_steps=1024,
        evaluation={"every": 128, "episodes": 2},
        callback=lambda u: seen.update({u.steps: u.policy.network.output.weight.clone()}),
    )
    _, steps = max((event.value, event.step) for event in events("run").Scalars("eval/return"))
    assert torch.equal(trpo.load("run", "best").network.output.weight, seen[steps])


STRANGER = """
import pathlib, gymnasium, tasks
pathlib.Path("ran").touch()
gymnasium.register("Strange-v0", tasks.Walk)
Wrapper, Network = tasks.Doubled, tasks.Noisy
"""


@pytest.fixture
def stranger(monkeypatch):
    Path("stranger.py").write_text(STRANGER)
    monkeypatch.syspath_prepend(".")
    yield
    sys.modules.pop("stranger", None)


@pytest.mark.parametrize(
    ("key", "value", "typed"),
    [
        ("env", "stranger:Strange-v0", "stranger:Strange-v0"),
        pytest.param(
            "wrappers",
            [{"_target_": "stranger.Wrapper"}],
            "[{_target_:stranger.Wrapper}]",
            marks=pytest.mark.slow,
        ),
        ("network", "stranger:Network", "stranger:Network"),
    ],
)
def test_a_run_imports_nothing_unless_it_is_named_again(key, value, typed, fit, stranger):
    fit(**{"env": "Pendulum-v1", key: value}, run_dir="run")
    Path("ran").unlink()
    del sys.modules["stranger"]
    refusal = command("evaluate", "run=run", status=2).stderr
    assert f"{key}={typed}" in refusal
    assert "python -m trpo.evaluate run=run trust_code=true" in refusal
    with pytest.raises(trpo.UsageError, match="trust_code=true"):
        trpo.fit(resume="run")
    command("evaluate", "run=run", f"{key}=", status=2)
    if key == "network":
        with pytest.raises(trpo.UsageError, match="trust_code=true"):
            trpo.load("run")
    else:
        trpo.load("run")
    assert not Path("ran").exists()
    command("evaluate", "run=run", "episodes=1", f"{key}={typed}")
    assert Path("ran").exists()


def test_a_run_cannot_vouch_for_itself(fit, stranger):
    fit("Pendulum-v1", network="stranger:Network", trust_code=True, run_dir="run")
    for attempt in (lambda: trpo.fit(resume="run"), lambda: trpo.load("run")):
        with pytest.raises(trpo.UsageError, match="would import stranger:Network"):
            attempt()
    with pytest.raises(trpo.UsageError, match="would import"):
        trpo.fit(config="run/config.yaml", run_dir="other")
    assert trpo.fit(resume="run", trust_code=True, total_steps=640).run_dir == Path("run")


def test_stored_settings_are_never_interpolated(fit):
    fit("Walk-v0", env_kwargs={"style": "${oc.env:HOME}"}, run_dir="run")
    assert trpo.fit(resume="run", total_steps=640).settings.env_kwargs == {
        "style": "${oc.env:HOME}"
    }


def test_evaluate_scores_what_training_scored(fit):
    fit("Pendulum-v1", run_dir="my runs/é=1", evaluation={"episodes": 3})
    result = json.loads(
        command("evaluate", "run=my runs/é=1", "episodes=3").stdout.splitlines()[-1]
    )
    assert result["return_mean"] == pytest.approx(summary("my runs/é=1")["eval_return_mean"])
    assert (result["episodes"], result["length_mean"]) == (3, 200)
    assert result["return_std"] > 0


def test_stable_baselines_can_evaluate_a_policy(fit):
    evaluation = pytest.importorskip("stable_baselines3.common.evaluation")
    policy = fit(
        "Recall-v0", policy={"memory": "gru"}, num_envs=32, batch_size=512, total_steps=6000
    )
    assert evaluation.evaluate_policy(policy, tasks.Recall(), warn=False) == (1, 0)


def test_infinite_arguments_are_stored_as_they_are(fit):
    fit("Walk-v0", env_kwargs={"length": float("inf")}, run_dir="run")
    assert trpo.load("run").settings.env_kwargs == {"length": float("inf")}


def zero_a_block(path):
    content = bytearray(path.read_bytes())
    content[-6000:-1904] = bytes(4096)
    path.write_bytes(content)


def test_damage_is_refused_and_names_what_is_whole(fit):
    fit("CartPole-v1", run_dir="run")
    zero_a_block(LATEST)
    with pytest.raises(trpo.UsageError, match=r"damaged.*checkpoint=best is whole, from step 512"):
        trpo.load("run")
    zero_a_block(LATEST.with_stem("best"))
    with pytest.raises(trpo.UsageError, match="damaged"):
        trpo.fit(resume="run")


def test_weights_that_are_not_numbers_are_damage_in_any_format():
    shutil.copytree(TESTS / "fixtures/format-2/blackjack", "run")
    tensors, metadata = read_tensors(LATEST)
    tensors["agent.policy.network.output.bias"][0] = torch.nan
    LATEST.write_bytes(safetensors.torch.save(tensors, metadata))
    with pytest.raises(trpo.UsageError, match=r"damaged.*output.bias is not finite"):
        trpo.load("run")


@pytest.mark.parametrize("damage", [Path.unlink, zero_a_block])
def test_a_run_goes_on_from_best_as_if_unbroken(damage, fit, capsys):
    own = {"replay_size": 200, "minibatches": 2, "gae_share": 0.9}
    settings = {"estimator": "action_value", "action_value": own, "total_steps": 1280}
    settings |= {"evaluation": {"episodes": 1, "every": 256}, "checkpoint": {"every": 128}}
    fit("Worsening-v0", run_dir="run", **settings)
    shutil.copytree("run", "whole")
    damage(LATEST)
    assert Checkpoint.read("run", "best").progress.steps < 1000
    trpo.fit(run_dir="run", resume="auto")
    assert "goes on from best" in capsys.readouterr().err
    assert_same_run("whole", "run")


def test_a_damaged_replay_is_refused(fit):
    fit("Walk-v0", run_dir="run", estimator="action_value", action_value={"minibatches": 1})
    zero_a_block(next(Path("run").glob("checkpoints/replay-*")))
    with pytest.raises(trpo.UsageError, match=r"replay-.* is damaged"):
        trpo.fit(resume="run")


def test_a_failed_first_save_claims_no_checkpoint(fit, monkeypatch, capsys):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(trpo.RunError, match="No space left"):
        fit("CartPole-v1")
    assert "Resume with" not in capsys.readouterr().err
