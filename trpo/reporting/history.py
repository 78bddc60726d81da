"""Reading stored runs back, and grouping those that differ only in their seed."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from tensorboard.compat.proto.event_pb2 import Event

from trpo.errors import UsageError
from trpo.settings.layers import CHANGEABLE, as_layer, dotted, validate
from trpo.settings.schema import Settings
from trpo.storage.files import EVENTS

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
    """Every run under `roots` that has taken an update."""
    folders = sorted({path.parent.resolve() for root in roots for path in root.rglob(EVENTS)})
    by_env: dict[str, dict[str, list[History]]] = defaultdict(lambda: defaultdict(list))
    for folder in folders:
        if (folder / "config.yaml").is_file() and "time/collect" in (
            scalars := read_scalars(folder)
        ):
            run = History(_distinguishing_settings(folder / "config.yaml"), scalars)
            identity = json.dumps(run.settings, sort_keys=True, default=str)
            by_env[str(run.settings["env"])][identity].append(run)
    if not by_env:
        raise UsageError(f"there are no runs under {', '.join(map(str, roots))}")
    groups = []
    for env, by_settings in sorted(by_env.items()):
        members = list(by_settings.values())
        keys = _keys_that_tell_apart([runs[0].settings for runs in members])
        for runs in members:
            label = " ".join(f"{key}={runs[0].settings.get(key)}" for key in keys)
            groups.append(Group(env, label, runs))
    return groups


def _distinguishing_settings(path: Path) -> dict[str, Any]:
    ignored = {"seed", "preset", *CHANGEABLE} - {"total_steps", "init_from"}
    try:
        stored = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        settings = dict(dotted(as_layer(validate(Settings, stored, ()))))
        return {"env": settings["env"]} | {
            key: value for key, value in settings.items() if key.split(".")[0] not in ignored
        }
    except (yaml.YAMLError, UsageError):
        raise UsageError(f"{path} is not a run's settings") from None


def _keys_that_tell_apart(all_settings: list[dict[str, Any]]) -> list[str]:
    """Enough keys to give each of these its own label. The estimator brings many others along."""
    keys: list[str] = []
    distinct = 1
    for key in dict.fromkeys(["estimator", *(key for one in all_settings for key in one)]):
        count = len({repr([one.get(name) for name in (*keys, key)]) for one in all_settings})
        if count > distinct:
            keys, distinct = [*keys, key], count
    return keys
