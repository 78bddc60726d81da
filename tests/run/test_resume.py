"""A stopped run goes on exactly as if it had never stopped."""

import shutil
from pathlib import Path

import pytest
import tasks
import torch
from support import assert_same_run, events, mean_return, saved_steps, scalars, summary
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trpo
from trpo.learning.agent import Agent
from trpo.learning.replay import Replay
from trpo.rollout import episodes
from trpo.run.selection import Selector
from trpo.settings.trees import merge
from trpo.storage import saving
from trpo.storage.checkpoint import Checkpoint

SCHEDULED = {
    "total_steps": 1024,
    "trust_region": {"max_kl": 0.03, "final_max_kl": 0.01},
    "evaluation": {"every": 256, "episodes": 2},
    "checkpoint": {"every": 256},
}
ACTION_VALUE = {"estimator": "action_value", "action_value": {"replay_size": 300, "minibatches": 3}}
CASES = {
    "plain": ("CartPole-v1", {}),
    "workers and memory": ("CartPole-v1", {"workers": 2, "policy": {"memory": "lstm"}}),
    "long episodes": ("Pendulum-v1", {}),
    "masks and images": ("Recall-v0", {"env_kwargs": {"image": True, "masked": True}}),
    "action value": ("Walk-v0", ACTION_VALUE),
    "replayed states": ("Walk-v0", merge(ACTION_VALUE, {"action_value": {"replayed_states": 50}})),
    "discrete action value": ("CartPole-v1", ACTION_VALUE),
    "own code": (lambda: tasks.Walk(), {"network": tasks.Noisy, "wrappers": [tasks.Doubled]}),
}


def interrupt_after(monkeypatch, owner, method, calls):
    """Ctrl-C just as the method's work is done, when most has changed and nothing is recorded."""
    original, remaining = getattr(owner, method), iter(range(calls - 1, -99, -1))

    def interrupting(*arguments, **options):
        result = original(*arguments, **options)
        if next(remaining) == 0:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, method, interrupting)


def assert_same_history(first, second):
    assert_same_run(first, second)
    for tag in ("trust_region/kl", "episode/return", "eval/return"):
        one, other = (
            [(e.step, e.value) for e in events(run).Scalars(tag)] for run in (first, second)
        )
        assert one == other
    best = [Checkpoint.read(run, "best").progress.steps for run in (first, second)]
    assert best[0] == best[1]


@pytest.mark.parametrize("case", CASES)
def test_stopped_in_an_update_and_in_an_evaluation(case, fit, monkeypatch):
    env, settings = CASES[case]
    fit(env, run_dir="whole", **SCHEDULED, **settings)
    for stop in [(Agent, "update", 1), (Agent, "update", 4), (Selector, "_best_scores", 2)]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(patch, *stop)
            fit(env, run_dir="broken", resume="auto", **SCHEDULED, **settings)
    assert saved_steps("broken") == 768
    fit(env, run_dir="broken", resume="auto", **SCHEDULED, **settings)
    assert_same_history("whole", "broken")


def test_events_after_the_checkpoint_are_taken_back(fit):
    def keep_early_checkpoint(update):
        if update.steps == 384:
            shutil.copytree("run/checkpoints", "early")

    fit("CartPole-v1", run_dir="run", callback=keep_early_checkpoint, **SCHEDULED)
    shutil.copytree("run", "my runs/é=1 [copy]")
    shutil.copytree("early", "my runs/é=1 [copy]/checkpoints", dirs_exist_ok=True)
    assert saved_steps("my runs/é=1 [copy]") == 256
    trpo.fit(resume="my runs/é=1 [copy]")
    assert_same_history("run", "my runs/é=1 [copy]")


def test_an_extended_run_holds_the_final_limit(fit):
    fit("CartPole-v1", run_dir="run", **SCHEDULED | {"total_steps": 256})
    trpo.fit(resume="run", total_steps=512.0)
    assert scalars("run", "trust_region/max_kl") == pytest.approx([0.02, 0.01, 0.01, 0.01])
    assert summary("run")["steps"] == 512


def test_repeating_a_finished_run_changes_nothing(fit):
    def contents():
        files = [*Path("run").glob("events*"), Path("run/summary.json")]
        return {path: path.read_bytes() for path in files}

    fit("CartPole-v1", run_dir="run", resume="auto", **SCHEDULED)
    before = contents()
    fit("CartPole-v1", run_dir="run", resume="auto", **SCHEDULED)
    assert contents() == before


@pytest.mark.parametrize(
    ("env", "settings", "longest"),
    [
        ("Walk-v0", {"env_kwargs": {"style": "unseeded"}}, 999),
        ("Pendulum-v1", {}, 40),
        ("Counter-v0", {"backend": "native", "env_kwargs": {"length": 999}}, 999),
    ],
)
def test_episodes_that_cannot_be_restored_begin_again(
    env, settings, longest, fit, capsys, monkeypatch
):
    monkeypatch.setattr(episodes, "LONGEST_REPLAY", longest)
    fit(env, run_dir="run", **settings)
    trpo.fit(resume="run", total_steps=640)
    assert "4 episodes in progress could not be restored" in capsys.readouterr().err
    assert saved_steps("run") == 640
    assert Checkpoint.read("run").tensors["episodes.totals.length"].max() <= 32


def test_another_layout_goes_on_and_says_so(fit, capsys):
    fit("Pendulum-v1", run_dir="run")
    trpo.fit(resume="run", total_steps=640, workers=2)
    assert "workers 1, so results may differ" in capsys.readouterr().err
    assert Checkpoint.read("run").tensors["episodes.totals.length"].tolist() == [160] * 4


@pytest.mark.parametrize(
    "change", [{"gamma": 0.5}, {"policy.hidden_sizes": [3]}, {"env": "Acrobot-v1"}]
)
def test_a_setting_that_cannot_change_is_refused_by_name(change, fit):
    fit("CartPole-v1", run_dir="run")
    with pytest.raises(trpo.UsageError, match=f"{next(iter(change))} can't change"):
        trpo.fit(resume="run", **change)


def test_a_run_is_neither_overwritten_nor_shared(fit):
    def intrude(_):
        with pytest.raises(trpo.UsageError, match="another process is writing"):
            trpo.fit(resume="run")

    fit("CartPole-v1", run_dir="run", callback=intrude)
    with pytest.raises(trpo.UsageError, match="already holds a run"):
        fit("CartPole-v1", run_dir="run")
    assert saved_steps("run") == 512


def test_python_objects_must_be_handed_over_again(fit):
    policy = fit(tasks.Walk, network=tasks.Noisy, run_dir="run")
    with pytest.raises(trpo.UsageError, match=r"env came from Python \(Walk\)"):
        trpo.fit(resume="run", network=tasks.Noisy)
    with pytest.raises(trpo.UsageError, match=r"network came from Python \(Noisy\)"):
        trpo.load("run", trust_code=True)
    torch.testing.assert_close(
        trpo.load("run", network=tasks.Noisy).state_dict(), policy.state_dict()
    )


def test_init_from_starts_a_new_run_with_what_was_learned(fit):
    pretrained = fit("Walk-v0", total_steps=2048, policy={"hidden_sizes": [9], "activation": "elu"})
    tuned = fit(
        "Walk-v0",
        init_from=pretrained.run_dir,
        total_steps=1,
        trust_region={"max_kl": 1e-7},
        seed=5,
    )
    assert saved_steps(tuned.run_dir) == 128
    assert tuned.encoder.parts[0].normalizer.samples == 2048 + 128
    torch.testing.assert_close(
        tuned.network.state_dict(), pretrained.network.state_dict(), atol=2e-3, rtol=0
    )
    with pytest.raises(trpo.UsageError, match="observation space is"):
        fit("CartPole-v1", init_from=pretrained.run_dir)
    assert tuned.settings.policy.activation == "elu"
    with pytest.raises(trpo.UsageError, match="activation can't change with init_from"):
        fit("Walk-v0", init_from=pretrained.run_dir, policy={"activation": "tanh"})
    with pytest.raises(trpo.UsageError, match="stored weights don't fit"):
        fit("Walk-v0", init_from=pretrained.run_dir, network=tasks.Noisy)


def assert_only_needed_pieces(run):
    spans = [Checkpoint.read(run, name).progress.replay_files for name in ("latest", "best")]
    needed = {f"replay-{start}-{end}" for start, end in spans[0] + spans[1]}
    assert {path.stem for path in Path(run).glob("checkpoints/replay-*")} == needed


def test_the_replay_is_appended_and_pruned(fit):
    fit("Walk-v0", run_dir="run", **SCHEDULED, **ACTION_VALUE)
    spans = Checkpoint.read("run").progress.replay_files
    assert len(spans) == 2
    assert_only_needed_pieces("run")
    assert spans[0][1] == spans[1][0]


def test_a_replay_in_many_pieces_survives_a_stop_between_two(fit, monkeypatch):
    fit("Walk-v0", run_dir="whole", **SCHEDULED, **ACTION_VALUE)
    monkeypatch.setattr(saving, "PIECE_BYTES", 2000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, Replay, "span", 12)
        fit("Walk-v0", run_dir="broken", **SCHEDULED, **ACTION_VALUE)
    assert saved_steps("broken") > 256
    fit("Walk-v0", run_dir="broken", resume="auto", **SCHEDULED, **ACTION_VALUE)
    assert_same_history("whole", "broken")
    pieces = saving.read_replay(Path("broken"), Checkpoint.read("broken").progress)
    assert len(pieces) > 4
    assert_only_needed_pieces("broken")
    assert all(sum(values.nbytes for values in rows.values()) <= 2000 for _, rows in pieces)


def test_a_callback_or_a_goal_stops_the_run(fit):
    stopped = fit("CartPole-v1", callback=lambda update: update.steps == 256 and update.stop())
    assert summary(stopped.run_dir)["steps"] == 256
    reached = fit("CartPole-v1", total_steps=20_000, stop_at_return=30, evaluation={"episodes": 3})
    assert summary(reached.run_dir)["steps"] < 5000
    assert summary(reached.run_dir)["eval_return_mean"] >= 30


def test_a_given_noise_applies_to_a_pretrained_policy(fit):
    run = fit("Walk-v0").run_dir
    tuned = fit("Walk-v0", init_from=run, total_steps=1, policy={"log_std": 1.0})
    assert tuned.heads[0].log_std.tolist() == pytest.approx([1, 1], abs=0.2)


def test_a_resumed_runs_settings_repeat_it(fit):
    fit("CartPole-v1", run_dir="run", callback=lambda update: update.stop())
    trpo.fit(resume="run")
    trpo.fit(config="run/config.yaml", run_dir="again")
    assert_same_run("run", "again")


def test_an_open_reader_keeps_one_step_axis(fit):
    def keep(update):
        if update.steps == 384:
            shutil.copytree("run/checkpoints", "early")

    fit("CartPole-v1", run_dir="run", callback=keep, **SCHEDULED)
    reader = EventAccumulator("run").Reload()
    shutil.copytree("early", "run/checkpoints", dirs_exist_ok=True)
    trpo.fit(resume="run")
    assert [event.step for event in reader.Reload().Scalars("critic/loss")] == list(
        range(128, 1025, 128)
    )


def test_memory_may_learn_from_shorter_sequences(fit):
    policy = {"memory": "gru", "memory_size": 16, "sequence_length": 15}
    trained = fit("Recall-v0", policy=policy, num_envs=1, batch_size=512, total_steps=6000)
    assert mean_return(trained, tasks.Recall()) == 1
