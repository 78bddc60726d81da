"""The training loop: collect, update, evaluate, call back, record, save."""

import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from trpo.compute.host import borrowed_process
from trpo.compute.interrupts import Interrupts, interruptible
from trpo.compute.ranks import Ranks
from trpo.compute.stalls import StallMonitor
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.reporting.trackers import require_trackers
from trpo.run.callbacks import call_back, named_callback
from trpo.run.folders import require_unused
from trpo.run.plan import Plan, make_plan
from trpo.run.recorder import Recorder
from trpo.run.selection import Selector
from trpo.run.trainer import Trainer
from trpo.run.user_code import UserCode
from trpo.settings.trees import Layer
from trpo.storage.files import locked
from trpo.storage.migrations import Tensors
from trpo.storage.saving import Saver


class Run:
    def __init__(self, plan: Plan, ranks: Ranks, interrupts: Interrupts, stack: ExitStack) -> None:
        self.ranks, self.interrupts, self.saving = ranks, interrupts, threading.Lock()
        self.callbacks = [named_callback(name) for name in plan.settings.callbacks]
        require_trackers(plan.settings.trackers)
        self.trainer = trainer = Trainer(plan, ranks, stack)
        self.selector = Selector(plan, trainer, stack)
        ranks.on_first(self.selector.prepare)
        if not plan.resumed:
            ranks.on_first(lambda: _claim(plan.folder, stack))
        self.recorder = Recorder(plan, trainer.progress, stack)
        self.saver = Saver(plan.folder, plan.settings, trainer.replay, trainer.progress)

    def loop(self) -> None:
        """Every rank collects and updates. The first alone evaluates, and keeps the records."""
        trainer, is_first, is_stopped = self.trainer, self.ranks.is_first, False
        while not self.ranks.any(is_stopped or trainer.is_done()):
            rollout = trainer.collect(self.recorder.show_steps)
            trainer.update(rollout)
            if is_first:
                self.selector.evaluate_if_due()
            is_stopped = call_back(self.callbacks, trainer, self._save_named)
            if is_first:
                with self.interrupts.deferred(), self.saving:
                    self.recorder.record(trainer.state)
                    self.saver.save_if_due(trainer.state.snapshot, self.recorder.events.sizes)

    def begin(self) -> None:
        lost = 0 if self.trainer.is_done() else int(self.trainer.lost_episodes.sum())
        self.recorder.introduce(self.trainer.progress, lost)
        # The checkpoint comes first: a folder with anything in it can then be resumed.
        self._save()
        self.recorder.write_settings()
        # The run may have stopped in an evaluation.
        self.selector.evaluate_if_due()
        if self.trainer.state.reports:
            self._save()

    def finish(self) -> tuple[float | None, Tensors | None]:
        """The final policy's score, and the best policy's tensors if that is the one to ship."""
        self.selector.evaluate_if_due(is_last=True)
        self._save()
        self.selector.choose_shipped()
        self._save()
        self.recorder.conclude(progress := self.trainer.progress)
        best = self.selector.best_checkpoint() if progress.ships_best else None
        metric, is_evaluated = self.selector.own.metric, progress.fresh_eval_return is not None
        score = progress.evaluated(metric) if is_evaluated else progress.train_means.get(metric)
        return score, best.tensors if best else None

    def rescue(self) -> None:
        """Save the last finished update of a run that was interrupted or has failed."""
        failure = None
        try:
            self._write()
        except RunError as error:
            failure = error
        self.recorder.explain_stop(self.saver.saved.steps, failure)

    def save_while_waiting(self) -> None:
        """The user's code may never return, and no signal can then be handled."""
        if self.trainer.progress.steps > self.saver.saved.steps:
            with suppress(RunError):
                self._write()

    def _save_named(self, name: str) -> None:
        self.saver.save_named(self.trainer.state.snapshot, name)

    def _save(self) -> None:
        with self.interrupts.deferred():
            self._write()

    def _write(self) -> None:
        with self.saving:
            self.recorder.record(state := self.trainer.state)
            self.saver.save(state.snapshot, self.recorder.events.sizes)


def train(given: Layer, code: UserCode) -> tuple[Policy, float | None]:
    """Start or continue a run. Gives the policy that ships, and the final policy's score."""
    with ExitStack() as stack:
        stack.enter_context(borrowed_process())
        interrupts = stack.enter_context(interruptible())
        stalls = stack.enter_context(closing(StallMonitor()))
        ranks = stack.enter_context(closing(Ranks()))
        run = Run(make_plan(given, code, ranks, stack), ranks, interrupts, stack)
        run.callbacks += code.callbacks
        # Making the environments may have replaced the handlers.
        interrupts.install()
        try:
            ranks.on_first(run.begin)
            stalls.on_wait = run.save_while_waiting if ranks.is_first else None
            run.loop()
            score, best = ranks.on_first(run.finish)
        except BaseException:
            interrupts.is_held = True
            if ranks.is_first:
                run.rescue()
            raise
        finally:
            stalls.on_wait = None
        return run.trainer.published(best), score


def _claim(folder: Path, stack: ExitStack) -> None:
    stack.enter_context(locked(folder))
    require_unused(folder)
