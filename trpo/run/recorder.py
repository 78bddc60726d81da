"""What the first rank does around each update: show it, log it, evaluate and save."""

import json
import platform
import shlex
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from typing import Any

import yaml

from trpo.errors import RunError
from trpo.reporting import video
from trpo.reporting.console import Display
from trpo.reporting.events import Board
from trpo.rollout.evaluation import Evaluator, evaluation_size
from trpo.run.plan import Plan
from trpo.run.trainer import Learner
from trpo.run.user_code import imports
from trpo.settings.layers import as_layer
from trpo.settings.names import PYTHON_OBJECT
from trpo.storage.checkpoint import Progress
from trpo.storage.files import write_atomically
from trpo.storage.saving import Saver

MOST_SECONDS_BETWEEN_CHECKPOINTS = 300.0
LIBRARIES = ("trpo", "torch", "gymnasium", "numpy", "hydra-core", "tensorboard", "mujoco", "ale-py")


class Recorder:
    def __init__(self, plan: Plan, learner: Learner, stack: ExitStack) -> None:
        self.plan, self.settings, self.learner, self.stack = plan, plan.settings, learner, stack
        progress = self.progress
        self.saver = Saver(plan.folder, plan.settings, plan.interface, learner.replay, progress)
        board = Board(plan.folder, as_layer(plan.settings), progress.event_sizes)
        self.board = stack.enter_context(closing(board))
        display = Display(plan.settings.total_steps, progress.steps)
        self.display = stack.enter_context(closing(display))
        self.saved_steps, self.saved_time = progress.steps, time.perf_counter()
        self.clock_zero = 0.0

    @property
    def progress(self) -> Progress:
        return self.learner.snapshot.progress

    def _note(self, **changes: Any) -> None:
        progress = replace(self.progress, event_sizes=self.board.sizes, **changes)
        self.learner.snapshot = self.learner.snapshot._replace(progress=progress)

    def begin(self) -> None:
        plan, say, layout = self.plan, self.display.say, self.progress.layout
        say(f"{self.settings.env}: {plan.origin}; {layout}")
        if plan.resumed and (before := plan.resumed.progress.layout) != layout:
            say(f"The run had {before}, so results may differ from an unbroken run's by rounding")
        if (lost := int(self.learner.lost_episodes.sum())) and not self.is_done():
            say(f"{lost} episodes in progress could not be restored, and begin again")
        # The checkpoint comes first: a folder with anything in it can then be resumed.
        self._save()
        text = yaml.safe_dump(as_layer(self.settings), sort_keys=False, allow_unicode=True)
        write_atomically(plan.folder / "config.yaml", text.encode())
        self.evaluate_and_save_if_due()
        self.clock_zero = time.perf_counter() - self.progress.train_seconds

    def is_done(self) -> bool:
        goal, score = self.settings.stop_at_return, self.progress.eval_return
        has_reached_goal = goal is not None and score is not None and score >= goal
        return has_reached_goal or self.progress.steps >= self.settings.total_steps

    def update(self) -> dict[str, float]:
        snapshot, step, statistics = self.learner.advance()
        progress = snapshot.progress
        self.board.scalars(statistics, progress.steps)
        seconds = time.perf_counter() - self.clock_zero
        progress = replace(progress, event_sizes=self.board.sizes, train_seconds=seconds)
        self.learner.snapshot = snapshot._replace(progress=progress)
        if step.rejection:
            self.display.say_once(f"Skipped a step: {step.rejection} (see trust_region/accepted)")
        self.display.show(progress.steps, progress.train_return)
        return statistics

    def evaluate_and_save_if_due(self) -> None:
        def is_due(last: int, every: int | None) -> bool:
            return every is not None and self.progress.steps // every > last // every

        settings = self.settings
        if settings.evaluation.episodes and is_due(
            self.progress.evaluated_at, settings.evaluation.every
        ):
            self._evaluate()
        is_overdue = time.perf_counter() > self.saved_time + MOST_SECONDS_BETWEEN_CHECKPOINTS
        if is_overdue or is_due(self.saved_steps, settings.checkpoint.every):
            self._save_periodic()

    @cached_property
    def evaluator(self) -> Evaluator:
        plan, own = self.plan, self.settings.evaluation
        size = evaluation_size(own.episodes, self.settings.num_envs)
        evaluator = Evaluator(plan.recipe, plan.interface, size, own.max_steps)
        return self.stack.enter_context(closing(evaluator))

    def _evaluate(self) -> None:
        plan, own, steps = self.plan, self.settings.evaluation, self.progress.steps
        scores = self.evaluator.play(self.learner.acting, own.episodes, self.settings.seed)
        score = float(scores.returns.mean())
        if own.animation:
            self.board.animation(*video.animate(self.learner.policy, plan.recipe), steps)
        self.board.scalars({"eval/return": score}, steps)
        self.display.say(f"step {steps:,}  evaluated return {scores}")
        self._keep_if_best(score, evaluated_at=steps, eval_return=score)

    def _keep_if_best(self, score: float, **changes: Any) -> None:
        best = self.progress.best_return
        if best is None or score >= best:
            # Saved before it is noted: a run stopped in between takes this decision again.
            progress = replace(
                self.progress, event_sizes=self.board.sizes, best_return=score, **changes
            )
            self.saver.save(self.learner.snapshot._replace(progress=progress), as_best=True)
            self.saved_steps, self.saved_time, best = progress.steps, time.perf_counter(), score
        self._note(best_return=best, **changes)

    def _save_periodic(self) -> None:
        """Without evaluations, the recent training return decides which checkpoint is best."""
        if (
            not self.settings.evaluation.episodes
            and (score := self.progress.train_return) is not None
        ):
            self._keep_if_best(score)
        self._save()

    def _save(self) -> None:
        self.saver.save(self.learner.snapshot)
        self.saved_steps, self.saved_time = self.progress.steps, time.perf_counter()

    def finish(self) -> float | None:
        if self.settings.evaluation.episodes and self.progress.evaluated_at < self.progress.steps:
            self._evaluate()
        self._save_periodic()
        progress = self.progress
        if progress.best_return is None:
            self.saver.save(self.learner.snapshot, as_best=True)
        score = progress.eval_return if progress.evaluated_at == progress.steps else None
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
        self.display.close()
        result = "" if score is None else f"; evaluated return {score:,.6g}"
        self.display.say(
            f"Done: {progress.steps:,} steps in {progress.train_seconds:,.1f} s{result}\n"
            f"Run:      {self.plan.folder}\n"
            f"View:     tensorboard --logdir {shlex.quote(str(self.plan.folder))}\n"
            f"Evaluate: {self._command('evaluate', 'run')}"
        )
        return progress.train_return if score is None else score

    def rescue(self) -> None:
        """Save the last finished update of a run that was interrupted or has failed."""
        self.display.close()
        try:
            self._save()
        except RunError as error:
            self.display.say(f"Not saved ({error}); the last checkpoint is whole")
        command = self._command("train", "resume")
        self.display.say(f"Saved at step {self.saved_steps:,}. Resume with: {command}")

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
