"""Writing a run's TensorBoard events."""

import os
import re
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, get_args

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary as summaries

from trpo.errors import RunError
from trpo.settings.encoding import as_yaml
from trpo.settings.schema import EstimatorName
from trpo.settings.trees import Layer, dotted
from trpo.storage.files import EVENTS

DASHBOARD = {
    "Return": {
        "Training and evaluation": ["episode/return", "eval/return"],
        "Entropy": ["policy/entropy"],
        "Explained variance": ["critic/explained_variance"],
    },
    "Trust region": {
        "KL against its limit": ["trust_region/kl", "trust_region/max_kl"],
        "Steps kept, and backtracks": ["trust_region/accepted", "trust_region/backtracks"],
        "Achieved over predicted gain": ["trust_region/improvement_ratio"],
    },
    "Conjugate gradient": {
        "Relative residual": ["trust_region/cg_residual"],
        "Iterations": ["trust_region/cg_iterations"],
    },
    "Time": {
        "Seconds per update": ["time/collect", "time/update"],
        "Steps per second": ["time/steps_per_second"],
    },
}
NOT_HYPERPARAMETERS = ("run_dir", "resume", "trust_code")


class EventWriter:
    """Each stretch of a run has a file of its own, opened at its first event.

    `sizes` says how much of each earlier file the checkpoint covers. The rest describes updates
    that are about to be taken again, and is cut off, so that the step axis never doubles back.
    """

    def __init__(
        self, folder: Path, settings: Layer, sizes: dict[str, int], steps: int = 0
    ) -> None:
        self.folder, self.settings, self.first_new_step = folder, settings, steps + 1
        self.sizes = dict(sizes)
        self.file: BinaryIO | None = None

    def cut_back(self) -> None:
        for path in self.folder.glob(f"{EVENTS}.trpo"):
            if path.stat().st_size > (size := self.sizes.get(path.name, 0)):
                os.truncate(path, size)

    def scalars(self, values: dict[str, float], step: int) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        if entries:
            self._write(Summary(value=entries), step)

    def animation(self, gif: bytes, size: tuple[int, int], step: int) -> None:
        image = Summary.Image(width=size[0], height=size[1], colorspace=3, encoded_image_string=gif)
        self._write(Summary(value=[Summary.Value(tag="eval/episode", image=image)]), step)

    def _write(self, summary: Any, step: int) -> None:
        try:
            events = [] if self.file else self._open(step)
            assert self.file
            for event in [*events, Event(summary=summary, step=step)]:
                event.wall_time = time.time()
                RecordWriter(self.file).write(event.SerializeToString())
            self.file.flush()
        except OSError as error:
            raise RunError(f"can't write events to {self.folder}: {error.strerror}") from error
        self.sizes = self.sizes | {Path(self.file.name).name: self.file.tell()}

    def _open(self, step: int) -> list[Any]:
        # Readers take files in the order of their names, whatever the clocks said.
        number = len(list(self.folder.glob(EVENTS)))
        self.file = (self.folder / f"events.out.tfevents.{number:06}.trpo").open("ab")
        layout = {
            group: {
                title: ["Multiline", [f"^{re.escape(tag)}$" for tag in tags]]
                for title, tags in charts.items()
            }
            for group, charts in (DASHBOARD | _constraint_charts(self.settings)).items()
        }
        hidden = {*NOT_HYPERPARAMETERS, *get_args(EstimatorName)} - {self.settings["estimator"]}
        hyperparameters = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in dotted(self.settings)
            if key.split(".")[0] not in hidden
        }
        # Indented text is a code block, in which no Markdown or HTML is interpreted.
        text = textwrap.indent(as_yaml(self.settings), "    ")
        opening = [
            summaries.custom_scalars(layout),
            summaries.text("settings", text),
            # The values, without their declarations: TensorBoard then lists what differs first.
            summaries.hparams(hyperparameters, {})[1],
        ]
        return [
            Event(file_version="brain.Event:2"),
            # A reader that is already open drops what it holds from this step on.
            Event(step=self.first_new_step, session_log=SessionLog(status=SessionLog.START)),
            *(Event(summary=s, step=step) for s in opening),
        ]

    def close(self) -> None:
        if self.file:
            # Every event was flushed or reported when it was written.
            with suppress(OSError):
                self.file.close()


def _constraint_charts(settings: Layer) -> dict[str, dict[str, list[str]]]:
    charts = {}
    for name in settings["constraints"]:
        own = f"constraint/{name}"
        charts[f"{name} against its limit"] = [f"episode/{name}", f"eval/{name}", f"{own}/limit"]
        charts[f"Multiplier of {name}"] = [f"{own}/multiplier"]
    return {"Constraints": charts | {"Recovery steps": ["constraint/recovery"]}} if charts else {}
