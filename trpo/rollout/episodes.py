"""The episodes in progress: their scores so far, and what it takes to restore them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trpo.environments import commands
from trpo.environments.commands import Command
from trpo.environments.generators import GeneratorState
from trpo.environments.pools import REWARD
from trpo.environments.spaces import Array
from trpo.rollout.segment import Segment, concatenate
from trpo.rollout.totals import Totals, blank, tally
from trpo.settings.schema import LENGTH, Reduction, Settings

LONGEST_REPLAY = 30_000


class Outcome(NamedTuple):
    """The part of a segment that `Episodes` needs. Arrays are [time, environment, ...]."""

    signals: dict[str, Array]
    ended: Array
    terminated: Array
    samples: list[Array]
    next_observations: list[Array]
    next_states: Array
    generators: Array
    masked: Array

    @property
    def steps(self) -> int:
        return int(self.signals[LENGTH].sum())

    @property
    def is_flawless(self) -> bool:
        """Whether every step earned the same positive reward, and none terminated an episode."""
        rewards = self.signals[REWARD][self.signals[LENGTH]]
        return len(rewards) > 0 and 0 < rewards.min() == rewards.max() and not self.terminated.any()

    @classmethod
    def of(cls, segment: Segment, is_restorable: bool = True) -> "Outcome":
        """A vector environment's episodes can't be restored, so nothing is kept for that."""
        now = [values[-1:].copy() for values in segment.observations] if is_restorable else []
        states = (
            segment.states[-1:].copy() if is_restorable else segment.valid[:1, :, None][..., :0]
        )
        return cls(
            segment.signals | {LENGTH: segment.valid},
            segment.terminated | segment.truncated,
            segment.terminated,
            segment.samples if is_restorable else [],
            now,
            states,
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
    """Each signal's total so far, and the length."""
    generators: list[GeneratorState | None]
    """What `np_random` was before the reset; None if the episode had a seed instead."""
    log: tuple[list[Array], ...] = ()
    """The samples of the latest segments, as far back as a restorable episode reaches."""
    observations: Sequence[Array] = ()
    states: Array | None = None
    commands: tuple[Command, ...] = ()
    """What callbacks have done to every environment."""

    @classmethod
    def first(cls, count: int) -> "Episodes":
        return cls(np.zeros(count, np.int64), {LENGTH: np.zeros(count, np.int64)}, [None] * count)

    @property
    def lengths(self) -> Array:
        return self.totals[LENGTH].astype(np.int64)

    def advance(
        self, outcome: Outcome, reductions: Mapping[str, Reduction]
    ) -> tuple["Episodes", Totals]:
        """The episodes after `outcome`, and the totals of those that it ended."""
        finished, totals = tally(self.totals, outcome.signals, outcome.ended, reductions)
        log = [*self.log, outcome.samples] if outcome.samples else []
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
            self.commands,
        )
        return after, finished

    def obeyed(self, command: Command) -> "Episodes":
        """With `command` noted, and without the settings that it has made needless."""
        kept, settled = [*self.commands, command], command.step - self.lengths.max()
        # Commands from before every current episode are given again in one go.
        names = set()
        for place in reversed(range(len(kept))):
            if (old := kept[place]).step < settled:
                if old.kind == "call":
                    break
                if old.name in names:
                    del kept[place]
                names.add(old.name)
        return replace(self, commands=tuple(kept))

    def restarted(self, which: Array) -> "Episodes":
        return replace(
            self, totals={k: np.where(which, blank(k), v) for k, v in self.totals.items()}
        )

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
        arrays["commands"] = np.frombuffer(commands.to_json(self.commands).encode(), np.uint8)
        if self.states is not None:
            arrays["states"] = self.states
            for index, values in enumerate(self.observations):
                arrays[f"observations.{index}"] = values
            for index, values in enumerate(concatenate(self.log, 0) if self.log else []):
                arrays[f"samples.{index}"] = values[max(0, len(values) - _reach(self.lengths)) :]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Episodes":
        def numbered(name: str) -> list[Array]:
            count = sum(key.startswith(f"{name}.") for key in arrays)
            return [arrays[f"{name}.{index}"] for index in range(count)]

        log = (numbered("samples"),) if "samples.0" in arrays else ()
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
            commands.from_json(arrays["commands"].tobytes()),
        )


def staggered(settings: Settings, update: int) -> Array:
    """Which copies give up their first episode before this update, to fall out of step."""
    count = settings.num_envs
    updates = max(min(count, 8), -(-settings.stagger_steps // settings.segment_length))
    is_due = settings.stagger_steps > 0 and 0 < update < updates
    return np.arange(count) * updates // count == update if is_due else np.zeros(count, bool)


def _reach(lengths: Array) -> int:
    return int(lengths.max(where=lengths <= LONGEST_REPLAY, initial=0))
