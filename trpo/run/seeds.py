"""Several seeds in one command: a run for each, side by side, inside one folder."""

import io
import json
import multiprocessing
import os
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import torch

from trpo.compute.interrupts import interruptible
from trpo.compute.machine import share_cores, usable_cores
from trpo.compute.processes import Child, can_send, child_can_differentiate
from trpo.errors import FolderTaken, RunError, UsageError, say, shell_line
from trpo.models.policy import Policy
from trpo.run.plan import with_trusted_file
from trpo.run.training import train
from trpo.run.user_code import UserCode, imports, require_trust
from trpo.settings.encoding import as_yaml
from trpo.settings.files import read_settings
from trpo.settings.layers import settings_from
from trpo.settings.trees import Layer, merge
from trpo.storage.files import SEEDS, holds_run, new_folder_name, write_atomically

SAVING_SECONDS = 60


class Result(NamedTuple):
    folder: Path
    score: float | None
    policy: Policy | None = None
    """It is left out for one of several seeds."""


def train_seeds(typed: Layer, code: UserCode) -> list[Result]:
    """Start or continue a run, or one for each of `seeds`."""
    given = _with_stored(with_trusted_file(typed))
    asked = settings_from(given)
    if asked.seeds is None:
        policy, score = train(given, code)
        return [Result(Path(str(policy.run_dir)), score, policy)]
    if len(set(asked.seeds)) < len(asked.seeds):
        raise UsageError("seeds names a seed twice")

    parent = Path(asked.run_dir or new_folder_name(asked.env)).expanduser()
    is_new, is_first = not (parent / SEEDS).exists(), os.environ.get("RANK", "0") == "0"
    if is_first and holds_run(parent) and (is_new or not asked.resume):
        way_on = "" if is_new else "continue it with resume=auto, or "
        raise FolderTaken(f"{parent} already holds a run; {way_on}choose another run_dir")
    shared = {k: v for k, v in given.items() if k not in ("run_dir", "resume", "trust_code")}
    own = {"seeds": None, "resume": "auto" if asked.resume else None}
    jobs = [
        _Job(given | own | {"seed": seed, "run_dir": str(parent / f"seed-{seed}")}, code)
        for seed in asked.seeds
    ]
    try:
        if is_first:
            parent.mkdir(parents=True, exist_ok=True)
            write_atomically(parent / SEEDS, as_yaml(shared).encode())
        results = _run(jobs, code)
    except BaseException:
        if is_first and any(parent.glob("seed-*")):
            trust = ["trust_code=true"] * bool(imports(asked))
            again = shell_line(["python", "-m", "trpo.train", f"resume={parent}", *trust])
            say(f"Resume every seed with: {again}")
        elif is_first and is_new:
            with suppress(OSError):
                (parent / SEEDS).unlink()
                parent.rmdir()
        raise
    if is_first:
        _conclude(parent, asked.evaluation.metric, dict(zip(asked.seeds, results, strict=True)))
    return results


def mean_score(results: list[Result]) -> float | None:
    scores = [result.score for result in results if result.score is not None]
    return statistics.fmean(scores) if len(scores) == len(results) else None


def _with_stored(given: Layer) -> Layer:
    """`given`, over the settings of the seeds that it resumes. Some may not have begun."""
    resume, run_dir = given.get("resume"), given.get("run_dir")
    folder = run_dir if resume == "auto" else resume
    if folder is None or not (path := Path(str(folder)).expanduser() / SEEDS).is_file():
        if given.get("seeds") and resume and (folder is None or resume != "auto"):
            raise UsageError("with seeds, resume takes their common folder, or auto with run_dir")
        return given
    require_trust(settings_from(stored := read_settings(path)), given)
    return merge(stored, given, {"run_dir": str(folder), "resume": "auto"})


class _Job(NamedTuple):
    given: Layer
    code: UserCode

    def run(self) -> Result:
        return Result(Path(self.given["run_dir"]), train(self.given, self.code)[1])

    def run_beside(self, others: int) -> Result | None:
        if os.name == "posix":
            # A terminal's signal would come twice, since the parent passes each one on.
            os.setpgrp()
        share_cores(others + 1)
        sys.stderr = _Labelled(sys.stderr, f"[seed {self.given['seed']}] ")
        with suppress(KeyboardInterrupt):
            return self.run()
        return None

    def close(self) -> None:
        pass


def _run(jobs: list[_Job], code: UserCode) -> list[Result]:
    at_once = min(len(jobs), usable_cores())
    # A Python callback may collect what it sees, and a process of its own would keep that.
    is_bound = code.callbacks or multiprocessing.current_process().daemon or "RANK" in os.environ
    is_bound = is_bound or torch.cuda.is_initialized() or not can_send(code)
    if at_once == 1 or is_bound or not child_can_differentiate():
        return [job.run() for job in jobs]
    results, failures = {}, []
    for job, outcome in _side_by_side(jobs, at_once):
        if isinstance(outcome, Result):
            results[outcome.folder] = outcome
        else:
            failures.append(type(outcome)(f"seed {job.given['seed']}: {outcome}"))
    if failures:
        raise failures[0]
    return [results[Path(job.given["run_dir"])] for job in jobs]


def _side_by_side(jobs: list[_Job], at_once: int) -> Iterator[tuple[_Job, Result | Exception]]:
    """One seed's failure leaves the others running, but wrong settings start no more."""
    waiting, running = jobs[::-1], dict[Any, tuple[_Job, Child]]()
    with interruptible(), ExitStack() as stack:
        stack.callback(lambda: _stop([child for _, child in running.values()]))
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.pop()
                child = Child("its process", lambda job=job: job)  # type: ignore[misc]
                running[child.connection] = job, child
                child.send(_Job.run_beside, at_once - 1)
            job, child = running[wait(running)[0]]
            try:
                outcome = child.receive() or RunError("it was interrupted")
            except (UsageError, RunError) as error:
                outcome, waiting = error, [] if isinstance(error, UsageError) else waiting
            del running[child.connection]
            child.ask_to_close()
            child.close(SAVING_SECONDS)
            yield job, outcome


def _stop(children: list[Child]) -> None:
    """Each run saves itself when it is interrupted."""
    for child in children:
        with suppress(OSError):
            os.kill(child.process.pid, signal.SIGINT)
    for child in children:
        wait([child.connection], SAVING_SECONDS)
        child.close(0)


class _Labelled(io.TextIOBase):
    """Whole lines, each with a label. It is no terminal, so runs draw no bars over each other."""

    def __init__(self, stream: Any, label: str) -> None:
        self.stream, self.label, self.pending = stream, label, ""

    def write(self, text: str) -> int:
        *lines, self.pending = (self.pending + text).split("\n")
        self.stream.write("".join(f"{self.label}{line}\n" for line in lines))
        self.stream.flush()
        return len(text)

    def fileno(self) -> int:
        return self.stream.fileno()


def _conclude(parent: Path, metric: str, results: dict[int, Result]) -> None:
    scores = {seed: result.score for seed, result in results.items()}
    mean, known = mean_score(list(results.values())), [x for x in scores.values() if x is not None]
    spread = statistics.stdev(known) if len(known) > 1 else None
    summary = {"metric": metric, "mean": mean, "std": spread, "scores": scores}
    write_atomically(parent / "seeds.json", json.dumps(summary, indent=2).encode())
    result = "" if mean is None else f": {metric} {mean:,.6g} ± {spread or 0:,.3g}"
    plot = shell_line(["python", "-m", "trpo.plot", f"runs={parent}"])
    say(f"Done with {len(results)} seeds{result}\nPlot: {plot}")
