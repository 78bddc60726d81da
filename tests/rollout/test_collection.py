"""Backends, workers, and environments that misbehave."""

import copy
import multiprocessing
import time

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import advance, assert_same_run, next_segment, saved_steps, scalars, summary, trainer

import trpo
from trpo.compute import machine
from trpo.compute import processes as child
from trpo.environments.factory import EnvFactory
from trpo.learning.batch import Batch
from trpo.rollout import episodes
from trpo.run.layout import _workers


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_every_autoreset_mode_gives_the_same_transitions(mode, terminates):
    kwargs = {"length": 3, "terminates": terminates} | ({"mode": mode} if mode else {})
    env, rows = "OnlyVector-v0" if mode else "Counter-v0", []
    with trainer(env, env_kwargs=kwargs, num_envs=2, batch_size=14) as one:
        for _ in range(3):
            batch = Batch.of(next_segment(one), one.agent.device)
            times = batch.observations[0].flatten()
            following = times[batch.next_rows].masked_fill(batch.terminated, -1)
            columns = (times[: batch.size].view(7, 2), batch.rewards, following, batch.truncated)
            rows += zip(*(each[:, 1][batch.valid[:, 1]].tolist() for each in columns), strict=True)
    episode = [(0, 1, 1, False), (1, 2, 2, False), (2, 3, -1 if terminates else 3, not terminates)]
    assert rows == (episode * 7)[: 16 if mode == "NextStep" else 21]


@pytest.mark.parametrize("backend", ["gymnasium", "native", "envpool"])
def test_episodes_of_known_length_on_each_backend(backend, fit):
    if backend == "envpool":
        pytest.importorskip("envpool")
    settings = {"env_kwargs": {"max_episode_steps": 5}, "rest_when_solved": False}
    policy = fit("CartPole-v1", backend=backend, workers=2, **settings)
    assert set(scalars(policy.run_dir, "episode/length")) == {5}
    assert set(scalars(policy.run_dir, "episode/return")) == {5}
    assert policy.encoder.parts[0].normalizer.samples == summary(policy.run_dir)["steps"]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
def test_a_named_signal_reaches_the_batch_and_the_episode_totals(mode, workers):
    env, kwargs = ("OnlyVector-v0", {"mode": mode}) if mode else ("Counter-v0", {})
    with trainer(env, env_kwargs=kwargs, workers=workers, metrics={"wear": "sum"}) as one:
        assert advance(one, 2)["episode/wear"] == 40
        batch = Batch.of(next_segment(one), one.agent.device)
    wear = batch.signals["info.wear"].nan_to_num(0)
    assert torch.equal(wear, 10 * batch.rewards * (batch.rewards != 2))


def test_atari_is_preprocessed_alike_singly_and_vectorised():
    pytest.importorskip("ale_py")
    factory = EnvFactory("ALE/SpaceInvaders-v5", {"repeat_action_probability": 0.0})
    assert factory.choose_backend("auto") == "native"
    single, vector = factory.make(), factory.make_vector("native", [0], 1)
    assert single.observation_space == vector.single_observation_space
    single.reset(seed=0)
    vector.reset(seed=0)
    # Each starts after its own number of idle frames, so pictures agree only nearly.
    steps = [(single.step(1), vector.step(np.array([1]))) for _ in range(200)]
    assert np.abs(steps[9][0][0].astype(int) - steps[9][1][0][0]).mean() < 3
    assert max(one[1] for one, _ in steps) > 1
    assert max(many[1][0] for _, many in steps) > 1


def test_clipped_rewards_are_learned_from_and_raw_ones_logged(fit):
    run = fit("Counter-v0", clip_rewards=True, gamma=0.0).run_dir
    assert set(scalars(run, "episode/return")) == {6}
    assert set(scalars(run, "trust_region/accepted")) == {0}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_collect_what_one_process_would(method, fit, monkeypatch):
    monkeypatch.setattr(child, "can_fork", lambda: method == "fork")
    runs = [
        fit("tasks:Walk-v0", workers=count, wrappers=[lambda env: env]).run_dir for count in (1, 3)
    ]
    assert_same_run(*runs, tolerance=2e-3)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("style", ["plain", "global"])
def test_the_seed_decides_the_weights_and_evaluation_does_not(style, fit):
    def run(**settings):
        return fit("Walk-v0", env_kwargs={"style": style}, workers=2, **settings).run_dir

    assert_same_run(
        first := run(threads=1), run(threads=3, evaluation={"every": 128, "episodes": 3})
    )
    with pytest.raises(AssertionError):
        assert_same_run(first, run(seed=1))


@pytest.mark.parametrize("style", ["float32", "reused", "list", "torch"])
def test_how_an_environment_hands_things_over_does_not_matter(style, fit):
    assert_same_run(fit("Walk-v0").run_dir, fit("Walk-v0", env_kwargs={"style": style}).run_dir)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"unit": 1e-20},
        {"unit": 1e25},
        {"offset": 1e7},
        {"reward_unit": 1e-15},
        {"reward_unit": 1e25},
    ],
)
def test_units_do_not_matter(kwargs, fit):
    runs = [fit("Walk-v0", env_kwargs=each).run_dir for each in ({}, kwargs)]
    assert_same_run(*runs, tolerance=2e-3, section="agent.policy.network")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nan", "observation is not finite"),
        ("shape", r"observation has shape \(1,\), not \(2,\)"),
        ("inf reward", "reward is not finite"),
        ("no reward", "reward is not a number"),
        ("raise", r"ZeroDivisionError: the simulator broke \(.*tasks.py, line"),
    ],
)
@pytest.mark.parametrize("in_worker", [False, True])
def test_a_fault_is_named_and_the_run_is_kept(fault, cause, in_worker, fit):
    place = (
        r"\(environment 2\) failed at step 159"
        if in_worker
        else r"\(environment 0\) failed at step 157"
    )
    with pytest.raises(trpo.RunError, match=f"Faulty-v0 {place}: .*{cause}"):
        fit(
            "Faulty-v0",
            env_kwargs={"fault": fault, "in_worker": in_worker},
            workers=2,
            run_dir="run",
        )
    assert saved_steps("run") == 128
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_dead_worker_is_noticed_in_the_middle_of_a_long_segment(fit):
    kwargs, started = {"fault": "die", "at": 2, "in_worker": True, "pause": 0.05}, time.monotonic()
    with pytest.raises(trpo.RunError, match="worker 1 was killed by SIGKILL"):
        fit("Faulty-v0", env_kwargs=kwargs, workers=2, batch_size=4000)
    assert time.monotonic() - started < 50, "the segment takes 100 seconds"


def test_an_endless_episode_is_capped_and_says_so(fit, capsys):
    policy = fit("Counter-v0", env_kwargs={"length": -1}, evaluation={"episodes": 1})
    assert "1 did not end and were capped at 30,000 steps" in capsys.readouterr().err
    assert summary(policy.run_dir)["eval_return_mean"] == 30_000 * 30_001 / 2


@given(st.integers(0, 999))
def test_episode_totals_against_a_plain_count(seed):
    generator, books = np.random.default_rng(seed), episodes.Episodes.first(1)
    rewards, ended = generator.integers(9, size=(20, 1)) * 1.0, generator.random((20, 1)) < 0.2
    found = []
    for part in np.split(np.arange(20), 5):
        nothing = np.zeros((1, 1, 0))
        signals = {"reward": rewards[part], "length": np.ones((4, 1), bool)}
        outcome = episodes.Outcome(
            signals,
            ended[part],
            ended[part],
            [rewards[part]],
            [],
            nothing,
            np.array([[None]]),
            ended,
        )
        books, totals = books.advance(outcome, {})
        found += zip(totals["return"], totals["length"], strict=True)
    *whole, rest = np.split(rewards[:, 0], np.flatnonzero(ended) + 1)
    assert found == [(each.sum(), len(each)) for each in whole]
    assert len(books.log) == max(1, -(-len(rest) // 4))
    assert not len(rest) or books.samples_so_far(0)[0].tolist() == rest.tolist()


@pytest.mark.parametrize(
    ("cores", "environments", "length", "count"),
    [
        (2, 16, 128, 2),
        (1, 16, 128, 1),
        (64, 16, 128, 16),
        (12, 16, 128, 8),
        (8, 1, 999, 1),
        (8, 8, 16, 1),
    ],
)
def test_the_rule_for_workers(cores, environments, length, count):
    assert _workers(cores, environments, length) == count


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "350000 100000"}, 3),
        ({"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_container_limits(files, cores, tmp_path, monkeypatch):
    for name, text in (files | {"own": "0::/job/step", "memory.max": "4096"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert (machine.usable_cores(), machine.usable_memory()) == (cores, 4096)


def test_graphs_that_are_kept_for_many_actions_fit_in_a_quarter_of_the_memory():
    actions = 5000
    env = tasks.Counter()
    env.action_space = spaces.Discrete(actions)
    with trainer(lambda: copy.deepcopy(env)) as one:
        # A product's graph holds about a dozen float32 tensors as wide as the logits.
        assert one.resources.kept_rows * 12 * 4 * actions <= machine.usable_memory() / 4
