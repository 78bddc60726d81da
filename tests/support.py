"""Ways to run the product and look at what it left."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import gymnasium
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from trpo.compute.host import borrowed_process
from trpo.compute.ranks import Ranks
from trpo.learning.estimator import Context
from trpo.run.plan import make_plan
from trpo.run.trainer import Trainer
from trpo.run.user_code import UserCode
from trpo.storage.checkpoint import Checkpoint

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SMALL = {"num_envs": 4, "batch_size": 128, "workers": 1, "device": "cpu"}
SMALL_ARGUMENTS = ["num_envs=4", "batch_size=128", "evaluation.episodes=2"]


def start(module, *arguments, variables=None, **options):
    paths = os.pathsep.join([str(ROOT), str(TESTS), *os.getenv("PYTHONPATH", "").split(os.pathsep)])
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths} | (variables or {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=180)
    finally:
        process.kill()
    assert status is None or process.returncode == status, errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def command(name, *arguments, status=0, **options):
    return finish(start(f"trpo.{name}", *arguments, **options), status)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def saved_steps(run):
    is_there = Path(run, "checkpoints/latest.safetensors").exists()
    return Checkpoint.read(run).progress.steps if is_there else 0


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def events(run):
    """As TensorBoard's own reader sees them, with nothing purged."""
    sizes = {"scalars": 0, "images": 0}
    return EventAccumulator(str(run), sizes, purge_orphaned_data=False).Reload()


def scalars(run, tag):
    return [event.value for event in events(run).Scalars(tag)]


def assert_same_run(first, second, tolerance=0.0, section="agent"):
    one, other = (Checkpoint.read(run) for run in (first, second))
    assert one.progress.steps == other.progress.steps
    torch.testing.assert_close(
        one.section(section), other.section(section), rtol=tolerance, atol=tolerance
    )


def mean_return(policy, env, episodes=40):
    """Play through `predict`, as a user would."""
    env, total = gymnasium.make(env) if isinstance(env, str) else env, 0.0
    for episode in range(episodes):
        (observation, info), state, ended = env.reset(seed=episode), None, False
        while not ended:
            action, state = policy.predict(observation, state, action_mask=info.get("action_mask"))
            observation, reward, terminated, truncated, info = env.step(action)
            total, ended = total + reward, terminated or truncated
    return total / episodes


@contextmanager
def trainer(env, **settings):
    """The trainer's insides, with nothing written."""
    code, given = UserCode.split(SMALL | {"env": env} | settings)
    with ExitStack() as stack, borrowed_process(), closing(Ranks()) as ranks:
        yield Trainer(make_plan(given, code, ranks, stack), ranks, stack)


def advance(one, updates=1):
    for _ in range(updates):
        one.update(one.collect())
    return one.state.reports[0].scalars


def context(one, progress=0.5, **resources):
    return Context(replace(one.resources, **resources), lambda _: 1, progress)


def next_segment(one):
    return one.collect().segment
