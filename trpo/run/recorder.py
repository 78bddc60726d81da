"""Tells the console, TensorBoard and the run's folder what has happened. It only listens."""

import json
import platform
import shlex
from contextlib import ExitStack, closing, suppress
from importlib import metadata

import yaml

from trpo.reporting.console import Console
from trpo.reporting.events import EventWriter
from trpo.reporting.report import Report
from trpo.run.plan import Plan
from trpo.run.trainer import State
from trpo.run.user_code import imports
from trpo.settings.layers import as_layer
from trpo.settings.names import PYTHON_OBJECT
from trpo.storage.checkpoint import Progress
from trpo.storage.files import write_atomically

LIBRARIES = ("trpo", "torch", "gymnasium", "numpy", "hydra-core", "tensorboard", "mujoco", "ale-py")


class Recorder:
    def __init__(self, plan: Plan, progress: Progress, stack: ExitStack) -> None:
        self.plan, self.settings = plan, plan.settings
        events = EventWriter(plan.folder, as_layer(plan.settings), progress.event_sizes)
        self.events = stack.enter_context(closing(events))
        console = Console(plan.settings.total_steps, progress.steps)
        self.console = stack.enter_context(closing(console))
        self.recorded: tuple[Report, ...] = ()

    def introduce(self, progress: Progress, lost_episodes: int) -> None:
        plan, say = self.plan, self.console.say
        say(f"{self.settings.env}: {plan.origin}; {progress.layout}")
        if plan.resumed and (before := plan.resumed.progress.layout) != progress.layout:
            say(f"The run had {before}, so results may differ from an unbroken run's by rounding")
        if lost_episodes:
            say(f"{lost_episodes} episodes in progress could not be restored, and begin again")

    def write_settings(self) -> None:
        self.events.cut_back()
        text = yaml.safe_dump(as_layer(self.settings), sort_keys=False, allow_unicode=True)
        write_atomically(self.plan.folder / "config.yaml", text.encode())

    def record(self, state: State) -> None:
        """Pass on the reports that are new."""
        progress = state.snapshot.progress
        for report in (report for report in state.reports if report not in self.recorded):
            self.events.scalars(report.scalars, progress.steps)
            if report.animation:
                self.events.animation(*report.animation, progress.steps)
            self.console.show(progress.steps, progress.train_return)
            if report.message:
                self.console.say_once(report.message)
        self.recorded = state.reports

    def conclude(self, progress: Progress) -> None:
        score = progress.fresh_eval_return
        summary = {
            "env": self.settings.env,
            "seed": self.settings.seed,
            "steps": progress.steps,
            "train_seconds": progress.train_seconds,
            "steps_per_second": progress.steps / progress.train_seconds,
            "eval_return_mean": score,
            "train_return_mean": progress.train_return,
            "layout": progress.layout,
            "versions": _versions(),
        }
        write_atomically(self.plan.folder / "summary.json", json.dumps(summary, indent=2).encode())
        self.console.close()
        result = "" if score is None else f"; evaluated return {score:,.6g}"
        self.console.say(
            f"Done: {progress.steps:,} steps in {progress.train_seconds:,.1f} s{result}\n"
            f"Run:      {self.plan.folder}\n"
            f"View:     tensorboard --logdir {shlex.quote(str(self.plan.folder))}\n"
            f"Evaluate: {self._command('evaluate', 'run')}"
        )

    def explain_stop(self, saved_steps: int, failure: Exception | None) -> None:
        self.console.close()
        if failure:
            self.console.say(f"Not saved ({failure}); the last checkpoint is whole")
        command = self._command("train", "resume")
        self.console.say(f"Saved at step {saved_steps:,}. Resume with: {command}")

    def _command(self, module: str, key: str) -> str:
        folder = str(self.plan.folder)
        if PYTHON_OBJECT in json.dumps(as_layer(self.settings)):
            again = (
                f"trpo.fit(..., resume={folder!r})" if key == "resume" else f"trpo.load({folder!r})"
            )
            return f"{again}, with the same Python objects"
        trust = ["trust_code=true"] if imports(self.settings) else []
        return shlex.join(["python", "-m", f"trpo.{module}", f"{key}={folder}", *trust])


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
