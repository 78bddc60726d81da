"""Train on seeds that were not used for tuning, and print the table of scores.

It can be stopped at any moment: the same command continues it. Each job is scored by its final
policy's deterministic episodes.

tasks:
  mujoco    the six locomotion tasks, 20 episodes each
  small     classic control and Box2D, 100 episodes each
  untuned   tasks that have no preset, to compare defaults with sb3-contrib's
  or any Gymnasium ID
"""

import argparse
import json
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trpo.compute.machine import usable_cores
from trpo.reporting.history import History, read_scalars

TASKS = {
    "mujoco": ["HalfCheetah-v5", "Humanoid-v5", "Ant-v5", "Walker2d-v5", "Hopper-v5", "Swimmer-v5"],
    "small": [
        "Acrobot-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
        "LunarLander-v3",
        "LunarLanderContinuous-v3",
        "BipedalWalker-v3",
    ],
    "untuned": [
        "Reacher-v5",
        "Pusher-v5",
        "InvertedPendulum-v5",
        "InvertedDoublePendulum-v5",
        "HumanoidStandup-v5",
        "BipedalWalkerHardcore-v3",
        "FrozenLake-v1",
        "FrozenLake8x8-v1",
    ],
}
TRAINERS = ("gae", "action_value", "sb3-contrib")
# Settings are tuned on seeds below 100.
SEEDS = range(100, 105)
UNTUNED_STEPS = 200_000
PEER = Path(__file__).parent / "peers" / "sb3_learning.py"
PEER_SHARE = 0.95
SMOOTHING_UPDATES = 10


@dataclass(frozen=True)
class Job:
    env: str
    trainer: str
    """An estimator of trpo's, or sb3-contrib."""
    seed: int
    root: Path
    settings: list[str]

    @property
    def folder(self) -> Path:
        return self.root / self.env.replace("/", "-") / self.trainer / f"seed-{self.seed}"

    def summary(self) -> dict[str, Any] | None:
        path = self.folder / "summary.json"
        return json.loads(path.read_text()) if path.exists() else None

    def run(self, cores: int) -> None:
        if self.summary():
            return
        is_untuned = self.env in TASKS["untuned"]
        episodes = 100 if is_untuned or self.env in TASKS["small"] else 20
        if self.trainer == "sb3-contrib":
            command = [str(PEER), self.env, f"--seed={self.seed}", f"--episodes={episodes}"]
            command += [f"--steps={UNTUNED_STEPS if is_untuned else 10**6}"]
            command += [f"--settings={'default' if is_untuned else 'tuned'}", f"--threads={cores}"]
        else:
            command = ["-m", "trpo.train", f"env={self.env}", f"estimator={self.trainer}"]
            command += [f"seed={self.seed}", f"run_dir={self.folder}", "resume=auto"]
            command += [f"workers={cores}", f"threads={cores}", "evaluation.every=null"]
            command += [f"evaluation.episodes={episodes}"]
            command += [f"total_steps={UNTUNED_STEPS}"] * is_untuned + self.settings
        result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{self.folder} did not finish:\n{result.stderr[-1000:]}")
        if self.trainer == "sb3-contrib":
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / "summary.json").write_text(result.stdout.splitlines()[-1])
        print(f"finished {self.folder}", file=sys.stderr, flush=True)

    def seconds_to_reach(self, goal: float) -> float:
        """When the training return, averaged over ten updates, first reached `goal`."""
        history = History({}, read_scalars(self.folder))
        steps, returns = history.scalars["episode/return"]
        smooth = np.convolve(returns, np.ones(SMOOTHING_UPDATES) / SMOOTHING_UPDATES, "valid")
        reached = steps[SMOOTHING_UPDATES - 1 :][smooth >= goal]
        return float(history.seconds_at(reached[0])) if len(reached) else np.inf


def seeds_in_words(seeds: list[int]) -> str:
    is_run = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[-1] + 1))
    return f"{seeds[0]} to {seeds[-1]}" if is_run else ", ".join(map(str, seeds))


def table_row(jobs: list[Job], peer_summaries: list[dict[str, Any]]) -> list[str]:
    summaries = [summary for job in jobs if (summary := job.summary())]
    scores = [summary["eval_return_mean"] for summary in summaries]
    digits = 0 if abs(statistics.mean(scores)) >= 100 else 2
    spread = f" ± {statistics.stdev(scores):,.{digits}f}" if len(scores) > 1 else ""
    catching_up = ""
    if peer_summaries and jobs[0].trainer != "sb3-contrib":
        final = statistics.mean(summary["train_return_mean"] for summary in peer_summaries)
        goal = final - (1 - PEER_SHARE) * abs(final)
        catching_up = f"{statistics.median(job.seconds_to_reach(goal) for job in jobs):,.0f}"
    return [
        jobs[0].env,
        jobs[0].trainer,
        f"{summaries[0]['steps']:,}",
        seeds_in_words([job.seed for job in jobs]),
        f"{statistics.mean(scores):,.{digits}f}{spread}",
        "; ".join(f"{score:,.{digits}f}" for score in scores),
        f"{statistics.mean(summary['train_seconds'] for summary in summaries):,.0f}",
        catching_up,
    ]


def print_table(jobs: list[Job]) -> None:
    groups: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        if job.summary():
            groups.setdefault((job.env, job.trainer), []).append(job)
    header = ["Task", "Trainer", "Steps", "Seeds", "Return", "By seed", "Seconds"]
    rows = [[*header, "Seconds to 95% of sb3-contrib's training return"], ["---"] * 8]
    for (env, _), members in groups.items():
        peers = [
            summary for job in groups.get((env, "sb3-contrib"), []) if (summary := job.summary())
        ]
        rows.append(table_row(members, peers))
    for row in rows:
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tasks", nargs="*", default=["mujoco"], metavar="task", help="default: mujoco")
    add("--trainers", nargs="+", default=["gae"], choices=TRAINERS)
    add("--seeds", nargs="+", type=int, default=SEEDS, help="default: five that tuning never saw")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for trpo, as in preset=none")
    add("--folder", type=Path, default=Path("runs/scores"))
    add("--cores", type=int, default=1, help="for each job; default: 1")
    add("--jobs", type=int, help="how many run at once; default: as many as the cores allow")
    add("--report", action="store_true", help="train nothing; tabulate what has finished")
    options = parser.parse_args()
    jobs = [
        Job(env, trainer, seed, options.folder, options.set)
        for task in options.tasks
        for env in TASKS.get(task, [task])
        for trainer in options.trainers
        for seed in options.seeds
    ]
    if not options.report:
        with ThreadPoolExecutor(options.jobs or max(1, usable_cores() // options.cores)) as pool:
            list(pool.map(lambda job: job.run(options.cores), jobs))
    print_table(jobs)


if __name__ == "__main__":
    main()
