"""An environment may do what any program does, and gets what it was promised."""

from pathlib import Path

import gymnasium
import numpy as np
import programs  # noqa: F401  (registers the environments)
import pytest
import tasks
import torch
from gymnasium import spaces
from support import SMALL_ARGUMENTS, command, finish, saved_steps, start, summary

import trpo
from trpo import evaluate, export
from trpo.environments.factory import EnvFactory


class Jobs(gymnasium.Env):
    """The highest action pays most, and one is forbidden. `way` says how that is made known."""

    action_space = spaces.Discrete(4)

    def __init__(self, way):
        self.way, self.steps, self.legal = way, 0, np.ones(4, np.int8)
        self.observation_space = spaces.Dict(
            {"action_mask" if way == "observation" else "x": spaces.MultiBinary(4)}
        )

    def _show(self):
        self.legal = np.ones(4, np.int8)
        is_free = self.time % 2 == 0 or (self.way == "late" and self.steps < 90)
        self.legal[3] = is_free
        if self.way == "attribute":
            self.action_mask = self.legal
        is_told = self.way in ("sometimes", "late") and not is_free
        return dict.fromkeys(self.observation_space, self.legal), {
            "action_mask": self.legal
        } if is_told else {}

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self._show()

    def step(self, action):
        assert self.legal[action], "an illegal action was taken"
        self.time, self.steps = self.time + 1, self.steps + 1
        observation, info = self._show()
        return observation, float(action), self.time == 4, False, info


gymnasium.register(
    "Jobs-v0",
    vector_entry_point=lambda num_envs, way: gymnasium.vector.SyncVectorEnv(
        [lambda: Jobs(way)] * num_envs
    ),
)


@pytest.mark.parametrize("way", ["sometimes", "late", "attribute", "observation", "vector"])
def test_masks_are_obeyed_from_wherever_they_come(way, fit):
    env, way = ("Jobs-v0", "sometimes") if way == "vector" else (Jobs, way)
    policy = fit(
        env, env_kwargs={"way": way}, workers=2, total_steps=2048, evaluation={"episodes": 2}
    )
    assert summary(policy.run_dir)["eval_return_mean"] == (12 if way == "late" else 10)
    assert trpo.load(policy.run_dir).masked == (way != "observation")


def test_a_mask_in_the_observation_binds_predict_and_the_exported_file(fit):
    policy = fit(Jobs, env_kwargs={"way": "observation"})
    masks = np.eye(5, 4, dtype=np.int8)
    actions = policy.predict({"action_mask": masks})[0]
    assert actions[:4].tolist() == [0, 1, 2, 3]
    trpo.export_onnx(policy, "policy.onnx")
    model = pytest.importorskip("onnxruntime").InferenceSession("policy.onnx")
    assert model.run(None, {"observation.action_mask": masks})[0].tolist() == actions.tolist()


def test_a_mask_that_forces_every_bit_is_refused_with_the_layout(fit):
    class Bits(tasks.Counter):
        action_space = spaces.MultiBinary(3)

        def action_masks(self):
            return np.int8([1, 0, 1])

    with pytest.raises(trpo.RunError, match="2 to leave it free"):
        fit(Bits, total_steps=1024)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(2),
        spaces.Discrete(2, dtype=np.int16),
        spaces.Box(0, 1, (), np.float64),
        spaces.MultiBinary(2),
    ],
)
def test_actions_have_the_type_of_the_spaces_samples(space, fit):
    class Typed(tasks.Counter):
        action_space = space

        def step(self, action):
            kinds.add((type(action), action.dtype))
            return super().step(action)

    kinds = set()
    fit(Typed, total_steps=1)
    assert kinds == {(type(space.sample()), space.sample().dtype)}


def test_autograd_and_odd_values_in_step(fit):
    class Curious(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            (weight * reward).backward()
            return observation.astype(object), weight * reward, *rest

    weight = torch.ones((), requires_grad=True)
    assert (
        summary(fit("Walk-v0", wrappers=[Curious], evaluation={"episodes": 1}).run_dir)["steps"]
        == 512
    )
    assert weight.grad < 0


@pytest.mark.parametrize("deed", ["children", "wander", "bad close"])
def test_subprocesses_folders_and_a_failing_close(deed, fit, tmp_path):
    policy = fit("Busy-v0", env_kwargs={"deed": deed}, workers=2, total_steps=1792, run_dir="run")
    assert Path.cwd() == tmp_path
    assert summary(policy.run_dir)["steps"] == 1792


SCRIPT = """
import gymnasium, programs, trpo
print("once")
class Mine(programs.Busy): pass
gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"deed": "threads"})
trpo.fit(lambda: gymnasium.make("Mine-v0"), workers=2, total_steps=1, run_dir="run")
"""


@pytest.mark.slow
def test_threads_and_ids_of_the_users_script_work_in_workers():
    Path("script.py").write_text(SCRIPT)
    assert finish(start("script")).stdout == "once\n"
    assert "workers 2" in summary("run")["layout"]


def test_an_exit_in_step_is_a_failure_and_the_run_is_saved(fit):
    with pytest.raises(trpo.RunError, match=r"SystemExit \(.*programs.py, line"):
        fit("Busy-v0", env_kwargs={"deed": "leave"}, total_steps=9999, run_dir="run")
    assert saved_steps("run") == 1536


def test_a_module_may_parse_the_command_line():
    Path("parser.py").write_text("import argparse, tasks\nargparse.ArgumentParser().parse_args()")
    command("train", "env=parser:Walk-v0", "total_steps=1", "run_dir=run", *SMALL_ARGUMENTS)
    assert saved_steps("run") == 128


class Picky(tasks.Counter):
    given = []  # noqa: RUF012

    def __init__(self, config):
        super().__init__()
        self.given.append(repr(config))
        config.pop("prices")[0] = None


gymnasium.register("Picky-v0", Picky)
ARGUMENTS = {
    "prices": {0: 1.0, 1: 5.0},
    "shape": (2, [3, (4,)]),
    "<tuple>": "1e6",
    "text": "${oc.env:HOME}",
}


def test_every_copy_gets_the_same_arguments_on_every_make(fit):
    Picky.given.clear()
    expected = repr(ARGUMENTS)
    fit("Picky-v0", env_kwargs={"config": ARGUMENTS}, run_dir="run", evaluation={"episodes": 2})
    trpo.fit(resume="run", total_steps=640)
    trpo.fit(resume="run", total_steps=768, env_kwargs={"config": ARGUMENTS})
    trpo.fit(config="run/config.yaml", run_dir="again")
    evaluate.command(["run=run"])
    assert set(Picky.given) == {expected}
    evaluate.command(["run=run", "env_kwargs.config.shape=7"])
    assert Picky.given[-1] == repr(ARGUMENTS | {"shape": 7})


def everything_written():
    return b"".join(
        bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in Path().rglob("*")
    )


def test_a_variables_value_is_written_nowhere_and_read_again(monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", "first-secret")
    token = "env_kwargs.config.token=key ${oc.env:TOKEN}"
    more = ["env_kwargs.config.copy=${env_kwargs.config.token}", "total_steps=1", *SMALL_ARGUMENTS]
    errors = command("train", "-m", "env=programs:Keyed-v0", token, "run_dir=sweep", *more).stderr
    (run,) = (path.parent for path in Path().rglob("summary.json"))
    export.command([f"run={run}"])
    trpo.fit(config=run / "config.yaml", run_dir="again", trust_code=True)
    assert b"secret" not in everything_written() + errors.encode()
    assert b"env_kwargs" not in (run / "policy.onnx").read_bytes()

    monkeypatch.setenv("TOKEN", "second-secret")
    trpo.fit(resume=run, total_steps=256, trust_code=True)
    assert saved_steps(run) == 256
    with pytest.raises(trpo.UsageError, match=r"refused .*key \*\*\*") as refusal:
        evaluate.command([f"run={run}", "trust_code=true", "env_kwargs.config.fails=true"])
    with pytest.raises(trpo.UsageError, match=r"env_kwargs can't change .*\(config\)") as change:
        trpo.fit(resume=run, env_kwargs={"config": {"token": "third-secret"}})
    assert "secret" not in f"{refusal.value}{change.value}{capsys.readouterr()}"
    monkeypatch.delenv("TOKEN")
    with pytest.raises(trpo.UsageError, match="variable TOKEN is not set"):
        trpo.fit(resume=run, trust_code=True)


class Old(tasks.Counter):
    def __init__(self, part):
        super().__init__()
        self.part = part

    def reset(self, *, seed=None, options=None):
        result = super().reset()
        return np.zeros(2) if self.part == "reset" else result

    def step(self, action):
        assert self.part != "assert"
        return super().step(action)[:4]


class Zoo:
    possible_agents = ("a", "b")


def fails_later(made=[]):  # noqa: B006
    made.append(None)
    return tasks.Walk() if len(made) < 4 else 1 / 0


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Old("reset"), {}, r"reset must return \(observation, info\)"),
        (lambda: Old("step"), {}, r"step \(observation, reward, terminated, truncated, info\)"),
        (lambda: Old("assert"), {}, r"AssertionError.*test_programs.py, line"),
        (Zoo, {}, "PettingZoo"),
        (fails_later, {}, r"can't make .*ZeroDivisionError.*test_programs.py, line"),
        (tasks.Walk, {"callback": 5}, "callback must be a function"),
    ],
)
def test_a_failure_names_its_cause(env, settings, message, fit):
    with pytest.raises((trpo.RunError, trpo.UsageError), match=message):
        fit(env, **settings)


@pytest.mark.parametrize(
    ("env", "settings", "backend"),
    [
        ("PongNoFrameskip-v4", {}, "gymnasium"),
        ("ALE/Breakout-v5", {"env_kwargs": {"mode": 4, "difficulty": 1}}, "gymnasium"),
        (
            "ALE/Breakout-v5",
            {"env_kwargs": {"episodic_life": True, "use_fire_reset": True}},
            "native",
        ),
        ("ALE/Breakout-v5", {"wrappers": ["AtariPreprocessing"]}, "gymnasium"),
    ],
)
def test_atari_as_people_ask_for_it(env, settings, backend, fit):
    pytest.importorskip("ale_py")
    small = {"hidden_sizes": [4]}
    evaluation = {"episodes": 1, "max_steps": 9}
    policy = fit(
        env,
        num_envs=1,
        batch_size=4,
        total_steps=4,
        policy=small,
        critic=small,
        evaluation=evaluation,
        **settings,
    )
    assert f"backend {backend}" in summary(policy.run_dir)["layout"]
    assert policy.observation_space.shape == ((84, 84) if "wrappers" in settings else (4, 84, 84))


def test_atari_begins_an_episode_with_the_same_frames_singly_and_vectorised():
    pytest.importorskip("ale_py")
    factory = EnvFactory("ALE/Pong-v5", {"noop_max": 0})
    single, vector = (
        factory.make().reset(seed=0)[0],
        factory.make_vector("native", [0], 1).reset(seed=0)[0][0],
    )
    assert single.any((1, 2)).tolist() == vector.any((1, 2)).tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("Blackjack-v1", {}, "use backend=gymnasium"),
        ("CartPole-v1", {"sutton_barto_reward": True}, "can't make"),
    ],
)
def test_what_envpool_cannot_do_is_refused(env, kwargs, message, fit):
    pytest.importorskip("envpool")
    with pytest.raises(trpo.UsageError, match=message):
        fit(env, env_kwargs=kwargs, backend="envpool")
