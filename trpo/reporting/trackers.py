"""Weights & Biases and MLflow. Each is fed by a thread, so its failure never reaches the run."""

import json
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from trpo.errors import FAILURES, describe_error, import_extra, say
from trpo.settings.trees import Layer, dotted
from trpo.storage.files import write_atomically

PROJECT = "trpo"
SECONDS_BETWEEN_SENDS, CLOSING_SECONDS = 1.0, 30.0
# A step, the time, and the scalars.
Record = tuple[int, float, dict[str, float]]


class Service(Protocol):
    run_id: str

    def send(self, records: list[Record]) -> None: ...
    def finish(self, is_done: bool) -> None: ...


class WeightsAndBiases:
    def __init__(self, folder: Path, settings: Layer, run_id: str | None, active: Any) -> None:
        wandb = sys.modules["wandb"]
        self.is_ours = active is None
        self.run = active or wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=os.environ.get("WANDB_NAME", str(settings["run_dir"])),
            dir=os.environ.get("WANDB_DIR", folder),
            id=run_id,
            resume="allow" if run_id else None,
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True),
        )
        self.run.config.update(json.loads(json.dumps(settings)), allow_val_change=True)
        self.run_id = self.run.id

    @staticmethod
    def active() -> Any:
        return sys.modules["wandb"].run

    def send(self, records: list[Record]) -> None:
        for step, _, scalars in records:
            self.run.log(scalars, step=step)

    def finish(self, is_done: bool) -> None:
        if self.is_ours:
            self.run.finish(exit_code=0 if is_done else 1)


class MLflow:
    def __init__(self, folder: Path, settings: Layer, run_id: str | None, active: Any) -> None:
        self.mlflow = mlflow = sys.modules["mlflow"]
        self.client, self.is_ours = mlflow.MlflowClient(), active is None
        run = active or (run_id and self.client.get_run(run_id))
        run = run or self.client.create_run(self._experiment(), run_name=str(settings["run_dir"]))
        self.run_id = run.info.run_id
        self.client.update_run(self.run_id, "RUNNING")
        # MLflow lets no parameter change, as a resumed run's budget may.
        new = [(key, value) for key, value in dotted(settings) if key not in run.data.params]
        parameters = [mlflow.entities.Param(key, str(value)[:6000]) for key, value in new]
        self.client.log_batch(self.run_id, params=parameters)

    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
        try:
            return self.client.create_experiment(name)
        except self.mlflow.MlflowException:
            if found := self.client.get_experiment_by_name(name):
                return found.experiment_id
            raise

    @staticmethod
    def active() -> Any:
        return sys.modules["mlflow"].active_run()

    def send(self, records: list[Record]) -> None:
        metrics = [
            self.mlflow.entities.Metric(re.sub(r"[^\w./ -]", "_", tag), x, int(when * 1000), step)
            for step, when, scalars in records
            for tag, x in scalars.items()
        ]
        self.client.log_batch(self.run_id, metrics)

    def finish(self, is_done: bool) -> None:
        if self.is_ours:
            self.client.set_terminated(self.run_id, "FINISHED" if is_done else "KILLED")


SERVICES: dict[str, Any] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        import_extra(name, name)


class Tracker:
    """It logs to the caller's active run if there is one. A resumed run goes on in its own."""

    def __init__(self, name: str, folder: Path, settings: Layer) -> None:
        self.name, self.is_done, self.has_failed = name, False, False
        self.records: queue.SimpleQueue[Record] = queue.SimpleQueue()
        self.closing = threading.Event()
        kind, note = SERVICES[name], folder / f"{name}-run-id.txt"
        active = kind.active()

        def connect() -> Service:
            service = kind(folder, settings, note.read_text() if note.exists() else None, active)
            write_atomically(note, service.run_id.encode())
            return service

        self.thread = threading.Thread(None, self._serve, f"trpo-{name}", [connect], daemon=True)
        self.thread.start()

    def log(self, scalars: dict[str, float], step: int) -> None:
        if scalars and self.thread.is_alive():
            self.records.put((step, time.time(), scalars))

    def _serve(self, connect: Callable[[], Service]) -> None:
        service, is_last = self._attempt(connect), False
        while service and not is_last:
            is_last = self.closing.wait(SECONDS_BETWEEN_SENDS)
            if records := [self.records.get() for _ in range(self.records.qsize())]:
                self._attempt(service.send, records)
        if service:
            self._attempt(service.finish, self.is_done)

    def _attempt(self, task: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return task(*arguments)
        except FAILURES as error:
            if not self.has_failed:
                say(f"{self.name} failed, and the run goes on: {describe_error(error):.300}")
            self.has_failed = True

    def close(self) -> None:
        self.closing.set()
        self.thread.join(CLOSING_SECONDS)
        if self.thread.is_alive():
            say(
                f"{self.name} has not answered, and may lack some scalars; TensorBoard has them all"
            )
