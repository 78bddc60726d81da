"""Compare the defaults, with no preset, with sb3-contrib's TRPO and Stable-Baselines3's PPO.

It can be stopped at any moment: the same command continues it. The peers' results are kept in
scripts/suite/peers.jsonl, so each of their runs is made once.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from suite.report import report
from suite.tasks import EPISODES, MAX_EPISODE_STEPS, TASKS, Task

from trpo.compute.machine import usable_cores
from trpo.reporting.history import read_scalars

SCRIPTS = Path(__file__).resolve().parent
PEER_RESULTS = SCRIPTS / "suite" / "peers.jsonl"
PEERS = ("sb3-trpo", "sb3-ppo")
PEER_SEEDS = range(100, 103)
EVALUATIONS = 10


def run_python(*arguments: object) -> str:
    variables = os.environ | {"PYTHONPATH": str(SCRIPTS), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} did not finish:\n{result.stderr[-1000:]}")
    return result.stdout


def peer_results() -> list[dict[str, Any]]:
    lines = PEER_RESULTS.read_text().splitlines() if PEER_RESULTS.exists() else []
    return [json.loads(line) for line in lines]


def run_peer(peer: str, task: Task, seed: int) -> None:
    run = {"task": task.name, "peer": peer, "seed": seed, "steps": task.steps}
    if not any(run.items() <= result.items() for result in peer_results()):
        output = run_python("-m", "suite.peer", peer, task.env, seed, task.steps)
        with PEER_RESULTS.open("a") as file:
            print(json.dumps(run | json.loads(output.splitlines()[-1])), file=file)


class Job(NamedTuple):
    task: Task
    seed: int
    root: Path
    settings: list[str]

    @property
    def folder(self) -> Path:
        return self.root / self.task.name / f"seed-{self.seed}"

    @property
    def is_done(self) -> bool:
        return (self.folder / "summary.json").exists()

    def run(self) -> None:
        if not self.is_done:
            own = [f"env={self.task.env}", f"seed={self.seed}", f"total_steps={self.task.steps}"]
            own += [f"evaluation.every={self.task.steps // EVALUATIONS}"]
            own += [f"evaluation.episodes={EPISODES}", f"evaluation.max_steps={MAX_EPISODE_STEPS}"]
            own += ["preset=none", "workers=1", "threads=1", "resume=auto", "trust_code=true"]
            run_python("-m", "trpo.train", *own, f"run_dir={self.folder}", *self.settings)
            print(f"finished {self.folder}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tasks", nargs="*", metavar="task", help="names such as Hopper-v5; default: all")
    add("--seeds", nargs="+", type=int, default=list(range(100, 105)), help="trpo's")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings for trpo")
    add("--folder", type=Path, default=Path("runs/suite"))
    add("--jobs", type=int, default=usable_cores(), help="how many run at once")
    add("--only", choices=["trpo", "peers", "report"], help="train one side, or neither")
    options = parser.parse_args()
    if unknown := set(options.tasks) - {task.name for task in TASKS}:
        parser.error(f"no task {', '.join(unknown)}; there are: {', '.join(t.name for t in TASKS)}")
    tasks = [task for task in TASKS if task.name in options.tasks or not options.tasks]
    jobs = [
        Job(task, seed, options.folder, options.set) for seed in options.seeds for task in tasks
    ]
    work: list[Callable[[], None]] = []
    if options.only in (None, "peers"):
        work += [partial(run_peer, p, t, seed) for seed in PEER_SEEDS for t in tasks for p in PEERS]
    if options.only in (None, "trpo"):
        work += [job.run for job in jobs]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda run: run(), work))
    curves = defaultdict(list)
    for job in jobs:
        if job.is_done:
            curves[job.task].append(read_scalars(job.folder)["eval/return"])
    print(report(curves, peer_results()))


if __name__ == "__main__":
    main()
