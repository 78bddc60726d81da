"""Real ranks, on this machine's loopback interface."""

import signal
import socket
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import (
    SMALL_ARGUMENTS,
    assert_same_run,
    command,
    finish,
    saved_steps,
    scalars,
    start,
    wait_until,
)

import trpo

WALK = ["env=tasks:Walk-v0", "workers=1", "device=cpu", *SMALL_ARGUMENTS]


def torchrun(*arguments, status=0):
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return finish(start("torch.distributed.run", *flags, *arguments), status)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_ranks(*arguments):
    """Two ranks with no launcher to clean up after them, as on two machines."""
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    return [start(*arguments, variables=common | {"RANK": rank}) for rank in "01"]


def test_two_ranks_take_the_step_of_one_process(fit):
    """From a trained policy, so that every layer, the critic and the normalisers take part."""
    fit("Walk-v0", run_dir="pretrained")
    arguments = [*WALK, "init_from=pretrained", "total_steps=128", "num_envs=5", "batch_size=200"]
    command("train", *arguments, "run_dir=one")
    torchrun("-m", "trpo.train", *arguments, "run_dir=two")
    assert_same_run("one", "two", tolerance=1e-4, section="agent.policy")
    assert_same_run("one", "two", tolerance=1e-6, section="agent.value.critic.targets")
    for tag in ("trust_region/kl", "episode/return", "policy/entropy"):
        assert scalars("two", tag) == pytest.approx(scalars("one", tag), rel=1e-3)


EVERY_RANK = """
import os, safetensors.torch, tasks
from support import advance, trainer
own = {"minibatches": 3, "gae_share": 0.5, "replayed_states": REPLAYED}
with trainer("Walk-v0", estimator="action_value", action_value=own,
             network=tasks.Noisy(tasks.Walk().observation_space)) as one:
    advance(one, 3)
    safetensors.torch.save_file(one.state.snapshot.weights, os.environ["RANK"])
"""


@pytest.mark.parametrize("replayed", [pytest.param(0, marks=pytest.mark.slow), 9])
def test_ranks_hold_identical_weights(replayed):
    Path("every_rank.py").write_text(f"REPLAYED = {replayed}{EVERY_RANK}")
    for process in start_ranks("every_rank"):
        finish(process)
    torch.testing.assert_close(load_file("0"), load_file("1"), atol=0, rtol=0)


@pytest.mark.slow
def test_when_a_rank_dies_the_other_exits_and_the_run_resumes_exactly():
    arguments = ["trpo.train", *WALK, "total_steps=2560", "checkpoint.every=256", "resume=auto"]
    first, second = start_ranks(*arguments, "run_dir=broken")
    wait_until(lambda: saved_steps("broken") > 0)
    second.kill()
    finish(second, -signal.SIGKILL)
    assert "lost contact" in finish(first, 1).stderr
    assert saved_steps("broken") < 2560
    for run in ("broken", "whole"):
        for process in start_ranks(*arguments, f"run_dir={run}"):
            finish(process)
    assert_same_run("broken", "whole")


IMPATIENT = """
import runpy, trpo.compute.ranks
trpo.compute.ranks.HEARTBEAT_SECONDS, trpo.compute.ranks.SILENCE_SECONDS = 0.2, 4
runpy.run_module("trpo.train", run_name="__main__")
"""


@pytest.mark.slow
def test_a_long_final_evaluation_is_not_mistaken_for_a_death():
    Path("impatient.py").write_text(IMPATIENT)
    slow = [
        "env=tasks:Faulty-v0",
        "env_kwargs={fault:none,pause:0.15}",
        "num_envs=2",
        "batch_size=2",
    ]
    for process in start_ranks("impatient", *WALK, *slow, "total_steps=2", "run_dir=run"):
        finish(process)
    assert len(scalars("run", "eval/return")) == 1


@pytest.mark.slow
def test_a_silent_rank_is_given_up_on():
    Path("impatient.py").write_text(IMPATIENT)
    first, second = start_ranks("impatient", *WALK, "checkpoint.every=256", "run_dir=run")
    try:
        wait_until(lambda: saved_steps("run") > 0)
        second.send_signal(signal.SIGSTOP)
        assert "lost contact with rank 1" in finish(first, 1).stderr
    finally:
        second.kill()
        finish(second, None)
    assert trpo.load("run").network.output.weight.any()
