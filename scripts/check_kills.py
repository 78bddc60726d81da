"""Kill one run many times at random moments, and check that it ends as an unbroken run does."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from trpo.reporting.history import read_scalars
from trpo.storage.checkpoint import Checkpoint

# A checkpoint at every update, so that many kills land in the middle of a write.
SETTINGS = ["env=Pendulum-v1", "num_envs=4", "batch_size=128", "workers=2", "resume=auto"]
SETTINGS += ["checkpoint.every=128", "evaluation.every=1280", "evaluation.episodes=1"]
SETTINGS += ["policy.memory=gru", "policy.memory_size=8"]
LONGEST_LIFE_SECONDS = 0.4


def command(run: Path, steps: int) -> list[str]:
    return [sys.executable, "-m", "trpo.train", *SETTINGS, f"run_dir={run}", f"total_steps={steps}"]


def kill_once(run: Path, delay: float) -> None:
    with subprocess.Popen(command(run, 10**9), stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        # The first line is printed just before the run's first write.
        first_line = process.stderr.readline()
        time.sleep(delay)
        if process.poll() is not None:
            sys.exit(f"the run did not resume: {first_line}{process.stderr.read()}")
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as folder:
        broken, whole = Path(folder, "broken"), Path(folder, "whole")
        # Both begin with the same budget, which sets the length of their schedules.
        for run in (broken, whole):
            subprocess.run(command(run, 1280), check=True, capture_output=True)
        steps = torn_writes = 0
        for _ in range(kills):
            kill_once(broken, random.uniform(0, LONGEST_LIFE_SECONDS))
            torn_writes += any(broken.rglob("*.partial"))
            Checkpoint.read(broken, "best")
            before, steps = steps, Checkpoint.read(broken).progress.steps
            if steps < before:
                sys.exit(f"the run went back from step {before} to step {steps}")
        for run in (broken, whole):
            subprocess.run(command(run, steps + 1280), check=True, capture_output=True)
        ends = [Checkpoint.read(run).tensors for run in (broken, whole)]
        torch.testing.assert_close(ends[0], ends[1], rtol=0, atol=0)
        for tag in ("trust_region/kl", "eval/return"):
            torch.testing.assert_close(
                read_scalars(broken)[tag], read_scalars(whole)[tag], rtol=0, atol=0
            )
    print(f"{kills} kills over {steps:,} steps, {torn_writes} during a write: nothing was lost")


if __name__ == "__main__":
    main()
