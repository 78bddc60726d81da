"""Evaluating the policy during a run, and choosing the best."""

from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

from trpo.reporting import video
from trpo.reporting.report import Report
from trpo.rollout.evaluation import Evaluator, evaluation_size
from trpo.run.plan import Plan
from trpo.run.trainer import Trainer


class Selector:
    def __init__(self, plan: Plan, trainer: Trainer, stack: ExitStack) -> None:
        self.plan, self.trainer, self.stack = plan, trainer, stack
        self.own = plan.settings.evaluation

    @cached_property
    def evaluator(self) -> Evaluator:
        size = evaluation_size(self.own.episodes, self.plan.settings.num_envs)
        evaluator = Evaluator(self.plan.factory, self.plan.interface, size, self.own.max_steps)
        return self.stack.enter_context(closing(evaluator))

    def evaluate_if_due(self, is_last: bool = False) -> None:
        """Without evaluations, the recent training return ranks the periodic checkpoints."""
        progress, every = self.trainer.progress, 1 if is_last else None
        if self.own.episodes:
            if progress.has_passed(every or self.own.every, progress.evaluated_at):
                self._evaluate()
        elif progress.has_passed(every or self.plan.settings.checkpoint.every, progress.ranked_at):
            self.trainer.note(**self._ranking(progress.train_return))

    def _evaluate(self) -> None:
        trainer, steps = self.trainer, self.trainer.progress.steps
        scores = self.evaluator.play(trainer.acting, self.own.episodes, self.plan.settings.seed)
        score = float(scores.returns.mean())
        animation = video.animate(trainer.policy, self.plan.factory) if self.own.animation else None
        message = f"step {steps:,}  evaluated return {scores}"
        report = Report({"eval/return": score}, message, animation)
        trainer.note(report, evaluated_at=steps, eval_return=score, **self._ranking(score))

    def _ranking(self, score: float | None) -> dict[str, Any]:
        steps, best = self.trainer.progress.steps, self.trainer.progress.best_return
        is_best = best is None or (score is not None and score >= best)
        return {"ranked_at": steps} | (
            {"best_return": score, "best_steps": steps} if is_best else {}
        )
