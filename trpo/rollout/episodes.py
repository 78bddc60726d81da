"""The episodes in progress: their scores so far, and what it takes to restore them.

An episode is restored by resetting with its seed and replaying its actions. Copying a simulator
would need pickle, and silently loses the state of MuJoCo and ALE.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trpo.environments.spaces import Array
from trpo.rollout.segment import Segment, concatenate

LONGEST_REPLAY = 30_000


class Outcome(NamedTuple):
    """The part of a segment that the books need. Arrays are [time, environment, ...]."""

    rewards: Array
    ended: Array
    valid: Array
    samples: list[Array]
    next_observations: list[Array]
    next_states: Array

    @classmethod
    def of(cls, segment: Segment) -> "Outcome":
        return cls(
            segment.rewards,
            segment.terminated | segment.truncated,
            segment.valid,
            segment.samples,
            [values[-1:].copy() for values in segment.observations],
            segment.states[-1:].copy(),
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
    """How many episodes came before; it determines the seed."""
    returns: Array
    lengths: Array
    log: tuple[list[Array], ...] = ()
    """The samples of the latest segments, as far back as a restorable episode reaches."""
    observations: Sequence[Array] = ()
    states: Array | None = None

    @classmethod
    def first(cls, count: int) -> "Episodes":
        return cls(np.zeros(count, np.int64), np.zeros(count), np.zeros(count, np.int64))

    def advance(self, outcome: Outcome) -> tuple["Episodes", Array, Array]:
        """The episodes after `outcome`, and the returns and lengths of those that it ended."""
        finished_returns, returns = _split_sums(self.returns, outcome.rewards, outcome.ended)
        finished_lengths, lengths = _split_sums(self.lengths, outcome.valid, outcome.ended)
        log = [*self.log, outcome.samples]
        surplus = sum(len(samples[0]) for samples in log) - _reach(lengths)
        while len(log) > 1 and (surplus := surplus - len(log[0][0])) >= 0:
            del log[0]
        after = Episodes(
            self.numbers + outcome.ended.sum(0),
            returns,
            lengths,
            tuple(log),
            [values[0] for values in outcome.next_observations],
            outcome.next_states[0],
        )
        return after, finished_returns, finished_lengths

    def restarted(self, which: Array) -> "Episodes":
        returns, lengths = np.where(which, 0, self.returns), np.where(which, 0, self.lengths)
        return replace(self, returns=returns, lengths=lengths)

    def samples_so_far(self, environment: int) -> list[Array] | None:
        """The samples of an environment's episode, or None if it has outgrown the log."""
        length = self.lengths[environment]
        logged = concatenate([[values[:, environment] for values in part] for part in self.log], 0)
        if length > min(LONGEST_REPLAY, len(logged[0])):
            return None
        return [values[-length:] for values in logged]

    def to_arrays(self) -> dict[str, Array]:
        arrays = {"numbers": self.numbers, "returns": self.returns, "lengths": self.lengths}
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
        books = (arrays["numbers"], arrays["returns"], arrays["lengths"])
        return cls(*books, log, numbered("observations"), arrays.get("states"))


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
