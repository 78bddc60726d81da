"""Evaluating the policy during a run, choosing the best, and deciding which one ships."""

import copy
import json
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

import numpy as np

from trpo.errors import RunError, UsageError
from trpo.models.acceleration import accelerated
from trpo.models.policy import Policy
from trpo.models.stored import stored_tensors
from trpo.reporting import video
from trpo.reporting.report import Report
from trpo.rollout.evaluation import Evaluator, Scores, evaluation_size, other_play
from trpo.run.comparison import Comparison, violation
from trpo.run.plan import Plan
from trpo.run.trainer import Trainer
from trpo.settings.encoding import encode
from trpo.settings.schema import RETURN
from trpo.storage.checkpoint import Checkpoint

ROUNDS_FOR_BEST, ROUNDS_FOR_SHIPPING = 3, 6
TRAINING = "training episodes"
Pair = tuple[Scores, Scores]


class Selector:
    """Policies rank by how far they exceed the constraints, and then by `evaluation.metric`."""

    def __init__(self, plan: Plan, trainer: Trainer, stack: ExitStack) -> None:
        self.plan, self.trainer, self.stack = plan, trainer, stack
        self.own, self.seed = plan.settings.evaluation, plan.settings.seed
        self.limits = plan.settings.constraints
        episodes = encode(vars(self.own) | {"every": None, "animation": None})
        self.measure = json.dumps(episodes) if self.own.episodes else TRAINING
        self.present: Scores | None = None

    @cached_property
    def evaluator(self) -> Evaluator:
        size = evaluation_size(self.own.episodes, self.plan.settings.num_envs)
        evaluator = Evaluator(self.plan.evaluated_in, self.plan.interface, size, self.own.max_steps)
        return self.stack.enter_context(closing(evaluator))

    def prepare(self) -> None:
        """Refuse now what would fail only after some training."""
        if self.own.animation:
            video.require_frames(self.plan.evaluated_in, self.plan.interface)
        if self.own.episodes and not self.trainer.is_done():
            _ = self.evaluator

    def evaluate_if_due(self, is_last: bool = False) -> None:
        """Without evaluations, the recent training episodes rank the periodic checkpoints."""
        progress, settings = self.trainer.progress, self.plan.settings
        is_last = is_last or progress.steps >= settings.total_steps
        if not self.own.episodes:
            if progress.has_passed(1 if is_last else settings.checkpoint.every, progress.ranked_at):
                self._rank_by_training()
        elif progress.has_passed(1 if is_last else self.own.every, progress.evaluated_at):
            try:
                self._evaluate()
            except UsageError as error:
                raise RunError(str(error)) from error
            if self.plan.shares_environment and not is_last:
                self.trainer.reclaim_environment()

    def _rank_by_training(self) -> None:
        progress = self.trainer.progress
        present, best = progress.recent_totals, progress.best_totals
        if progress.best_measure != TRAINING:
            best = stored.progress.recent_totals if (stored := self.best_checkpoint()) else {}

        def rank(totals: dict[str, list[float]]) -> tuple[bool, float, float]:
            scores = totals.get(self.own.metric)
            return bool(scores), -violation(totals, self.limits), float(np.mean(scores or 0))

        is_best = rank(present) >= rank(best)
        self._note_ranking(is_best, present if is_best else best)

    def _evaluate(self) -> None:
        trainer, steps = self.trainer, self.trainer.progress.steps
        self.present = scores = self._play(trainer.acting)
        factory, score = self.plan.evaluated_in, float(scores.returns.mean())
        animation = video.animate(trainer.policy, factory) if self.own.animation else None
        scalars = {f"eval/{name}": x for name, x in ({RETURN: score} | scores.metrics).items()}
        report = Report(scalars, f"step {steps:,}  evaluated return {scores}", animation)

        best = self._best_scores()
        winner = scores if best is None or self._overtakes(scores, best) else best
        totals = {name: values.tolist() for name, values in winner.totals.items()}
        changes = {"evaluated_at": steps, "eval_return": score, "eval_metrics": scores.metrics}
        self._note_ranking(winner is scores, totals, report, **changes)

    def _overtakes(self, present: Scores, best: Scores) -> bool:
        if gap := self._excess(best) - self._excess(present):
            return gap > 0
        usual = self._compare(present, best)
        # A near tie on the usual episodes is settled on fresh ones.
        is_close = usual.lead >= 0 and usual.verdict() != "better"
        if is_close and (fresh := self._play_off(ROUNDS_FOR_BEST)):
            return self._compare(present + fresh[0], best + fresh[1]).lead >= 0
        return usual.lead >= 0

    def _note_ranking(
        self, is_best: bool, totals: dict[str, list[float]], *reports: Report, **changes: Any
    ) -> None:
        steps = self.trainer.progress.steps
        score = float(np.mean(totals[RETURN])) if totals.get(RETURN) else None
        changes |= {"best_return": score, "best_totals": totals, "best_measure": self.measure}
        changes |= {"best_steps": steps} if is_best else {}
        self.trainer.note(*reports, ranked_at=steps, **changes)

    def choose_shipped(self) -> None:
        """Play the final policy against the best, unless it is plainly no worse."""
        progress, own = self.trainer.progress, self.own
        if progress.ships_best is not None:
            return
        if own.episodes:
            pair, ships_best = self._final_match()
            playing = self.trainer.acting, own.episodes, self.seed, own.deterministic
            other = other_play(self.evaluator, *playing) if self.limits else {}
            report = Report({f"eval/{name}": mean for name, mean in other.items()})
            self.trainer.note(report, eval_metrics=progress.eval_metrics | other)
        else:
            pair = _as_scores(progress.recent_totals), _as_scores(progress.best_totals)
            ships_best = self._excess(pair[0], errors=1) > self._excess(pair[1])
        is_within = not self._excess(pair[ships_best]) if self.limits else None
        self.trainer.note(ships_best=ships_best, within_limits=is_within)

    def _final_match(self) -> tuple[Pair, bool]:
        """The final policy's scores and the best's, and whether the best is clearly better."""
        progress, best = self.trainer.progress, self._best_scores()
        if best and progress.best_steps == progress.steps:
            return (best, best), False
        present = self.present or self._play(self.trainer.acting)
        if best is None:
            return (present, present), False
        is_doubtful = self._compare(present, best).verdict() in ("worse", None)
        if is_doubtful or self._excess(present):
            fresh = self._play_off(ROUNDS_FOR_SHIPPING, ROUNDS_FOR_BEST)
        if not (is_doubtful or self._excess(present)) or not fresh:
            return (present, best), False
        if self._excess(fresh[0], errors=1) > self._excess(fresh[1]):
            return fresh, True
        match = self._compare(*fresh)
        is_worse = match.verdict() != "level" and match.lead + 2 * match.error < 0
        return fresh, is_worse and self._excess(fresh[1]) <= self._excess(fresh[0])

    def _play_off(self, rounds: int, skipped_rounds: int = 0) -> Pair | None:
        """Both policies on episodes that no evaluation has used, until the result is clear."""
        if (stored := self._best_policy()) is None:
            return None
        policies, count = (self.trainer.acting, accelerated(stored)), max(2, self.own.episodes)
        fresh: Pair | None = None
        for number in range(skipped_rounds + 1, skipped_rounds + rounds + 1):
            present, best = (self._play(one, count, number * count) for one in policies)
            fresh = (fresh[0] + present, fresh[1] + best) if fresh else (present, best)
            is_near_limit = (
                self._excess(fresh[0], errors=-2) > self._excess(fresh[0], errors=3) == 0
            )
            if self._compare(*fresh).verdict() and not (skipped_rounds and is_near_limit):
                break
        return fresh

    def _play(self, policy: Policy, episodes: int = 0, first: int = 0) -> Scores:
        own, play = self.own, self.evaluator.play
        scores = play(policy, episodes or own.episodes, self.seed, own.deterministic, first=first)
        scores.of(own.metric)
        return scores

    def _compare(self, present: Scores, best: Scores) -> Comparison:
        return Comparison(present.of(self.own.metric), best.of(self.own.metric))

    def _excess(self, scores: Scores, errors: float = 0) -> float:
        return violation(scores.totals, self.limits, errors)

    def _best_scores(self) -> Scores | None:
        """The best policy's scores on the usual episodes, played anew if those have changed."""
        if self.trainer.progress.best_measure == self.measure:
            return _as_scores(self.trainer.progress.best_totals)
        return self._play(best) if (best := self._best_policy()) else None

    def _best_policy(self) -> Policy | None:
        if (stored := self.best_checkpoint()) is None:
            return None
        policy = copy.deepcopy(self.trainer.policy)
        stored.load_into(stored_tensors(policy, "agent.policy"), "agent.policy")
        return policy

    def best_checkpoint(self) -> Checkpoint | None:
        try:
            return Checkpoint.read(self.plan.folder, "best")
        except UsageError:
            return None


def _as_scores(totals: dict[str, list[float]]) -> Scores:
    return Scores({name: np.array(values) for name, values in totals.items()}, 0)
