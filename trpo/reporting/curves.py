"""Learning curves and final scores of groups of runs."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from trpo.errors import UsageError, import_extra, say
from trpo.reporting.history import Group, History, Series
from trpo.storage.files import replacing, shown

POINTS = 100
RESAMPLES = 2000
PANELS_PER_ROW = 3
# The final training return is the mean over this last share of a run's updates.
FINAL_SHARE = 0.05


def interval(values: Series) -> tuple[Series, Series]:
    """The 95% percentile bootstrap interval of the mean over the first axis, which is runs."""
    if len(values) < 2:
        return values[0], values[0]
    bootstrap = import_extra("scipy.stats", "plot").bootstrap
    result = bootstrap((values,), np.mean, n_resamples=RESAMPLES, method="percentile", rng=0)
    return tuple(result.confidence_interval)


def score_table(groups: list[Group]) -> list[dict[str, Any]]:
    rows = [_scores(group) for group in groups]
    blank = dict.fromkeys(key for row in rows for key in row)
    return [blank | row for row in rows]


def _scores(group: Group) -> dict[str, Any]:
    runs, logged = (
        group.runs,
        [run.scalars.get("eval/return", np.zeros((2, 0))) for run in group.runs],
    )
    # Finished runs are scored at their ends, and others at the last evaluation that all have had.
    ends = [run.steps for run in runs]
    if not runs[0].is_finished and (common := set.intersection(*(set(one[0]) for one in logged))):
        ends = [max(common)] * len(runs)
    evaluated = np.concatenate(
        [one[1, one[0] == end][-1:] for one, end in zip(logged, ends, strict=True)]
    )
    evaluated = evaluated if len(evaluated) == len(runs) else evaluated[:0]
    returns = [
        (run.scalars.get("episode/return", np.zeros((2, 0))), end)
        for run, end in zip(runs, ends, strict=True)
    ]
    trained = np.array(
        [_final(values) for one, end in returns if len(values := one[1, one[0] <= end])]
    )
    count = len(evaluated)
    low, high = interval(evaluated) if count > 1 else (None, None)
    return {
        "env": group.env,
        "settings": group.label,
        "runs": len(group.runs),
        "steps": int(min(ends)),
        "seconds": float(
            np.mean([run.seconds_at(np.array(end)) for run, end in zip(runs, ends, strict=True)])
        ),
        "train_return": trained.mean() if len(trained) else None,
        "eval_return": evaluated.mean() if count else None,
        "eval_std": evaluated.std(ddof=1) if count > 1 else None,
        "eval_low": low,
        "eval_high": high,
    } | _metrics(runs, ends)


def _metrics(runs: list[History], ends: list[float]) -> dict[str, float]:
    """The mean of each metric that every run evaluated at its end."""
    means = {}
    for tag in (tag for tag in runs[0].scalars if tag.startswith("eval/") and tag != "eval/return"):
        logged = [run.scalars.get(tag, np.zeros((2, 0))) for run in runs]
        found = [one[1, one[0] == end][-1:] for one, end in zip(logged, ends, strict=True)]
        if all(map(len, found)):
            means[tag.replace("/", "_", 1)] = float(np.mean(found))
    return means


def _final(values: Series) -> float:
    return float(values[-max(1, round(FINAL_SHARE * len(values))) :].mean())


def curves(runs: list[History], tag: str, over_seconds: bool) -> tuple[Series, Series]:
    """A grid as long as the shortest run, and each run's mean about each of its points."""
    series = [
        (
            run.seconds_at(run.scalars[tag][0]) if over_seconds else run.scalars[tag][0],
            run.scalars[tag][1],
        )
        for run in runs
    ]
    end, count = min(x[-1] for x, _ in series), min(POINTS, *(len(x) for x, _ in series))
    grid = np.linspace(min(end, max(x[0] for x, _ in series)), end, count)
    rows = []
    for x, y in series:
        bins = np.rint(x * POINTS / end).astype(int)
        sizes = np.bincount(bins)
        x_means, y_means = (np.bincount(bins, z)[sizes > 0] / sizes[sizes > 0] for z in (x, y))
        rows.append(np.interp(grid, x_means, y_means))
    return grid, np.array(rows)


def draw(groups: list[Group], tag: str, over_seconds: bool, path: Path) -> None:
    """One panel per environment, one line and band per group."""
    by_env: dict[str, list[tuple[str, list[History]]]] = {}
    for group in groups:
        if runs := [run for run in group.runs if tag in run.scalars]:
            by_env.setdefault(group.env, []).append((group.label, runs))
    if not by_env:
        tags = sorted({name for group in groups for run in group.runs for name in run.scalars})
        raise UsageError(f"no run has logged {tag}; choose tag= from {', '.join(tags)}")

    for run in (run for group in groups for run in group.runs if tag not in run.scalars):
        say(f"Left out of the curves {shown(run.folder)}: it has not logged {tag}")

    columns = min(len(by_env), PANELS_PER_ROW)
    rows = math.ceil(len(by_env) / columns)
    figure_type = import_extra("matplotlib.figure", "plot").Figure
    figure = figure_type(figsize=(5 * columns, 3.6 * rows), layout="constrained")
    for number, (env, lines) in enumerate(by_env.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, runs in lines:
            grid, values = curves(runs, tag, over_seconds)
            label = f"{label} ({len(runs)} run{'s' * (len(runs) > 1)})".strip().replace("$", r"\$")
            (line,) = axes.plot(grid, values.mean(0), "-" if len(grid) > 1 else "o", label=label)
            axes.fill_between(grid, *interval(values), color=line.get_color(), alpha=0.2, lw=0)
        name = tag.partition("/")[2].removesuffix("/estimate")
        limits = {run.settings["constraints"].get(name) for _, runs in lines for run in runs}
        for limit in sorted(limits - {None}):
            axes.axhline(limit, color="black", linestyle="--", lw=1, label=f"limit {limit:g}")
        axes.set_title(env, parse_math=False)
        axes.set_ylabel(tag, parse_math=False)
        axes.set_xlabel("seconds" if over_seconds else "environment steps")
        axes.ticklabel_format(axis="x", scilimits=(0, 4))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=110)
