"""Evaluating the policy during a run, choosing the best, and deciding which one ships."""

import copy
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from trpo.environments.spaces import Array
from trpo.errors import RunError, UsageError
from trpo.models.acceleration import accelerated
from trpo.models.policy import Policy
from trpo.models.stored import stored_tensors
from trpo.reporting import video
from trpo.reporting.report import Report
from trpo.rollout.evaluation import Evaluator, evaluation_size
from trpo.run.plan import Plan
from trpo.run.trainer import Trainer
from trpo.storage.checkpoint import Checkpoint

# A difference below this share of the return is not worth more episodes.
NEGLIGIBLE = 0.05
ROUNDS_FOR_BEST, ROUNDS_FOR_SHIPPING = 3, 6
TRAINING = "training episodes"


class Comparison(NamedTuple):
    """The returns of the present policy and of the best, on the same episodes."""

    present: Array
    best: Array

    @property
    def lead(self) -> float:
        return float((self.present - self.best).mean())

    @property
    def error(self) -> float:
        """The standard error of the lead, widened about as Student's t is for few episodes."""
        if (count := len(self.present)) < 2:
            return np.inf
        return float((self.present - self.best).std(ddof=1) * count**1.5 / (count - 1) ** 2)

    def verdict(self) -> Literal["better", "worse", "level"] | None:
        margin = NEGLIGIBLE * max(abs(self.present.mean()), abs(self.best.mean()))
        if abs(self.lead) + 2 * self.error <= margin:
            return "level"
        if abs(self.lead) > max(3 * self.error, margin):
            return "better" if self.lead > 0 else "worse"
        return None


class Selector:
    def __init__(self, plan: Plan, trainer: Trainer, stack: ExitStack) -> None:
        self.plan, self.trainer, self.stack = plan, trainer, stack
        self.own, self.seed = plan.settings.evaluation, plan.settings.seed
        self.measure = (
            f"{self.own.episodes} episodes, capped at {self.own.max_steps}"
            if self.own.episodes
            else TRAINING
        )
        self.present_returns: Array | None = None

    @cached_property
    def evaluator(self) -> Evaluator:
        size = evaluation_size(self.own.episodes, self.plan.settings.num_envs)
        evaluator = Evaluator(self.plan.factory, self.plan.interface, size, self.own.max_steps)
        return self.stack.enter_context(closing(evaluator))

    def prepare(self) -> None:
        """Refuse now what would fail only after some training."""
        if self.own.animation:
            video.require_frames(self.plan.factory, self.plan.interface)
        if self.own.episodes and not self.trainer.is_done():
            _ = self.evaluator

    def evaluate_if_due(self, is_last: bool = False) -> None:
        """Without evaluations, the recent training return ranks the periodic checkpoints."""
        progress, every = self.trainer.progress, 1 if is_last else None
        if not self.own.episodes:
            if progress.has_passed(
                every or self.plan.settings.checkpoint.every, progress.ranked_at
            ):
                self._rank_by_training()
        elif progress.has_passed(every or self.own.every, progress.evaluated_at):
            try:
                self._evaluate()
            except UsageError as error:
                raise RunError(str(error)) from error
            if self.plan.factory.instance and not is_last:
                self.trainer.reclaim_environment()

    def _rank_by_training(self) -> None:
        progress = self.trainer.progress
        score, best = progress.train_return, progress.best_return
        if progress.best_measure != TRAINING:
            best = stored.progress.train_return if (stored := self._best_checkpoint()) else None
        is_best = best is None or (score is not None and score >= best)
        self._note_ranking(is_best, score if is_best else best, [])

    def _evaluate(self) -> None:
        trainer, progress = self.trainer, self.trainer.progress
        scores = self.evaluator.play(trainer.acting, self.own.episodes, self.seed)
        self.present_returns, score = scores.returns, float(scores.returns.mean())
        animation = video.animate(trainer.policy, self.plan.factory) if self.own.animation else None
        message = f"step {progress.steps:,}  evaluated return {scores}"

        best_returns, is_best = self._best_returns(), True
        if best_returns is not None:
            usual = Comparison(scores.returns, best_returns)
            is_best = usual.lead >= 0
            # A near tie on the usual episodes is settled on fresh ones.
            if (
                is_best
                and usual.verdict() != "better"
                and (fresh := self._play_off(ROUNDS_FOR_BEST))
            ):
                is_best = Comparison(*map(np.concatenate, zip(usual, fresh, strict=True))).lead >= 0
        returns: Any = scores.returns if is_best else best_returns
        report = Report({"eval/return": score}, message, animation)
        changes = {"evaluated_at": progress.steps, "eval_return": score}
        self._note_ranking(is_best, float(returns.mean()), returns.tolist(), report, **changes)

    def _note_ranking(
        self,
        is_best: bool,
        score: float | None,
        returns: list[float],
        *reports: Report,
        **changes: Any,
    ) -> None:
        steps = self.trainer.progress.steps
        changes |= {"best_return": score, "best_returns": returns, "best_measure": self.measure}
        self.trainer.note(
            *reports, ranked_at=steps, **changes, **({"best_steps": steps} if is_best else {})
        )

    def choose_shipped(self) -> None:
        """Play the final policy against the best, unless it is plainly no worse."""
        progress, ships_best = self.trainer.progress, False
        if progress.ships_best is not None:
            return
        if self.own.episodes and progress.best_steps != progress.steps:
            present, best = self.present_returns, self._best_returns()
            is_known = present is not None and best is not None
            if not is_known or Comparison(present, best).verdict() in ("worse", None):  # type: ignore[arg-type]
                fresh = self._play_off(ROUNDS_FOR_SHIPPING, skipped_rounds=ROUNDS_FOR_BEST)
                if fresh and fresh.verdict() != "level":
                    ships_best = fresh.lead + 2 * fresh.error < 0
        self.trainer.note(ships_best=ships_best)

    def _play_off(self, rounds: int, skipped_rounds: int = 0) -> Comparison | None:
        """Both policies on episodes that no evaluation has used, until the result is clear."""
        if (best := self.best_policy()) is None:
            return None
        policies, count = (self.trainer.acting, accelerated(best)), max(2, self.own.episodes)
        fresh = Comparison(np.zeros(0), np.zeros(0))
        for number in range(skipped_rounds + 1, skipped_rounds + rounds + 1):
            more = [
                self.evaluator.play(one, count, self.seed, first=number * count) for one in policies
            ]
            fresh = Comparison(*(np.append(a, b.returns) for a, b in zip(fresh, more, strict=True)))
            if fresh.verdict():
                break
        return fresh

    def _best_returns(self) -> Array | None:
        """The best policy's returns on the usual episodes, played anew if those have changed."""
        if self.trainer.progress.best_measure == self.measure:
            return np.array(self.trainer.progress.best_returns)
        best = self.best_policy()
        return self.evaluator.play(best, self.own.episodes, self.seed).returns if best else None

    def best_policy(self) -> Policy | None:
        if (stored := self._best_checkpoint()) is None:
            return None
        policy = copy.deepcopy(self.trainer.policy)
        stored.load_into(stored_tensors(policy, "agent.policy"), "agent.policy")
        return policy

    def _best_checkpoint(self) -> Checkpoint | None:
        try:
            return Checkpoint.read(self.plan.folder, "best")
        except UsageError:
            return None
