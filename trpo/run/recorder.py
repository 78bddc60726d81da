"""Tells the console, TensorBoard and the run's folder what has happened. It only listens."""

import json
import platform
from contextlib import ExitStack, closing, suppress
from importlib import metadata

import numpy as np

from trpo.environments.masks import mask_leaves
from trpo.errors import shell_line
from trpo.reporting.console import Console
from trpo.reporting.events import EventWriter
from trpo.reporting.report import Report
from trpo.reporting.trackers import Tracker
from trpo.run.plan import Plan
from trpo.run.trainer import State
from trpo.run.user_code import imports
from trpo.settings.encoding import as_yaml
from trpo.settings.layers import as_layer
from trpo.settings.names import PYTHON_OBJECT
from trpo.settings.schema import RETURN
from trpo.storage.checkpoint import Progress
from trpo.storage.files import has_checkpoint, write_atomically

LIBRARIES = ("trpo", "torch", "gymnasium", "numpy", "hydra-core", "tensorboard", "mujoco", "ale-py")


class Recorder:
    def __init__(self, plan: Plan, progress: Progress, stack: ExitStack) -> None:
        self.plan, self.settings, self.stack = plan, plan.settings, stack
        self.trackers: list[Tracker] = []
        events = EventWriter(
            plan.folder, as_layer(plan.settings), progress.event_sizes, progress.steps
        )
        self.events = stack.enter_context(closing(events))
        console = Console(plan.settings.total_steps, progress.steps)
        self.console = stack.enter_context(closing(console))
        self.recorded: tuple[Report, ...] = ()
        self.has_begun, self.train_means = False, progress.train_means

    def introduce(self, progress: Progress, lost_episodes: int) -> None:
        plan, say = self.plan, self.console.say
        self.has_begun, count, interface = True, self.settings.num_envs, plan.interface
        has_masks = interface.masked or bool(mask_leaves(interface.observation_space))
        copies = f"{count:,} environment{'s' * (count > 1)}{', with masks' * has_masks}"
        say(f"{self.settings.env}: {plan.origin}; {copies}; {progress.layout}")
        if plan.factory.is_sequential:
            way = (
                "one copy plays them all"
                if count == 1
                else "copies start some episodes apart, and may overlap"
            )
            say(f"Its episodes come in an order of its own, so {way}")
        elif plan.findings.only_one and not plan.findings.copy_failed:
            say(f"There is one environment, because {plan.findings.only_one}")
        elif plan.findings.copies_differ:
            say(
                "Its copies differ even with one seed, so evaluation meets other tasks than "
                "training; if it should be one task, fix what its constructor draws at random"
            )
        if plan.resumed and (before := plan.resumed.progress.layout) != progress.layout:
            say(f"The run had {before}, so results may differ from an unbroken run's by rounding")
        if lost_episodes:
            say(f"{lost_episodes} episodes in progress could not be restored, and begin again")

    def write_settings(self) -> None:
        self.events.cut_back()
        text = as_yaml(as_layer(self.settings))
        write_atomically(self.plan.folder / "config.yaml", text.encode())
        for name in dict.fromkeys(self.settings.trackers):
            tracker = Tracker(name, self.plan.folder, as_layer(self.settings))
            self.trackers.append(self.stack.enter_context(closing(tracker)))

    def show_steps(self, steps: int) -> None:
        if self.has_begun:
            self.console.show(steps, self.train_means, is_under_way=True)

    def record(self, state: State) -> None:
        """Pass on the reports that are new."""
        progress = state.snapshot.progress
        self.train_means = progress.train_means
        for report in (report for report in state.reports if report not in self.recorded):
            self.events.scalars(report.scalars, progress.steps)
            for tracker in self.trackers:
                tracker.log(report.scalars, progress.steps)
            if report.animation:
                self.events.animation(*report.animation, progress.steps)
            self.console.show(progress.steps, self.train_means)
            if report.message:
                self.console.say_once(report.message)
        self.recorded = state.reports

    def conclude(self, progress: Progress) -> None:
        score = progress.fresh_eval_return
        evaluated = {} if score is None else progress.eval_metrics
        for tracker in self.trackers:
            tracker.is_done = True
        summary = {
            "env": self.settings.env,
            "seed": self.settings.seed,
            "steps": progress.steps,
            "train_seconds": progress.train_seconds,
            "steps_per_second": progress.steps / progress.train_seconds,
            "eval_return_mean": score,
            "train_return_mean": None,
            **{f"eval_{name}_mean": mean for name, mean in evaluated.items()},
            **{f"train_{name}_mean": mean for name, mean in progress.train_means.items()},
            **({"within_limits": progress.within_limits} if self.settings.constraints else {}),
            "shipped": "best" if progress.ships_best else "latest",
            "layout": progress.layout,
            "versions": _versions(),
        }
        write_atomically(self.plan.folder / "summary.json", json.dumps(summary, indent=2).encode())
        self.console.close()
        if progress.ships_best:
            nearer = ", or nearer to its limits" * bool(self.settings.constraints)
            self.console.say(
                f"The best checkpoint played clearly better than the final policy{nearer}, so "
                "fit, load, export and evaluate give it; checkpoint=latest gives the final one"
            )
        own = self.settings.evaluation
        is_like_training = own.deterministic and not own.has_own_environment
        if score is not None and is_like_training and _is_far_above(progress.recent_returns, score):
            self.console.say(
                f"Sampled play scored {progress.train_means[RETURN]:,.6g} in training, far above "
                "deterministic play: this task may need a random policy, which "
                "deterministic=false gives"
            )
        result = "" if score is None else f"; evaluated return {score:,.6g}"
        for name in (name for name in self.settings.reductions if name in evaluated):
            result += f", {name} {evaluated[name]:,.5g}"
        self._report_costs(progress, evaluated)
        self.console.say(
            f"Done: {progress.steps:,} steps in {progress.train_seconds:,.1f} s{result}\n"
            f"Run:      {self.settings.run_dir}\n"
            f"View:     {shell_line(['tensorboard', '--logdir', str(self.settings.run_dir)])}\n"
            f"Evaluate: {self._command('evaluate', 'run')}"
        )

    def _report_costs(self, progress: Progress, evaluated: dict[str, float]) -> None:
        for name, limit in self.settings.constraints.items():
            found = {
                f"in {kind} play": evaluated.get(f"{kind}_{name}", evaluated.get(name))
                for kind in ("deterministic", "sampled")
            } | {"in training": progress.train_means.get(name)}
            costs = ", ".join(f"{x:,.5g} {where}" for where, x in found.items() if x is not None)
            self.console.say(f"The final policy's {name}, whose limit is {limit:,g}: {costs}")
        if progress.within_limits is False:
            self.console.say(
                "The run found no policy within its limits; the one that ships has the least "
                "violation that it could tell"
            )

    def explain_stop(self, saved_steps: int, failure: Exception | None) -> None:
        self.console.close()
        if failure:
            self.console.say(f"Not saved ({failure})")
        if has_checkpoint(self.plan.folder):
            what = "The last checkpoint is whole, at" if failure else "Saved at"
            self.console.say(
                f"{what} step {saved_steps:,}. Resume with: {self._command('train', 'resume')}"
            )

    def _command(self, module: str, key: str) -> str:
        folder = str(self.settings.run_dir)
        if PYTHON_OBJECT in json.dumps(as_layer(self.settings)):
            again = (
                f"trpo.fit(..., resume={folder!r})" if key == "resume" else f"trpo.load({folder!r})"
            )
            return f"{again}, with the same Python objects"
        trust = ["trust_code=true"] if imports(self.settings) else []
        return shell_line(["python", "-m", f"trpo.{module}", f"{key}={folder}", *trust])


def _is_far_above(returns: list[float], score: float) -> bool:
    """Whether nine in ten of `returns` beat `score`, by a wide margin on average."""
    if len(returns) < 10:
        return False
    return bool(
        np.quantile(returns, 0.1) > score
        and np.mean(returns) - score > 0.25 * abs(np.mean(returns))
    )


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
