"""The suite's table: each task, then the tasks together, with those held out apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from suite.tasks import Task

RESAMPLES = 2000
# A share of the budget that stands for "not within the budget" when shares are averaged.
NEVER = 2.0
# A peer has learned if it ends above where it began by this share of its return.
LEARNED = 0.1


def better_peer(task: Task, results: Sequence[dict[str, Any]]) -> tuple[str, Any, float] | None:
    """Its name, its final returns, and the training return that it began with."""
    by_peer = defaultdict(list)
    for result in results:
        if (result["task"], result["steps"]) == (task.name, task.steps):
            by_peer[result["peer"]].append(result)
    if not by_peer:
        return None
    finals = {
        peer: np.array([run["final_return"] for run in runs]) for peer, runs in by_peer.items()
    }
    peer = max(finals, key=lambda name: finals[name].mean())
    starts = [next(value for value in run["curve"] if value is not None) for run in by_peer[peer]]
    return peer, finals[peer], float(np.mean(starts))


def share_of_budget(curve: Any, goal: float, budget: int) -> float:
    """When an evaluation first reached `goal`. `curve` has a row of steps and one of returns."""
    reached = curve[0][curve[1] >= goal]
    return float(reached[0] / budget) if len(reached) else NEVER


def interquartile_mean(by_task: list[Any]) -> str:
    """Over all runs, with a 95% interval from resampling the seeds within each task."""
    generator = np.random.default_rng(0)
    draws = np.hstack([generator.choice(seeds, (RESAMPLES, len(seeds))) for seeds in by_task])
    low, high = np.quantile(stats.trim_mean(draws, 0.25, axis=1), [0.025, 0.975])
    return f"{stats.trim_mean(np.concatenate(by_task), 0.25):.2f} ({low:.2f} to {high:.2f})"


def _returns(values: Any) -> str:
    digits = 0 if abs(values.mean()) >= 100 else 2
    spread = f" ± {values.std(ddof=1):,.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():,.{digits}f}{spread} ({len(values)})"


def report(curves: Mapping[Task, list[Any]], peer_results: Sequence[dict[str, Any]]) -> str:
    lines = []
    for title, is_held_out in [("Tuned on", False), ("Held out", True)]:
        lines += [
            f"| {title} | Steps | trpo (seeds) | Better peer (seeds) | Share of steps to it |"
        ]
        lines += ["|---|--:|--:|--:|--:|"]
        scores, shares = [], []
        for task in (task for task in curves if task.is_held_out == is_held_out):
            finals, cells = np.array([curve[1, -1] for curve in curves[task]]), ["not run", ""]
            if found := better_peer(task, peer_results):
                peer, theirs, start = found
                cells = [f"{_returns(theirs)}, {peer}", "neither peer learns"]
                if (goal := theirs.mean()) - start > LEARNED * abs(goal):
                    scores.append((finals - start) / (goal - start))
                    shares.append([share_of_budget(one, goal, task.steps) for one in curves[task]])
                    median = np.median(shares[-1])
                    cells[1] = f"{median:.2f}" if median < 1.1 else "not reached"
            lines.append(
                f"| {task.name} | {task.steps:,} | {_returns(finals)} | {' | '.join(cells)} |"
            )
        if scores:
            median = np.median([np.median(seeds) for seeds in shares])
            lines.append(
                f"\nOver these {len(scores)} tasks, with 0 the peer's first return and 1 its last, "
                f"the interquartile mean score is {interquartile_mean(scores)}. The share of "
                f"the steps has the median {median:.2f} and the interquartile mean "
                f"{interquartile_mean(shares)}."
            )
        lines.append("")
    return "\n".join(lines)
