"""Time trpo and other TRPO libraries on the same work, and print a Markdown table for each suite.

suites:
  same-work  16 environments, batch 2,048, 64-64 networks: sb3-contrib, skrl and Tianshou
  process    a whole CartPole process, start-up included: sb3-contrib's tuned preset
  images     Pong with Nature CNNs: sb3-contrib
  boards     MinAtar and MiniGrid with two small convolutions: sb3-contrib
  wide       4,096 native CartPoles with no settings: sb3-contrib on the same-work CartPole
  memory     Pendulum with a GRU policy: skrl
  predict    one call of `predict`, on one thread: sb3-contrib
  gpu        Pong, and a batch of 65,536, on a GPU: sb3-contrib

Measurements run one at a time, each in its own process, and the trainers take turns. In the first
round a peer tries one thread and all cores; the better run counts and its settings are kept. Peak
memory is the resident size of a run's largest process, so it is not the sum over workers. Each
module in scripts/peers says how that peer's work differs from trpo's.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from peers import measure
from peers.measure import MeasurementError, Result
from peers.work import PREDICT_SIZES, Work

from trpo.compute.machine import usable_cores

PEERS = {"sb3-contrib": "sb3_speed", "skrl": "skrl_speed", "tianshou": "tianshou_speed"}
TRAINERS = ["trpo", "trpo-one-worker", *PEERS, "simulator"]
SPEED = "steps_per_second"
# About five seconds of a peer's training.
UPDATES = {
    "CartPole-v1": 50,
    "Pendulum-v1": 50,
    "HalfCheetah-v5": 36,
    "Hopper-v5": 24,
    "Ant-v5": 14,
}
OTHER_UPDATES = 10
PONG = Work(
    "ALE/Pong-v5", updates=2, batch_size=1024, hidden_sizes=(512,), critic_epochs=2, images=True
)


@dataclass
class Trainer:
    """One cell of a table: how to measure it, and what has been measured."""

    run: Callable[..., Result]
    # Changes to the arguments of `run`, tried in turn; one that makes it faster is kept.
    trials: list[dict[str, Any]] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    absent: str | None = None  # what the table shows in place of a figure

    def measure_once(self, metric: str) -> None:
        best = self.run()
        if "unsupported" in best:
            self.absent = "n/a"
            return
        while self.trials:
            run = partial(self.run, **self.trials.pop(0))
            result = run()
            if cost(result[metric], metric) < cost(best[metric], metric):
                self.run, best = run, result
        self.results.append(best)

    def median(self, metric: str) -> float:
        return float(statistics.median(result[metric] for result in self.results))


@dataclass
class Case:
    """Trainers that do the same work, and a table row for each labelled metric of it."""

    name: str
    trainers: dict[str, Trainer]
    metrics: dict[str, str] = field(default_factory=lambda: {"steps/s": SPEED})
    # Further figures of trpo's to print.
    details: tuple[str, ...] = ()


def cost(value: float, metric: str) -> float:
    """Lower is better."""
    return 1 / value if metric == SPEED else value


def thread_trials() -> list[dict[str, Any]]:
    cores = usable_cores()
    return [{"threads": cores}] if cores > 1 else []


def speed_case(work: Work, options: argparse.Namespace, *names: str) -> Case:
    work = replace(work, updates=max(1, round(work.updates * options.scale)))
    trainers = {
        "trpo": Trainer(partial(measure.trpo_speed, work)),
        "trpo-one-worker": Trainer(partial(measure.trpo_speed, work, "workers=1")),
        "simulator": Trainer(partial(measure.peer_speed, "simulator", work)),
    }
    for name, module in PEERS.items():
        trainers[name] = Trainer(partial(measure.peer_speed, module, work), thread_trials())
    return Case(f"{work.env}, {work.steps:,} steps", {name: trainers[name] for name in names})


def same_work(options: argparse.Namespace) -> Iterator[Case]:
    for env in options.envs or UPDATES:
        work = Work(env, UPDATES.get(env, OTHER_UPDATES), hidden_sizes=options.hidden)
        yield speed_case(work, options, *TRAINERS)


def process(options: argparse.Namespace) -> Iterator[Case]:
    env, steps = "CartPole-v1", max(1, round(100_000 * options.scale))
    trainers = {
        "trpo": Trainer(partial(measure.trpo_process, [f"env={env}", f"total_steps={steps}"])),
        "sb3-contrib": Trainer(partial(measure.sb3_process, env, steps), thread_trials()),
    }
    metrics = {"seconds": "process_seconds"}
    yield Case(f"{env}, {steps:,} steps", trainers, metrics, ("steps", "eval_return_mean"))


def images(options: argparse.Namespace) -> Iterator[Case]:
    yield speed_case(PONG, options, "trpo", "sb3-contrib")


def boards(options: argparse.Namespace) -> Iterator[Case]:
    for env in ("suite.minatar_games:MinAtar/Breakout-v1", "minigrid:MiniGrid-DoorKey-5x5-v0"):
        work = Work(env, updates=6, hidden_sizes=(64,), critic_epochs=3, grid=True)
        yield speed_case(work, options, "trpo", "sb3-contrib")


def wide(options: argparse.Namespace) -> Iterator[Case]:
    case = speed_case(Work("CartPole-v1", UPDATES["CartPole-v1"]), options, "trpo", "sb3-contrib")
    own = ["env=CartPole-v1", "preset=none", "backend=native", "num_envs=4096", "total_steps=5e6"]
    case.trainers["trpo"] = Trainer(partial(measure.trpo_process, own))
    yield replace(case, name="4,096 CartPoles, 5M steps", details=("eval_return_mean",))


def memory(options: argparse.Namespace) -> Iterator[Case]:
    work = Work("Pendulum-v1", updates=8, num_envs=32, recurrent=True)
    yield speed_case(work, options, "trpo", "skrl")


def predict(options: argparse.Namespace) -> Iterator[Case]:
    metrics = {f"µs a call for {size:,}": f"microseconds_{size}" for size in PREDICT_SIZES}
    for env in options.envs or ["CartPole-v1", "HalfCheetah-v5"]:
        work = Work(env, updates=1, hidden_sizes=options.hidden)
        trainers = {
            "trpo": Trainer(partial(measure.trpo_predict, work)),
            "sb3-contrib": Trainer(partial(measure.sb3_predict, work)),
        }
        yield Case(env, trainers, metrics)


def gpu(options: argparse.Namespace) -> Iterator[Case]:
    pong = replace(PONG, updates=3, num_envs=64, batch_size=8192, minibatch_size=1024)
    large_batch = Work(
        "Pendulum-v1",
        updates=4,
        num_envs=256,
        batch_size=65_536,
        hidden_sizes=(256, 256),
        minibatch_size=4096,
    )
    for work in pong, large_batch:
        shrunk = replace(
            work,
            device=options.device,
            num_envs=work.num_envs // options.shrink,
            batch_size=work.batch_size // options.shrink,
            minibatch_size=work.minibatch_size // options.shrink,
        )
        case = speed_case(shrunk, options, "trpo", "sb3-contrib")
        case.trainers["sb3-contrib"].trials.append({"subprocesses": True})
        yield case


SUITES = {
    "same-work": same_work,
    "process": process,
    "images": images,
    "boards": boards,
    "wide": wide,
    "memory": memory,
    "predict": predict,
    "gpu": gpu,
}


def measure_case(case: Case, repeats: int) -> None:
    metric = next(iter(case.metrics.values()))
    for _ in range(repeats):
        for name, trainer in case.trainers.items():
            if trainer.absent:
                continue
            try:
                trainer.measure_once(metric)
                outcome = trainer.absent or number(trainer.results[-1][metric])
            except MeasurementError as error:
                trainer.absent, outcome = "failed", str(error)
            print(f"{case.name}, {name}: {outcome}", file=sys.stderr)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def advantage(case: Case, metric: str) -> str:
    """How many times as fast as the fastest peer trpo is; nothing if a peer's run failed."""
    ours = case.trainers.get("trpo")
    peers = [trainer for name, trainer in case.trainers.items() if name in PEERS]
    costs = [cost(peer.median(metric), metric) for peer in peers if not peer.absent]
    if not ours or ours.absent or not costs or any(peer.absent == "failed" for peer in peers):
        return ""
    return f"{min(costs) / cost(ours.median(metric), metric):.2f}x"


def table_rows(case: Case) -> Iterator[list[str]]:
    def medians(metric: str) -> list[str]:
        return [each.absent or number(each.median(metric)) for each in case.trainers.values()]

    for index, (label, metric) in enumerate(case.metrics.items()):
        yield ["" if index else case.name, label, *medians(metric), advantage(case, metric)]
    yield ["", "peak MiB", *medians("peak_mebibytes"), ""]
    yield ["", "threads", *map(chosen_settings, case.trainers.values()), ""]


def chosen_settings(trainer: Trainer) -> str:
    if trainer.absent:
        return ""
    result = trainer.results[0]
    return f"{result['threads'] or 'auto'}{', SubprocVecEnv' if 'subprocesses' in result else ''}"


def print_table(suite: str, cases: list[Case], repeats: int) -> None:
    header = ["Work", "Measure", *cases[0].trainers, "trpo over the fastest peer"]
    rule = ["---", "---"] + ["---:"] * (len(header) - 2)
    print(f"## {suite}\n\nMedians of {repeats}, on {usable_cores()} cores.\n")
    for row in [header, rule, *(row for case in cases for row in table_rows(case))]:
        print(f"| {' | '.join(row)} |")
    for case in cases:
        if (ours := case.trainers.get("trpo")) and not ours.absent:
            for key in case.details:
                print(f"\ntrpo's `{key}`: {', '.join(str(each[key]) for each in ours.results)}")
    print(flush=True)


def layer_sizes(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in text.split(","))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", default=["same-work"], metavar="suite", help="default: same-work")
    add("--repeats", type=int, default=3)
    add("--envs", nargs="+", metavar="ID", help="for same-work and predict")
    add("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS)
    add("--hidden", type=layer_sizes, default=(64, 64), help="for same-work and predict: 256,256")
    add("--scale", type=float, default=1.0, help="multiplies every step budget")
    add("--device", default="cuda", help="for gpu")
    add("--shrink", type=int, default=1, choices=[1, 4, 16], help="divides gpu's sizes, for a CPU")
    add("--json", type=Path, metavar="FILE", help="also write every measurement here")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}; there are: {', '.join(SUITES)}")
    if options.repeats < 1 or options.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    return options


def main() -> int:
    options = parse_arguments()
    records: list[Result] = []
    failed = False
    for suite in options.suites:
        cases = list(SUITES[suite](options))
        for case in cases:
            case.trainers = {
                name: trainer for name, trainer in case.trainers.items() if name in options.trainers
            }
            measure_case(case, options.repeats)
            for name, trainer in case.trainers.items():
                labels = {"suite": suite, "work": case.name, "trainer": name}
                records += [labels | result for result in trainer.results]
                failed |= trainer.absent == "failed"
            if options.json:
                options.json.write_text(json.dumps(records, indent=2) + "\n")
        print_table(suite, cases, options.repeats)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
