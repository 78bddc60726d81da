"""The trainer as a guest in a process, and the signals that end it."""

import errno
import fcntl
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tasks
import torch
from support import (
    SMALL_ARGUMENTS,
    assert_same_run,
    finish,
    saved_steps,
    start,
    wait_until,
)

import trpo
from trpo.compute import stalls


def host_state():
    flags = torch.backends
    return (
        random.getstate(),
        repr(np.random.get_state()),
        torch.get_rng_state().tolist(),
        (
            flags.cuda.matmul.fp32_precision,
            flags.cudnn.conv.fp32_precision,
            flags.cudnn.deterministic,
        ),
        (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        [signal.getsignal(number) for number in signal.valid_signals()],
        (os.getcwd(), dict(os.environ), signal.set_wakeup_fd(-1)),
    )


def meddling():
    signal.signal(signal.SIGUSR1, print)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.chdir("/")
    return tasks.Walk()


def test_the_callers_state_is_as_it_was(fit, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    with torch.no_grad():
        before = host_state()
        trpo.load(fit(meddling, run_dir="run").run_dir)
        assert host_state() == before
        with pytest.raises(KeyboardInterrupt):
            fit(meddling, callback=lambda _: signal.raise_signal(signal.SIGINT))
        assert host_state() == before


def test_fits_in_threads_give_the_weights_of_their_seed(fit):
    alone = fit("Walk-v0", env_kwargs={"style": "global"}).run_dir
    with ThreadPoolExecutor(2) as pool:
        for policy in pool.map(lambda _: fit("Walk-v0", env_kwargs={"style": "global"}), "ab"):
            assert_same_run(alone, policy.run_dir)


def test_a_file_system_without_locks_is_refused(fit, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(trpo.UsageError, match="lock run_dir"):
        fit("Walk-v0")


LONG = ["env=tasks:Walk-v0", "run_dir=run", "checkpoint.every=null", "workers=1", *SMALL_ARGUMENTS]


def has_begun():
    return any(Path().rglob("events*"))


@pytest.mark.slow
def test_a_closed_terminal_saves_and_nohup_goes_on():
    process = start("trpo.train", *LONG)
    wait_until(has_begun)
    process.stderr.close()
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 128 + signal.SIGHUP
    steps = saved_steps("run")
    assert steps > 0

    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    process = start(
        "trpo.train", *LONG, "resume=auto", f"total_steps={steps + 9999}", preexec_fn=nohup
    )
    process.stderr.readline()
    process.send_signal(signal.SIGHUP)
    finish(process)


@pytest.mark.parametrize("deed", ["deadlock", "freeze"])
@pytest.mark.slow
def test_a_second_signal_ends_a_deadlock_in_native_code(deed):
    own = ["env=programs:Busy-v0", f"env_kwargs.deed={deed}", "recipe=none"]
    process = start("trpo.train", *LONG, *own)
    wait_until(Path("stuck").exists)
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    finish(process, -signal.SIGKILL)
    # Code that keeps the interpreter's lock lets no other thread save.
    assert saved_steps("run") == (1536 if deed == "deadlock" else 0)


def test_a_stall_is_reported_with_its_place(fit, monkeypatch, capsys):
    class Slow(tasks.Walk):
        def close(self):
            time.sleep(0.5)

    monkeypatch.setattr(stalls, "TICK_SECONDS", 0.01)
    fit(Slow, num_envs=1)
    assert "Stalled? `close` has not returned" in (errors := capsys.readouterr().err)
    assert "test_host.py, line" in errors


def test_a_slow_batch_shows_its_progress(fit, capsys):
    fit("Faulty-v0", env_kwargs={"fault": "none", "pause": 0.006}, total_steps=128)
    lines = capsys.readouterr().err.splitlines()
    assert "4 environments" in lines[0]
    assert lines[1].startswith("step ") and not lines[1].startswith("step 128/")


PREEMPTED = """
import os, signal, sys, submitit, trpo
signal.signal(signal.SIGTERM, lambda *_: print("bypassed"))
signal.signal(signal.SIGUSR2, lambda *_: (print("requeued", trpo.load("run") and 1), sys.exit(3)))
def preempt(update):
    os.kill(os.getpid(), signal.SIGTERM if update.steps == 128 else signal.SIGUSR2)
trpo.fit("CartPole-v1", batch_size=128, run_dir="run", callback=preempt)
"""


def test_a_preempted_job_of_submitits_saves_and_then_requeues():
    pytest.importorskip("submitit")
    Path("job.py").write_text(PREEMPTED)
    result = finish(start("job", variables={"SUBMITIT_EXECUTOR": "local"}), 3)
    assert result.stdout == "bypassed\nrequeued 1\n"
    assert saved_steps("run") == 256
