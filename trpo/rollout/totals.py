"""From the signals of each step to one number for each episode."""

from collections.abc import Mapping

import numpy as np

from trpo.environments.infos import signal_name
from trpo.environments.pools import REWARD
from trpo.environments.spaces import Array
from trpo.settings.schema import LENGTH, RETURN, SUCCESS, Reduction

Totals = dict[str, Array]


def tally(
    carried: Totals, signals: Totals, ended: Array, reductions: Mapping[str, Reduction]
) -> tuple[Totals, Totals]:
    """The return, length and metrics of each episode that ends, and the totals to carry on.

    A metric is NaN for an episode that gave no finite value of it, except that a sum is then 0.
    """
    left: Totals = {}

    def split(name: str, terms: Array, how: Reduction) -> Array:
        before = carried[name] if name in carried else np.full(ended.shape[1], blank(name))
        finished, left[name] = _split(before, terms, ended, how)
        return finished

    finished = {
        RETURN: split(REWARD, signals[REWARD], "sum"),
        LENGTH: split(LENGTH, signals[LENGTH], "sum"),
    }
    for key, how in reductions.items():
        name = signal_name(key)
        is_given = np.isfinite(signals[name])
        if not is_given.any() and name not in carried:
            # It has never been given, which is usual for `is_success`.
            finished[key] = np.full(len(finished[LENGTH]), 0.0 if how == "sum" else np.nan)
            continue
        terms = np.where(is_given, signals[name], np.nan)
        finished[key] = split(name, terms, "sum" if how == "mean" else how)
        if how == "mean":
            counts = split(f"count.{key}", is_given, "sum")
            finished[key] = finished[key] / np.where(counts > 0, counts, np.nan)
        elif key == SUCCESS:
            # An episode that says nothing of success has not succeeded.
            finished[key] = np.nan_to_num(finished[key])
    return finished, left


def blank(name: str) -> float:
    """A total before its episode's first step."""
    return np.nan if name.startswith(signal_name("")) else 0.0


def _split(carried: Array, terms: Array, ended: Array, how: Reduction) -> tuple[Array, Array]:
    """Reductions over each episode that ends, and over each environment's steps left over."""
    # An environment's row is what it carried, its terms, and a blank so that some are left over.
    rows = np.full((len(carried), len(terms) + 2), np.nan)
    rows[:, 0], rows[:, 1:-1] = carried, terms.T
    starts = np.zeros(rows.shape, bool)
    starts[:, 0], starts[:, 2:] = True, ended.T
    flat, places = rows.ravel(), np.flatnonzero(starts)
    if how == "sum":
        results = np.add.reduceat(np.where(np.isnan(flat), 0, flat), places)
    elif how == "last":
        numbers = np.where(np.isnan(flat), -1, np.arange(len(flat)))
        results = flat[np.maximum.reduceat(numbers, places)]
    else:
        results = (np.fmax if how == "max" else np.fmin).reduceat(flat, places)
    left_over = starts.sum(1).cumsum() - 1
    return np.delete(results, left_over), results[left_over]


def means(finished: Totals) -> dict[str, float]:
    """Over the episodes that have a value."""
    given = {name: values[~np.isnan(values)] for name, values in finished.items()}
    return {name: float(values.mean()) for name, values in given.items() if len(values)}
