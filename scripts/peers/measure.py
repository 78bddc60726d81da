"""Single measurements, each in a process of its own.

Nothing here imports torch: a child's peak memory starts from its parent's.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from peers.work import CG_ITERATIONS, DAMPING, MAX_KL, Work

Result = dict[str, Any]

SCRIPTS = Path(__file__).resolve().parents[1]
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class MeasurementError(Exception):
    """A measured process failed, or did other work than it was asked to."""


def run_python(*arguments: str, threads: int | None = None, report: Path | None = None) -> Result:
    """Run to the end; return the JSON in `report` or the last output line, with time and memory."""
    command = [sys.executable, *arguments]
    paths = [str(SCRIPTS), str(SCRIPTS.parent), os.environ.get("PYTHONPATH")]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if threads:
        variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output, stderr=errors, env=variables) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            ending = f"exited with {process.returncode}:\n{errors.read()[-2000:]}"
            raise MeasurementError(f"{shlex.join(command)}\n{ending}")
        result: Result = json.loads(report.read_text() if report else output.readlines()[-1])
    mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return result | {"process_seconds": seconds, "peak_mebibytes": mebibytes, "threads": threads}


def trpo_settings(work: Work) -> list[str]:
    """The command line on which trpo does `work`."""
    activation = "relu" if work.images or work.grid else "tanh"
    sizes = list(work.hidden_sizes)
    settings = {
        "env": work.env,
        "preset": "none",
        "recipe": "none",
        "seed": 0,
        "total_steps": work.steps,
        "backend": "auto" if work.images else "gymnasium",
        "device": work.device,
        "num_envs": work.num_envs,
        "batch_size": work.batch_size,
        "estimator": "gae",
        "normalize_observations": "false" if work.images or work.grid else "true",
        "policy.hidden_sizes": sizes[:-1] if work.recurrent else sizes,
        "policy.activation": activation,
        "critic.hidden_sizes": sizes,
        "critic.activation": activation,
        "critic.layer_norm": "false",
        "critic.epochs": work.critic_epochs,
        "critic.minibatch_size": work.minibatch_size,
        "trust_region.max_kl": MAX_KL,
        "trust_region.final_max_kl": "null",
        "trust_region.damping": DAMPING,
        "trust_region.cg_iterations": CG_ITERATIONS,
        "trust_region.cg_tolerance": 0,
        "trust_region.curvature_fraction": 1,
        "evaluation.episodes": 0,
        "stop_at_return": "null",
    }
    if "MiniGrid" in work.env:
        settings |= {"wrappers": "[minigrid.wrappers.ImgObsWrapper]"}
    if work.recurrent:
        settings |= {"policy.memory": "gru", "policy.memory_size": sizes[-1]}
    return [f"{key}={value}".replace(" ", "") for key, value in settings.items()]


def train_trpo(settings: list[str], folder: str) -> Result:
    arguments = ["-m", "trpo.train", *settings, f"run_dir={folder}"]
    return run_python(*arguments, report=Path(folder, "summary.json"))


def trpo_process(settings: list[str]) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return train_trpo(settings, folder)


def trpo_speed(work: Work, *settings: str) -> Result:
    result = trpo_process([*trpo_settings(work), *settings])
    if result["steps"] != work.steps:
        raise MeasurementError(f"trpo took {result['steps']} steps, not {work.steps}")
    return result


def trpo_predict(work: Work) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        train_trpo(trpo_settings(work), folder)
        return run_python("-m", "peers.predict", json.dumps(asdict(work)), folder, threads=1)


def peer_speed(module: str, work: Work, threads: int = 1, **options: bool) -> Result:
    arguments = [module, json.dumps(asdict(work)), json.dumps(options)]
    return run_python("-m", "peers", *arguments, threads=threads) | options


def sb3_process(env: str, steps: int, threads: int = 1) -> Result:
    options = [f"--steps={steps}", "--episodes=0", f"--threads={threads}"]
    return run_python("-m", "peers.sb3_learning", env, *options, threads=threads)


def sb3_predict(work: Work) -> Result:
    return run_python("-m", "peers.predict", json.dumps(asdict(work)), threads=1)
