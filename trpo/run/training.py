"""The training loop: collect, update, evaluate, call back, record, save."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from trpo.compute.arithmetic import exact_arithmetic
from trpo.compute.interrupts import Interrupts, interruptible
from trpo.compute.ranks import Ranks
from trpo.errors import RunError
from trpo.models.policy import Policy
from trpo.reporting import video
from trpo.run.plan import Plan, make_plan, require_unused
from trpo.run.recorder import Recorder
from trpo.run.selection import Selector
from trpo.run.trainer import Trainer
from trpo.run.user_code import UserCode
from trpo.settings.layers import Layer
from trpo.storage.files import locked
from trpo.storage.saving import Saver


@dataclass
class Update:
    """What a callback is given after each update."""

    steps: int
    statistics: dict[str, float]
    """By TensorBoard tag."""
    policy: Policy
    is_stopped: bool = False

    def stop(self) -> None:
        """End the run here, with its final evaluation and checkpoint."""
        self.is_stopped = True


Callback = Callable[[Update], object]


class Run:
    def __init__(self, plan: Plan, ranks: Ranks, interrupts: Interrupts, stack: ExitStack) -> None:
        self.ranks, self.interrupts = ranks, interrupts
        self.trainer = trainer = Trainer(plan, ranks, stack)
        ranks.on_first(lambda: _claim_folder(plan, stack))
        self.selector = Selector(plan, trainer, stack)
        self.recorder = Recorder(plan, trainer.progress, stack)
        self.saver = Saver(
            plan.folder, plan.settings, plan.interface, trainer.replay, trainer.progress
        )

    def loop(self, callback: Callback | None) -> None:
        """Every rank collects and updates. The first alone evaluates, and keeps the records."""
        trainer, is_stopped = self.trainer, False
        while not self.ranks.any(is_stopped or trainer.is_done()):
            rollout = trainer.collect()
            trainer.update(rollout)
            if self.ranks.is_first:
                self.selector.evaluate_if_due()
                is_stopped = self._call_back(callback)
                with self.interrupts.deferred():
                    self.recorder.record(trainer.state)
                    self.saver.save_if_due(trainer.state.snapshot, self.recorder.events.sizes)

    def _call_back(self, callback: Callback | None) -> bool:
        trainer = self.trainer
        scalars = {tag: x for report in trainer.state.reports for tag, x in report.scalars.items()}
        update = Update(trainer.progress.steps, scalars, trainer.policy)
        if callback:
            callback(update)
        return update.is_stopped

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

    def finish(self) -> float | None:
        self.selector.evaluate_if_due(is_last=True)
        self._save()
        self.recorder.conclude(progress := self.trainer.progress)
        return progress.train_return if (score := progress.fresh_eval_return) is None else score

    def rescue(self) -> None:
        """Save the last finished update of a run that was interrupted or has failed."""
        failure = None
        try:
            self._save()
        except RunError as error:
            failure = error
        self.recorder.explain_stop(self.saver.saved.steps, failure)

    def _save(self) -> None:
        with self.interrupts.deferred():
            self.recorder.record(self.trainer.state)
            self.saver.save(self.trainer.state.snapshot, self.recorder.events.sizes)


def train(
    given: Layer, code: UserCode, callback: Callback | None = None
) -> tuple[Policy, float | None]:
    """Start or continue a run. Gives its policy and its final score."""
    with ExitStack() as stack:
        interrupts = stack.enter_context(interruptible())
        stack.enter_context(exact_arithmetic())
        ranks = stack.enter_context(closing(Ranks()))
        run = Run(make_plan(given, code, ranks, stack), ranks, interrupts, stack)
        try:
            ranks.on_first(run.begin)
            run.loop(callback)
            return run.trainer.policy, ranks.on_first(run.finish)
        except BaseException:
            interrupts.is_held = True
            if ranks.is_first:
                run.rescue()
            raise


def _claim_folder(plan: Plan, stack: ExitStack) -> None:
    if plan.settings.evaluation.animation:
        video.require_frames(plan.factory, plan.interface)
    if not plan.resumed:
        stack.enter_context(locked(plan.folder))
        require_unused(plan.folder)
