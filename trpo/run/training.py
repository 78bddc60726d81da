"""The training loop: update, record, evaluate, save."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from trpo.compute.arithmetic import exact_arithmetic
from trpo.compute.interrupts import interruptible
from trpo.compute.ranks import Ranks
from trpo.models.policy import Policy
from trpo.reporting import video
from trpo.run.plan import Plan, make_plan, require_unused
from trpo.run.recorder import Recorder
from trpo.run.trainer import Learner
from trpo.run.user_code import Code
from trpo.settings.layers import Layer
from trpo.storage.files import locked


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


def train(
    given: Layer, code: Code, callback: Callback | None = None
) -> tuple[Policy, float | None]:
    """Start or continue a run. Gives its policy and its final score."""
    with ExitStack() as stack:
        interrupts = stack.enter_context(interruptible())
        stack.enter_context(exact_arithmetic())
        ranks = stack.enter_context(closing(Ranks()))
        plan = make_plan(given, code, ranks, stack)
        learner = Learner(plan, ranks, stack)
        ranks.on_first(lambda: _claim_folder(plan, stack))
        if not ranks.is_first:
            while not ranks.any(False):
                learner.snapshot, _, _ = learner.advance()
            return learner.policy, ranks.on_first(lambda: None)

        recorder = Recorder(plan, learner, stack)
        try:
            recorder.begin()
            is_stopped = False
            while not ranks.any(is_stopped or recorder.is_done()):
                interrupts.check()
                statistics = recorder.update()
                if callback:
                    callback(update := Update(recorder.progress.steps, statistics, learner.policy))
                    is_stopped = update.is_stopped
                recorder.evaluate_and_save_if_due()
            return learner.policy, ranks.on_first(recorder.finish)
        except BaseException:
            interrupts.is_held = True
            recorder.rescue()
            raise


def _claim_folder(plan: Plan, stack: ExitStack) -> None:
    if plan.settings.evaluation.animation:
        video.require_frames(plan.recipe, plan.interface)
    if not plan.resumed:
        stack.enter_context(locked(plan.folder))
        require_unused(plan.folder)
