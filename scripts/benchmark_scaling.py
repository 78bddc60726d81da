"""Time trpo against itself. Run it on a quiet machine.

suites:
  growth    ten times the batch, the environments and the observation; memory over 2,000 updates
  sizes     large spaces, replays and episodes, each at its usual size and at ten times that
  between   the share of a run that evaluations and checkpoints take, with 10 and 100 episodes
  sampling  drawing an update's minibatches from a full replay, and from one ten times as large
  features  what metrics, a callback, and a constraint add to a run
  commands  each command, on a small run and on a large one
  replay    what a checkpoint and a resume cost with estimator=action_value
  ranks     two ranks against one, and the cost of a collective
  sharing   two runs side by side against one alone
"""

import argparse
import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise, product
from pathlib import Path

from peers.measure import run_python, train_trpo, trpo_process

Rows = Iterator[tuple[str, str]]
PLAIN = ["preset=none", "recipe=none", "evaluation.episodes=0", "trust_region.cg_tolerance=0"]
FLAT_MEMORY = """
import json, psutil, trpo
sizes = []
trpo.fit("CartPole-v1", total_steps=2000 * 512, batch_size=512, workers=1,
         callback=lambda _: sizes.append(psutil.Process().memory_info().rss / 2**20))
print(json.dumps({"sizes": [round(sizes[update - 1], 1) for update in (100, 1000, 2000)]}))
"""
COLLECTIVE = """
import timeit, torch
from trpo.compute.ranks import Ranks
ranks, values = Ranks(), torch.zeros(12_000)
seconds = timeit.timeit(lambda: ranks.sum(values), number=500) / 500
if ranks.is_first:
    print(f"{seconds * 1000:.2f} ms")
ranks.close()
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]


def growth() -> Rows:
    def stacked(frames: int) -> str:
        return f"wrappers=[{{_target_:FrameStackObservation,stack_size:{frames}}}]"

    for label, changes in {
        "Pendulum-v1, 16 environments, batch 2,048": [],
        "Ten times the batch": ["batch_size=20480"],
        "Ten times the environments": ["num_envs=160", "batch_size=2080"],
        "90 numbers an observation": [stacked(30)],
        "900 numbers an observation": [stacked(300)],
    }.items():
        result = trpo_process(
            ["env=Pendulum-v1", "total_steps=61440", "workers=1", *PLAIN, *changes]
        )
        yield (
            label,
            f"{1e6 / result['steps_per_second']:.1f} µs a step, {result['peak_mebibytes']:.0f} MiB",
        )
    yield "MiB after 100, 1,000 and 2,000 updates", str(run_python("-c", FLAT_MEMORY)["sizes"])


def sizes() -> Rows:
    def table(key: str, size: int) -> list[str]:
        return ["env=large_spaces:Table-v0", f"env_kwargs.{key}={size}"]

    replaying = ["env=Pendulum-v1", "preset=none", "estimator=action_value", "total_steps=4096"]
    remembering = ["env=Pendulum-v1", "preset=none", "policy.memory=gru", "total_steps=16384"]
    cases: dict[str, tuple[int, Callable[[int], list[str]]]] = {
        "states": (100_000, lambda n: [*table("states", n), "total_steps=8192"]),
        "actions": (10_000, lambda n: [*table("actions", n), "total_steps=1024"]),
        "rows of replay": (200_000, lambda n: [*replaying, f"action_value.replay_size={n}"]),
        "steps an episode, with a GRU": (
            200,
            lambda n: [*remembering, f"env_kwargs.max_episode_steps={n}"],
        ),
    }
    for label, (usual, settings) in cases.items():
        for size in (usual, 10 * usual):
            result = trpo_process([*settings(size), "workers=1", "evaluation.episodes=0"])
            step, peak = 1e6 / result["steps_per_second"], result["peak_mebibytes"]
            yield f"{size:,} {label}", f"{step:,.0f} µs a step, {peak:,.0f} MiB"


def between() -> Rows:
    for env, episodes in product(("CartPole-v1", "HalfCheetah-v5"), (10, 100)):
        yield f"{env}, {episodes} episodes", f"{share_between_updates(env, episodes):.1%}"


def share_between_updates(env: str, episodes: int) -> float:
    """From the first update to the end of a run that is evaluated once."""
    import trpo
    from trpo.run.callbacks import Update

    updates = []

    def note(update: Update) -> None:
        times = update.statistics
        updates.append((time.perf_counter(), times["time/collect"] + times["time/update"]))

    trpo.fit(env, preset="none", total_steps=1e5, evaluation={"episodes": episodes}, callback=note)
    (start, _), *later = updates
    return 1 - sum(taken for _, taken in later) / (time.perf_counter() - start)


def sampling() -> Rows:
    import numpy as np
    import torch

    from trpo.learning.replay import Replay

    def draw(replay: Replay) -> None:
        replay.read("observations", replay.sample(8192, generator))

    generator = np.random.default_rng(0)
    for size in (200_000, 2_000_000):
        full = Replay(size, 0, torch.device("cpu"))
        full.append({"observations": torch.randn(size, 17), "is_step": torch.ones(size).bool()})
        taken = min(timeit.repeat(partial(draw, full), number=100, repeat=3)) / 100
        yield f"8,192 of {size:,} rows", f"{1e6 * taken:,.0f} µs"


def features() -> Rows:
    """The fastest of three runs each, taking turns, since a busy host only ever slows one."""
    cheetah = ["env=HalfCheetah-v5", "total_steps=20480"]
    cartpole = ["env=large_spaces:ReportingCartPole-v0", "total_steps=40960"]
    two_keys = ["metrics.x_velocity=mean", "metrics.x_position=last"]
    for task, additions in [
        (cheetah, [two_keys, ["constraints.x_velocity=0"]]),
        (cartpole, [two_keys, ["callbacks=[builtins:id]"]]),
    ]:
        plain = [*task, "preset=none", "rest_when_solved=false", "evaluation.episodes=0"]
        runs = [[trpo_process(plain + more) for more in ([], *additions)] for _ in range(3)]
        base, *others = (min(r["train_seconds"] for r in one) for one in zip(*runs, strict=True))
        for more, time_taken in zip(additions, others, strict=True):
            yield f"`{' '.join([task[0], *more])}`", f"{time_taken / base:.3f} times as long"


def seconds(*arguments: str) -> str:
    run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    return f"{statistics.median(timeit.repeat(run, number=1, repeat=3)):.2f} s"


def commands() -> Rows:
    from trpo.reporting.events import EventWriter
    from trpo.reporting.history import read_scalars
    from trpo.settings.layers import as_layer
    from trpo.storage.checkpoint import Checkpoint

    yield "`trpo.train --help`", seconds("-m", "trpo.train", "--help")
    yield (
        "`trpo.fit('CartPole-v1')`, whole process",
        seconds("-c", "import trpo; trpo.fit('CartPole-v1')"),
    )
    result = train_trpo(["env=CartPole-v1"], "small")
    checkpoint = Checkpoint.read("small")
    write = timeit.timeit(partial(checkpoint.write, Path("copy")), number=20) / 20
    yield (
        "A checkpoint",
        f"{write * 1000:.1f} ms, {write / result['train_seconds']:.2%} of its interval",
    )

    # The events of a 10M-step run, and 50 runs of 1M steps, from the small run's last values.
    last = {tag: series[1, -1] for tag, series in read_scalars(Path("small")).items()}
    for name, updates in [("long", 4883), ("many/0", 489)]:
        shutil.copytree("small", name)
        board = EventWriter(Path(name), as_layer(checkpoint.settings), {})
        for update in range(1, updates + 1):
            board.scalars(last, update * 2048)
        board.close()
    for copy in range(1, 50):
        shutil.copytree("many/0", f"many/{copy}")

    for label, *arguments in [
        ("`trpo.evaluate`, 10 episodes of 500 steps", "evaluate", "run=small"),
        ("`trpo.evaluate`, 100 episodes", "evaluate", "run=small", "episodes=100"),
        ("`trpo.evaluate`, 500 frames of MP4", "evaluate", "run=small", "video=play.mp4"),
        ("`trpo.export`", "export", "run=small"),
        ("`trpo.plot`, 100,000 steps", "plot", "runs=small"),
        ("`trpo.plot`, 10M steps", "plot", "runs=long"),
        ("`trpo.plot`, 50 runs of 1M steps", "plot", "runs=many"),
        ("`trpo.train resume=` of a finished run", "train", "resume=small"),
    ]:
        yield label, seconds("-m", f"trpo.{arguments[0]}", *arguments[1:])


def replay() -> Rows:
    for env in ("HalfCheetah-v5", "Humanoid-v5"):
        pause, interval = checkpoint_pause(env)
        size = sum(path.stat().st_size for path in Path(env).glob("checkpoints/*")) / 2**20
        resume = seconds("-m", "trpo.train", f"resume={env}", "total_steps=100000")
        yield env, f"{pause:.2f} s, {pause / interval:.2%}, {size:.0f} MiB; resume {resume}"


def checkpoint_pause(env: str) -> tuple[float, float]:
    """The longest wait between two updates, which is the first checkpoint, and the time before."""
    import trpo
    from trpo.run.callbacks import Update

    spans = []

    def note(update: Update) -> None:
        now, times = time.perf_counter(), update.statistics
        spans.append((now - times["time/collect"] - times["time/update"], now))
        if update.steps > 105_000:
            update.stop()

    trpo.fit(env, estimator="action_value", run_dir=env, evaluation={"episodes": 0}, callback=note)
    return max((start - end, end - spans[0][0]) for (_, end), (start, _) in pairwise(spans))


def ranks() -> Rows:
    for env, batch, steps in [
        ("Ant-v5", 2048, 40960),
        ("Ant-v5", 8192, 40960),
        ("Humanoid-v5", 2048, 20480),
    ]:
        settings = [f"env={env}", f"batch_size={batch}", f"total_steps={steps}", *PLAIN]
        settings += ["workers=1", "threads=1"]
        one = trpo_process(settings)["steps_per_second"]
        run = Path(f"{env}-{batch}")
        arguments = [*TORCHRUN, "-m", "trpo.train", *settings, f"run_dir={run}"]
        two = run_python(*arguments, report=run / "summary.json")["steps_per_second"]
        yield f"{env}, batch {batch:,}", f"{one:,.0f} and {two:,.0f} steps/s: {two / one:.2f}x"
    Path("collective.py").write_text(COLLECTIVE)
    timing = subprocess.run(
        [sys.executable, *TORCHRUN, "collective.py"], capture_output=True, text=True, check=True
    )
    yield "One all-reduce of 12,000 floats", timing.stdout.strip()


def sharing() -> Rows:
    settings = ["env=Hopper-v5", "total_steps=61440", *PLAIN]
    for count in (1, 2):
        with ThreadPoolExecutor(count) as pool:
            speeds = [
                result["steps_per_second"] for result in pool.map(trpo_process, [settings] * count)
            ]
        yield f"Hopper-v5, {count} at once", f"{sum(speeds):,.0f} steps/s in all"


SUITES: dict[str, Callable[[], Rows]] = {
    suite.__name__: suite
    for suite in (growth, sizes, between, sampling, features, commands, replay, ranks, sharing)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    suite = SUITES[parser.parse_args().suite]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for label, figure in suite():
            print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
