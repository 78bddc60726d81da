"""Which episodes are trained on and scored, however an environment comes by them."""

import json
from contextlib import ExitStack

import gymnasium
import numpy as np
import pytest
import tasks
from programs import Days, Licensed
from support import assert_same_run, scalars, summary

import trpo
from trpo import evaluate
from trpo.environments.factory import EnvFactory
from trpo.rollout.probe import Needs, probe

SEQUENTIAL = ["rewinds", "rewinds, noisy", "rewinds, unseen", "goes on", "own", "own np_random"]
INDEPENDENT = ["np_random", "own seeded generator"]
QUICK = {"batch_size": 128, "workers": 1, "total_steps": 512}


def played_on(habit, episodes):
    env = Days(habit)
    env.reset(seed=0)
    return [env.day] + [env.reset() and env.day for _ in range(episodes - 1)]


@pytest.mark.parametrize("habit", SEQUENTIAL)
def test_an_order_of_its_own_is_trained_on_and_scored_as_one_copy_gives_it(habit, capsys):
    def note(update):
        if "eval/return" not in update.statistics:
            trained[:] = Days.seen[-(update.steps // 12) :]

    trained, evaluation = [], {"episodes": 30, "every": None}
    run = trpo.fit(
        "Days-v0", env_kwargs={"habit": habit}, evaluation=evaluation, callback=note, **QUICK
    )
    assert trained == played_on(habit, 32)
    assert summary(run.run_dir)["eval_return_mean"] == np.mean(played_on(habit, 30))
    evaluate.command([f"run={run.run_dir}", "episodes=7"])
    assert json.loads(capsys.readouterr().out)["return_mean"] == np.mean(played_on(habit, 7))


@pytest.mark.parametrize("habit", INDEPENDENT)
def test_independent_copies_are_seeded_once_and_reset_once_an_episode(habit):
    def note(update):
        if update.steps == 128:
            Days.resets.clear(), Days.seen.clear()

    settings = {"env_kwargs": {"habit": habit}, "evaluation": {"episodes": 0}, "callback": note}
    assert trpo.fit("Days-v0", **settings, **QUICK).settings.num_envs > 1
    assert Days.resets == [None] * len(Days.seen)
    assert len(set(Days.seen)) > 10


def test_copies_that_were_asked_for_start_apart(fit):
    fit("Days-v0", env_kwargs={"habit": "rewinds"}, total_steps=384)
    assert len(set(Days.seen[-4:])) == 4
    assert len(set(Days.seen[-32:])) > 25


@pytest.mark.parametrize("num_envs", [1, 4])
@pytest.mark.parametrize("habit", ["rewinds, noisy", "own", "np_random"])
def test_a_resumed_run_goes_on_in_the_data(habit, num_envs, fit):
    settings = {"env_kwargs": {"habit": habit}, "num_envs": num_envs, "evaluation": {"episodes": 1}}
    fit("Days-v0", run_dir="whole", **settings)
    fit("Days-v0", run_dir="broken", callback=lambda update: update.stop(), **settings)
    trpo.fit(resume="broken")
    assert_same_run("whole", "broken")


def test_one_object_is_trained_as_one_and_left_open(fit, monkeypatch):
    env = tasks.Walk()
    monkeypatch.setattr(env, "close", pytest.fail)
    settings = QUICK | {"evaluation": {"episodes": 2, "every": 128}}
    whole = trpo.fit(tasks.Walk, num_envs=1, **settings).run_dir
    for given in (env, lambda: env, lambda: gymnasium.Wrapper(env)):
        run = trpo.fit(given, **settings).run_dir
        assert_same_run(whole, run)
        assert scalars(run, "eval/return") == scalars(whole, "eval/return")
    with pytest.raises(trpo.UsageError, match=r"copies are one object.*num_envs=1"):
        fit(lambda: env)


def test_copies_that_share_a_simulator_are_trained_as_one():
    simulator = tasks.Walk()

    class Client(gymnasium.Env):
        observation_space, action_space = simulator.observation_space, simulator.action_space

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return simulator.reset(seed=int(self.np_random.integers(999)))

        def step(self, action):
            return simulator.step(action)

    assert trpo.fit(Client, **QUICK).settings.num_envs == 1


def test_an_environment_that_can_exist_only_once(fit):
    with pytest.raises(trpo.UsageError, match=r"second copy.*BlockingIOError.*num_envs=1"):
        trpo.fit(Licensed)
    settings = {"num_envs": 1, "evaluation": {"episodes": 2, "every": 128}}
    assert_same_run(
        fit("Licensed-v0", run_dir="run", **settings).run_dir, fit("Walk-v0", **settings).run_dir
    )
    evaluate.command(["run=run"])
    Licensed().close()


class Centered(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean, self.count = 0, 0

    def observation(self, observation):
        self.count += 1
        self.running_mean = self.running_mean + (observation - self.running_mean) / self.count
        return observation - self.running_mean


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward", Centered])
def test_running_statistics_in_a_wrapper_are_refused_by_name(wrapper, fit):
    name = getattr(wrapper, "__name__", wrapper)
    with pytest.raises(trpo.UsageError, match=f"wrapper {name} keeps running statistics"):
        fit("Pendulum-v1", wrappers=[wrapper, "RecordEpisodeStatistics"])


def test_a_wrapper_that_only_keeps_records_is_left_alone():
    assert (
        trpo.fit("Pendulum-v1", wrappers=["RecordEpisodeStatistics"], **QUICK).settings.num_envs > 1
    )


class Growing(tasks.Counter):
    def __init__(self, at):
        super().__init__()
        self.at, self.resets = at, 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        self.action_space = gymnasium.spaces.Discrete(5 if self.resets >= self.at else 2)
        return super().reset()


def test_an_action_space_that_grows(fit):
    assert fit(lambda: Growing(1)).action_space.n == 5
    with pytest.raises(trpo.UsageError, match=r"change as it runs.*Discrete\(2\).*Discrete\(5\)"):
        fit(lambda: Growing(2))
    with pytest.raises(trpo.RunError, match=r"changed from Discrete\(2\) to Discrete\(5\)"):
        fit(lambda: Growing(35), recipe="none")


def test_a_physics_engines_caches_are_no_order_of_episodes():
    pytest.importorskip("Box2D")
    with ExitStack() as stack:
        findings = probe(EnvFactory("BipedalWalker-v3", {}), stack, Needs())
    assert not (findings.factory.is_sequential or findings.only_one)


class DrawnWhenMade(tasks.Counter):
    def __init__(self):
        super().__init__()
        self.offset = np.float32(self.np_random.random())

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation + self.offset, info


def test_copies_that_are_different_tasks_are_pointed_out(fit, capsys):
    fit(tasks.Counter)
    assert "copies differ" not in capsys.readouterr().err
    fit(DrawnWhenMade)
    assert "copies differ" in capsys.readouterr().err


class SometimesFalls(tasks.Counter):
    """The first episode of random play lasts to its time limit, and the others fail early."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Box(0, 2000, (1,))

    def reset(self, *, seed=None, options=None):
        self.terminates = seed not in (None, 3)
        self.length = 50 if self.terminates else 1500
        return super().reset()


def test_one_lucky_episode_does_not_make_a_task_safe():
    with ExitStack() as stack:
        factory = EnvFactory("falls", {}, function=SometimesFalls)
        seen = probe(factory, stack, Needs(budget=10**6)).survey
    assert (seen.episode_length, seen.is_endless) == (1500, False)
