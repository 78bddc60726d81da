"""Reading stored runs back, and grouping those that differ only in their seed."""

import hashlib
import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from trpo.errors import UsageError, say
from trpo.settings.encoding import decode
from trpo.settings.files import read_settings
from trpo.settings.layers import CHANGEABLE, as_layer
from trpo.settings.names import PYTHON_OBJECT
from trpo.settings.schema import Settings
from trpo.settings.trees import dotted
from trpo.settings.validation import validate
from trpo.storage.files import EVENTS, checkpoint_path, read_header, shown

Series = NDArray[np.float64]
# A record is an 8-byte length, a checksum, the event, and another checksum.
HEADER_BYTES, FOOTER_BYTES = 12, 4


def read_scalars(folder: Path) -> dict[str, Series]:
    """By tag, a row of steps and a row of values.

    TensorBoard's reader checks every byte in Python, and takes many times as long.
    """
    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for path in sorted(folder.glob(EVENTS)):
        for event in _events(path.read_bytes()):
            step = event.step
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points[value.tag].append((step, value.simple_value))
    return {tag: np.array(pairs).T for tag, pairs in points.items()}


def _events(content: bytes) -> Iterator[Any]:
    """Whole events only: a running or killed run may end in part of one."""
    start = 0
    while start + HEADER_BYTES <= len(content):
        (length,) = struct.unpack_from("<Q", content, start)
        end = start + HEADER_BYTES + length
        if end + FOOTER_BYTES > len(content):
            return
        try:
            yield Event.FromString(content[start + HEADER_BYTES : end])
        except DecodeError:
            return
        start = end + FOOTER_BYTES


@dataclass(frozen=True)
class History:
    settings: dict[str, Any]
    """By dotted name, those that tell one experiment from another."""
    scalars: dict[str, Series]
    folder: Path = Path()
    seed: int = 0
    is_finished: bool = True

    def seconds_at(self, steps: Series) -> Series:
        """Time spent collecting and updating, so evaluations and pauses do not count."""
        updates, collecting = self.scalars["time/collect"]
        return np.interp(steps, updates, (collecting + self.scalars["time/update"][1]).cumsum())

    @property
    def steps(self) -> float:
        return self.scalars["time/collect"][0, -1]


@dataclass(frozen=True)
class Group:
    env: str
    label: str
    runs: list[History]


def find_groups(roots: list[Path]) -> list[Group]:
    """The runs under `roots`, one for each seed of an experiment. It names any other."""
    folders = sorted({path.parent.resolve() for root in roots for path in root.rglob(EVENTS)})
    by_env: dict[str, dict[str, list[History]]] = defaultdict(lambda: defaultdict(list))
    for folder in folders:
        if run := _read_run(folder):
            by_env[run.settings["env"]][repr(sorted(run.settings.items()))].append(run)
    if not by_env:
        raise UsageError(f"there are no runs under {', '.join(map(str, roots))}")
    groups = []
    for env, by_settings in sorted(by_env.items()):
        members = [_comparable(runs) for runs in by_settings.values()]
        keys = _keys_that_tell_apart([runs[0].settings for runs in members])
        for runs in members:
            label = " ".join(f"{key}={runs[0].settings.get(key)}" for key in keys)
            groups.append(Group(env, label, runs))
    return groups


def _leave_out(folder: Path, reason: str) -> None:
    say(f"Left out {shown(folder)}: {reason}")


def _comparable(runs: list[History]) -> list[History]:
    """Each seed once, and only the finished ones if there are any."""
    by_seed: dict[int, History] = {}
    for run in sorted(runs, key=lambda run: (not run.is_finished, -run.steps)):
        if run.seed in by_seed:
            _leave_out(
                run.folder, f"it repeats seed {run.seed} of {shown(by_seed[run.seed].folder)}"
            )
        elif not run.is_finished and any(other.is_finished for other in runs):
            _leave_out(run.folder, f"it is unfinished, at step {run.steps:,.0f}")
        else:
            by_seed[run.seed] = run
    return list(by_seed.values())


def _read_run(folder: Path) -> History | None:
    if (stored := _stored_facts(folder)) is None:
        _leave_out(folder, "it has no readable settings")
    elif "time/collect" not in (scalars := read_scalars(folder)):
        _leave_out(folder, "it has taken no update")
    else:
        settings, task = stored
        ignored = {"seed", "preset", "recipe", "metrics", "env_kwargs", *CHANGEABLE} - {
            "total_steps",
            "init_from",
        }
        own = {k: v for k, v in dotted(as_layer(settings)) if k.split(".")[0] not in ignored}
        own |= dict(dotted(settings.env_kwargs, "env_kwargs."))
        if PYTHON_OBJECT in repr([settings.env, settings.wrappers, settings.env_kwargs]):
            own["env"] = f"{settings.env} {task}".strip()
        final_steps = None
        with suppress(OSError, ValueError, KeyError, TypeError):
            final_steps = json.loads((folder / "summary.json").read_bytes())["steps"]
        return History(
            own, scalars, folder, settings.seed, final_steps == scalars["time/collect"][0, -1]
        )
    return None


def _stored_facts(folder: Path) -> tuple[Settings, str] | None:
    """A run's settings, and a short code for its task."""
    for name in ("latest", "best"):
        with (
            suppress(OSError, ValueError, KeyError),
            checkpoint_path(folder, name).open("rb") as file,
        ):
            header = read_header(file)
            task = [
                json.loads(header["progress"]).get("task", ""),
                header["observation_space"],
                header["action_space"],
            ]
            code = hashlib.sha256(repr(task).encode()).hexdigest()[:6]
            return validate(Settings, decode(json.loads(header["settings"])), ()), code
    with suppress(UsageError):
        return validate(Settings, read_settings(folder / "config.yaml"), ()), ""
    return None


def _keys_that_tell_apart(all_settings: list[dict[str, Any]]) -> list[str]:
    """Enough keys to give each of these its own label. The estimator brings many others along."""
    keys: list[str] = []
    distinct = 1
    for key in dict.fromkeys(["estimator", *(key for one in all_settings for key in one)]):
        count = len({repr([one.get(name) for name in (*keys, key)]) for one in all_settings})
        if count > distinct:
            keys, distinct = [*keys, key], count
    return keys
