"""`python -m trpo.train` as real processes."""

import os
import pty
import re
import resource
import shlex
import signal
import termios
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml
from support import (
    ROOT,
    SMALL_ARGUMENTS,
    assert_same_run,
    command,
    events,
    finish,
    saved_steps,
    start,
    summary,
    wait_until,
)

from trpo.settings.layers import packaged
from trpo.storage.checkpoint import Checkpoint

TAGS = [
    "episode/return",
    "episode/length",
    "eval/return",
    "policy/entropy",
    "critic/loss",
    "critic/explained_variance",
    "time/steps_per_second",
    "time/collect",
    "time/update",
]
TAGS += [
    f"trust_region/{name}"
    for name in [
        "kl",
        "max_kl",
        "improvement",
        "improvement_ratio",
        "backtracks",
        "accepted",
        "cg_iterations",
        "cg_residual",
    ]
]


def test_a_run_leaves_what_is_documented():
    result = command(
        "train", "env=tasks:Walk-v0", "+env_kwargs.length=9", "total_steps=1e3", *SMALL_ARGUMENTS
    )
    (run,) = Path("runs").iterdir()
    assert list(Path().iterdir()) == [Path("runs")]
    assert result.stdout == ""
    assert re.search(r"step 1,024/1,000  return -[\d.]+  [\d,]+ steps/s  00:00 left", result.stderr)
    assert f"python -m trpo.evaluate run={run} trust_code=true" in result.stderr
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert (stored["total_steps"], stored["env_kwargs"]) == (1000, {"length": 9})
    assert sorted(path.stem for path in (run / "checkpoints").iterdir()) == ["best", "latest"]
    facts = summary(run)
    assert facts["steps_per_second"] == pytest.approx(1024 / facts["train_seconds"])
    assert {"torch", "gymnasium"} <= set(facts["versions"])
    assert set(TAGS) <= set(events(run).Tags()["scalars"])
    assert [event.step for event in events(run).Scalars("critic/loss")] == list(
        range(128, 1025, 128)
    )


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    process = start("trpo.train", "total_steps=256", *SMALL_ARGUMENTS, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    finish(process)
    assert re.search(r"100%\|.+\| step 256/256  return", shown.decode())


def test_help_and_cfg_show_the_settings():
    assert re.search(r"max_kl: [\d.]+ +# limit", command("train", "--help").stdout)
    shown = yaml.safe_load(command("train", "env=Pendulum-v1", "seed=1_000", "--cfg", "job").stdout)
    assert (shown["seed"], shown["gamma"]) == (1000, packaged("env/Pendulum-v1")["gamma"])
    assert not list(Path().iterdir())


def test_hydras_own_way_to_give_a_file():
    Path("mine.yaml").write_bytes(b"\xef\xbb\xbfenv: Pendulum-v1\r\ntotal_steps: 2e3\r\n")
    shown = command("train", "--config-dir", ".", "--config-name", "mine", "seed=3", "--cfg", "job")
    assert {"seed": 3, "total_steps": 2000, "env": "Pendulum-v1"}.items() <= yaml.safe_load(
        shown.stdout
    ).items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train env=cartpole-v1", "did you mean CartPole-v1?"),
        ("train trust_region.maxkl=1", "did you mean trust_region.max_kl?"),
        ("train -m seed=0,1 gama=1", "did you mean gamma?"),
        ("train -m seed=0,1 env=cartpole-v1", "did you mean CartPole-v1?"),
        ("train seed=zero", "seed can't be 'zero'"),
        ("train seed=0,1", "--multirun"),
        ("train seed=[", "seed=["),
        ("train CartPole-v1", "key=value"),
        ("train --seed 3", "write seed=VALUE"),
        ("evaluate", "run= is required"),
        ("evaluate run=x episode=3", "did you mean episodes?"),
        ("plot runs=nowhere", "no runs under nowhere"),
    ],
)
def test_a_mistake_gets_one_short_message(arguments, message):
    errors = command(*arguments.split(), status=2).stderr
    assert message in errors
    assert "Traceback" not in errors
    assert len(errors.splitlines()) <= (8 if "," in arguments or "[" in arguments else 1)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("module", "env"), [("mujoco", "Hopper-v5"), ("Box2D", "LunarLander-v3")])
def test_a_missing_extra_is_named(module, env):
    Path(f"{module}.py").write_text("raise ImportError")
    assert f'pip install ".[{module.lower()}]"' in command("train", f"env={env}", status=2).stderr


def test_a_failure_has_status_1():
    arguments = ["env=tasks:Faulty-v0", "env_kwargs.fault=raise", "workers=1", *SMALL_ARGUMENTS]
    assert (
        "error: tasks:Faulty-v0 (environment 0) failed at step 157"
        in command("train", *arguments, status=1).stderr
    )


LONG = [
    "env=Pendulum-v1",
    "total_steps=7680",
    "workers=2",
    "checkpoint.every=512",
    *SMALL_ARGUMENTS,
]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    command("train", *LONG, f"run_dir={(run := tmp_path_factory.mktemp('unbroken'))}")
    return run


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM, signal.SIGKILL]
)
def test_a_signal_loses_nothing_and_leaves_no_worker(number, unbroken):
    run = "my runs/é=1"
    process = start("trpo.train", *LONG, f"run_dir={run}", start_new_session=True)
    wait_until(lambda: saved_steps(run) > 0)
    (worker,) = psutil.Process(process.pid).children()
    if number == signal.SIGKILL:
        process.kill()
        finish(process, -number)
        again = [f"resume={run}"]
    else:
        os.killpg(process.pid, number)
        errors = finish(process, 128 + number).stderr
        assert "Traceback" not in errors
        again = shlex.split(errors.split("Resume with: python -m trpo.train")[1])
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert saved_steps(run) < 7680
    command("train", *again)
    assert_same_run(unbroken, run)
    assert [event.step for event in events(run).Scalars("critic/loss")] == list(
        range(128, 7681, 128)
    )


def test_a_full_disk_leaves_the_last_checkpoint(fit):
    fit("CartPole-v1", run_dir="run")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    errors = command(
        "train", "resume=run", "total_steps=1024", status=1, preexec_fn=little_room
    ).stderr
    assert "error: can't write run/checkpoints/latest.safetensors" in errors
    assert saved_steps("run") == 512
    assert len(list(Path("run/checkpoints").iterdir())) == 2


SWEEP = ["-m", "seed=0,1", "run_dir=sweep", *SMALL_ARGUMENTS]


@pytest.mark.parametrize(
    "launcher",
    [
        "basic",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("joblib", "submitit_local")),
    ],
)
def test_each_job_of_a_sweep_has_a_folder(launcher):
    if launcher != "basic":
        pytest.importorskip(f"hydra_plugins.hydra_{launcher.split('_')[0]}_launcher")
    command("train", *SWEEP, "total_steps=256", "workers=2", f"hydra/launcher={launcher}")
    runs = sorted(path.parent for path in Path("sweep").glob("*/summary.json"))
    assert [(summary(run)["seed"], summary(run)["steps"]) for run in runs] == [(0, 256), (1, 256)]


@pytest.mark.slow
def test_a_repeated_or_requeued_sweep_goes_on():
    command("train", *SWEEP, "total_steps=128")
    command("train", *SWEEP, "total_steps=256", "resume=auto")
    command("train", *SWEEP, "total_steps=384", variables={"SLURM_RESTART_COUNT": "1"})
    runs = [path.parent for path in Path("sweep").glob("*/summary.json")]
    assert [Checkpoint.read(run).progress.schedule_steps for run in runs] == [128, 128]
    assert [saved_steps(run) for run in runs] == [384, 384]


SCORES_SEEN = """
from hydra.experimental.callback import Callback
class Note(Callback):
    def on_job_end(self, config, job_return, **_):
        print(job_return.return_value, file=open("scores", "a"))
"""


def test_hydra_is_handed_the_evaluated_return():
    Path("seen.py").write_text(SCORES_SEEN)
    command("train", *SWEEP, "total_steps=128", "+hydra.callbacks.note._target_=seen.Note")
    scores = [
        summary(path.parent)["eval_return_mean"]
        for path in sorted(Path("sweep").glob("*/summary.json"))
    ]
    assert list(map(float, Path("scores").read_text().split())) == scores


def test_the_wheel_trains_outside_the_checkout():
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder
    with zipfile.ZipFile(
        next(builder(str(ROOT)).build(directory="dist", versions=["standard"]))
    ) as wheel:
        wheel.extractall()
    assert Path("trpo/configs/defaults.yaml").exists()
    errors = command(
        "train", "total_steps=1", *SMALL_ARGUMENTS, variables={"PYTHONPATH": ""}
    ).stderr
    assert "preset env/CartPole-v1.yaml" in errors


@pytest.mark.slow
def test_a_repeated_point_and_long_values_in_a_sweep():
    values = ",".join(["名" * 120] * 2)
    arguments = [
        "env=tasks:Walk-v0",
        f"env_kwargs.style={values}".replace("名" * 120, f"'{'名' * 120}'"),
        "total_steps=1",
    ]
    command("train", "-m", *arguments, "run_dir=sweep", *SMALL_ARGUMENTS)
    assert len(list(Path("sweep").glob("*/summary.json"))) == 2
    again = command("train", "-m", *arguments, "run_dir=sweep", *SMALL_ARGUMENTS, status=2)
    assert "already holds a run" in again.stderr


def test_shell_completion_and_a_closed_pipe():
    assert "hydra_bash_completion" in command("train", "-sc", "install=bash").stdout
    reading, writing = os.pipe()
    os.close(reading)
    assert command("train", "--help", stdout=writing).stderr == ""
