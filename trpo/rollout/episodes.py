"""The episodes in progress: their scores so far, and what it takes to restore them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trpo.environments.generators import GeneratorState
from trpo.environments.spaces import Array
from trpo.rollout.segment import Segment, concatenate

LONGEST_REPLAY = 30_000
LENGTH = "length"


class Outcome(NamedTuple):
    """The part of a segment that `Episodes` needs. Arrays are [time, environment, ...]."""

    signals: dict[str, Array]
    ended: Array
    samples: list[Array]
    next_observations: list[Array]
    next_states: Array
    generators: Array
    masked: Array

    @property
    def steps(self) -> int:
        return int(self.signals[LENGTH].sum())

    @classmethod
    def of(cls, segment: Segment) -> "Outcome":
        return cls(
            segment.signals | {LENGTH: segment.valid},
            segment.terminated | segment.truncated,
            segment.samples,
            [values[-1:].copy() for values in segment.observations],
            segment.states[-1:].copy(),
            segment.generators,
            np.array([[segment.masks is not None]]),
        )

    @classmethod
    def join(cls, outcomes: Sequence["Outcome"]) -> "Outcome":
        if len(outcomes) == 1:
            return outcomes[0]
        return cls(*(concatenate(values, 1) for values in zip(*outcomes, strict=True)))


@dataclass(frozen=True)
class Episodes:
    """Arrays have one entry per environment."""

    numbers: Array
    """How many episodes came before."""
    totals: dict[str, Array]
    """The sum so far of each signal, and the length."""
    generators: list[GeneratorState | None]
    """What `np_random` was before the reset; None if the episode had a seed instead."""
    log: tuple[list[Array], ...] = ()
    """The samples of the latest segments, as far back as a restorable episode reaches."""
    observations: Sequence[Array] = ()
    states: Array | None = None

    @classmethod
    def first(cls, count: int) -> "Episodes":
        return cls(np.zeros(count, np.int64), {LENGTH: np.zeros(count, np.int64)}, [None] * count)

    @property
    def lengths(self) -> Array:
        return self.totals[LENGTH]

    def advance(self, outcome: Outcome) -> tuple["Episodes", dict[str, Array]]:
        """The episodes after `outcome`, and the totals of those that it ended."""
        finished, totals = {}, {}
        for name, values in outcome.signals.items():
            carried = self.totals.get(name, np.zeros(len(self.numbers)))
            finished[name], totals[name] = _split_sums(carried, values, outcome.ended)
        log = [*self.log, outcome.samples]
        surplus = sum(len(samples[0]) for samples in log) - _reach(totals[LENGTH])
        while len(log) > 1 and (surplus := surplus - len(log[0][0])) >= 0:
            del log[0]
        after = Episodes(
            self.numbers + outcome.ended.sum(0),
            totals,
            outcome.generators[0].tolist(),
            tuple(log),
            [values[0] for values in outcome.next_observations],
            outcome.next_states[0],
        )
        return after, finished

    def restarted(self, which: Array) -> "Episodes":
        return replace(self, totals={k: np.where(which, 0, v) for k, v in self.totals.items()})

    def samples_so_far(self, environment: int) -> list[Array] | None:
        """The samples of an environment's episode, or None if it has outgrown the log."""
        length = self.lengths[environment]
        logged = concatenate([[values[:, environment] for values in part] for part in self.log], 0)
        if length > min(LONGEST_REPLAY, len(logged[0])):
            return None
        return [values[-length:] for values in logged]

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"numbers": self.numbers} | {f"totals.{k}": v for k, v in self.totals.items()}
        text = json.dumps(self.generators, default=lambda array: array.tolist())
        arrays["generators"] = np.frombuffer(text.encode(), np.uint8)
        if self.states is not None:
            arrays["states"] = self.states
            for index, values in enumerate(self.observations):
                arrays[f"observations.{index}"] = values
            for index, values in enumerate(concatenate(self.log, 0)):
                arrays[f"samples.{index}"] = values[max(0, len(values) - _reach(self.lengths)) :]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Episodes":
        def numbered(name: str) -> list[Array]:
            count = sum(key.startswith(f"{name}.") for key in arrays)
            return [arrays[f"{name}.{index}"] for index in range(count)]

        log = (numbered("samples"),) if "states" in arrays else ()
        totals = {
            k.removeprefix("totals."): v for k, v in arrays.items() if k.startswith("totals.")
        }
        generators = json.loads(arrays["generators"].tobytes())
        return cls(
            arrays["numbers"],
            totals,
            generators,
            log,
            numbered("observations"),
            arrays.get("states"),
        )


def _reach(lengths: Array) -> int:
    return int(lengths.max(where=lengths <= LONGEST_REPLAY, initial=0))


def _split_sums(carried: Array, terms: Array, ended: Array) -> tuple[Array, Array]:
    """Sums of `terms` over each episode that ends, and each environment's sum left over."""
    count = len(carried)
    # Each environment's row ends in an empty term, so that a left-over sum always exists.
    rows = np.zeros((count, len(terms) + 1), carried.dtype)
    rows[:, :-1] = terms.T
    rows[:, 0] += carried
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = ended.T
    sums = np.add.reduceat(rows.ravel(), np.flatnonzero(starts))
    left_over = starts.sum(1).cumsum() - 1
    return np.delete(sums, left_over), sums[left_over]
