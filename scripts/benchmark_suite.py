"""Compare the defaults, with no preset, with sb3-contrib's TRPO and Stable-Baselines3's PPO.

It can be stopped at any moment: the same command continues it. The peers' results are kept in
scripts/suite/peers.jsonl, so each of their runs is made once.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from suite.tasks import TASKS, Task

SCRIPTS = Path(__file__).resolve().parent
PEER_RESULTS = SCRIPTS / "suite" / "peers.jsonl"
PEERS = ("sb3-trpo", "sb3-ppo")
PEER_SEEDS = range(100, 103)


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


if __name__ == "__main__":
    for seed in PEER_SEEDS:
        for task in TASKS:
            for peer in PEERS:
                run_peer(peer, task, seed)
