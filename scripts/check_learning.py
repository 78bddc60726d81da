"""Real runs that show each kind of environment being learned. Exits with 1 if a goal is missed."""

import argparse
import io
import json
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

import trpo


def hide_velocities(env: Any) -> Any:
    space = env.observation_space
    positions = gymnasium.spaces.Box(space.low[::2], space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda values: values[::2], positions)


class Task(NamedTuple):
    env: str
    episodes: int
    goal: float | None
    seeds: int
    settings: dict[str, Any]


HIDDEN = {"wrappers": [hide_velocities], "total_steps": 200_000}
TASKS = {
    "cartpole": Task("CartPole-v1", 100, 475, 10, {}),
    "masks": Task("Taxi-v4", 1000, 7, 1, {}),
    "tuple": Task("Blackjack-v1", 100_000, -0.07, 1, {}),
    "image": Task("MiniGrid-DoorKey-5x5-v0", 100, 0.9, 1, {}),
    "gru": Task("CartPole-v1", 100, 475, 1, HIDDEN | {"policy": {"memory": "gru"}}),
    "lstm": Task("CartPole-v1", 100, 475, 1, HIDDEN | {"policy": {"memory": "lstm"}}),
    "no-memory": Task("CartPole-v1", 100, None, 1, HIDDEN),
}


def score(task: Task, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
        evaluation = {"episodes": task.episodes, "every": None}
        trpo.fit(task.env, seed=seed, run_dir=folder, evaluation=evaluation, **task.settings)
        return json.loads(Path(folder, "summary.json").read_text())["eval_return_mean"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    missed = False
    for name in parser.parse_args().names:
        task = TASKS[name]
        scores = [score(task, seed) for seed in range(100, 100 + task.seeds)]
        missed |= task.goal is not None and min(scores) < task.goal
        shown = ", ".join(f"{each:.4g}" for each in scores)
        print(
            f"{name}: {task.env}, {task.episodes:,} episodes: {shown} (goal {task.goal})",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
