"""What every rank does: collect its share of a batch, and take the update with the others."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trpo.compute.processes import can_differentiate
from trpo.compute.ranks import Ranks
from trpo.compute.resources import Resources
from trpo.compute.seeding import seed_global_generators
from trpo.compute.threads import Threads
from trpo.environments.pools import REWARD
from trpo.learning.agent import Agent
from trpo.models.acceleration import accelerated
from trpo.models.policy import Policy
from trpo.models.stored import copy_into, stored_tensors
from trpo.reporting.report import Report
from trpo.rollout.collector import Source
from trpo.rollout.episodes import Episodes, Outcome
from trpo.rollout.segment import Segment
from trpo.rollout.workers import Workers
from trpo.run.layout import choose_layout
from trpo.run.plan import Plan
from trpo.storage.checkpoint import Progress
from trpo.storage.saving import Snapshot, read_replay

RECENT_EPISODES = 100
WILD_REWARD = "A reward was over 10,000 times the usual size. Such rewards are clipped for learning"


class State(NamedTuple):
    """A run after its last finished update. It is replaced whole, so no signal can split it."""

    snapshot: Snapshot
    reports: tuple[Report, ...] = ()


class Rollout(NamedTuple):
    segment: Segment
    outcome: Outcome
    """Of all ranks."""
    seconds: float


class Trainer:
    def __init__(self, plan: Plan, ranks: Ranks, stack: ExitStack) -> None:
        """Build or restore everything. `stack` closes what this opens."""
        self.settings, self.ranks = plan.settings, ranks
        seed_global_generators(self.settings.seed, "weights")
        self.policy = Policy(*plan.interface, self.settings, plan.custom)
        """The current policy as users get it: plain torch modules, on the CPU."""
        self.policy.run_dir, self.interface = Path(str(self.settings.run_dir)), plan.interface
        backend = plan.factory.choose_backend(self.settings.backend)
        self.layout = layout = choose_layout(self.policy, plan.factory, backend, ranks)
        ranks.use_device(layout.device)
        is_on_cpu = layout.device.type == "cpu"
        learned = self.policy if is_on_cpu else copy.deepcopy(self.policy)
        self.agent = Agent(learned, plan.custom, layout.device)
        self.acting = self.agent.policy if layout.acts_on_device else accelerated(self.policy)
        self.weights, self.replay = stored_tensors(self.agent, "agent"), self.agent.estimator.replay
        episodes, progress = self._restore(plan)
        self._copy_to_cpu()

        threads = max(1, layout.threads // len(layout.shares))
        source = Source(plan.factory, plan.interface, backend, threads)
        # Images would take longer to send than a second thread loses to the interpreter's lock.
        is_portable = is_on_cpu and layout.threads > 1 and not self.policy.encoder.images
        resident = list(self.agent.estimator.modules()) if is_portable else []
        workers = Workers(self.acting, source, layout.shares, episodes, progress.updates, resident)
        self.workers = stack.enter_context(closing(workers))
        self.lost_episodes = np.concatenate(ranks.gather(workers.lost))
        # A GPU works through its queue alone, and gains nothing from a second thread feeding it.
        helpers = stack.enter_context(closing(Threads(layout.threads if is_on_cpu else 1)))
        idle = [one for one in workers.children[-1:] if resident and one.start(can_differentiate)()]
        background = idle[0].start if idle else helpers.start
        self.resources = Resources(helpers, ranks, layout.chunk_rows, layout.kept_rows, background)

        description = f"device {layout.device}, backend {backend}, workers {len(layout.shares)}"
        description += f" in each of {ranks.count} ranks" * (ranks.count > 1)
        progress = replace(progress, layout=description, task=plan.findings.fingerprint)
        self.state = State(self._snapshot(episodes.restarted(self.lost_episodes), progress))
        self._clock_zero: float | None = None

    def _restore(self, plan: Plan) -> tuple[Episodes, Progress]:
        if plan.resumed:
            plan.resumed.load_into(self.weights, "agent")
            progress = plan.resumed.progress
            for start, rows in self.ranks.on_first(lambda: read_replay(plan.folder, progress)):
                assert self.replay
                self.replay.end = start
                self.replay.append(rows)
            arrays = {name: t.numpy() for name, t in plan.resumed.section("episodes").items()}
            return Episodes.from_arrays(arrays), progress
        if plan.pretrained:
            for section in (f"agent.{name}" for name in self.agent.stored()):
                if plan.pretrained.section(section):
                    plan.pretrained.load_into(self.weights, section)
            if plan.has_given_noise:
                self.agent.set_noise(self.settings.policy.log_std)
        else:
            # A module that the user built may differ from rank to rank.
            own = self.weights.values()
            copy_into(own, self.ranks.on_first(lambda: [tensor.cpu() for tensor in own]))
        return Episodes.first(plan.settings.num_envs), Progress(plan.settings.total_steps)

    @property
    def progress(self) -> Progress:
        return self.state.snapshot.progress

    def is_done(self) -> bool:
        goal, score = self.settings.stop_at_return, self.progress.eval_return
        has_reached_goal = goal is not None and score is not None and score >= goal
        return has_reached_goal or self.progress.steps >= self.settings.total_steps

    def collect(self, on_step: Callable[[int], None] = lambda _: None) -> Rollout:
        """`on_step` is told the run's steps now and then, while a slow batch is under way."""
        started = time.perf_counter()
        self._clock_zero = self._clock_zero or started - self.progress.train_seconds
        steps, count = self.progress.steps, self.settings.num_envs
        segment = self.workers.collect(
            self.progress.updates, steps, lambda n: on_step(steps + n * count)
        )
        outcome = Outcome.join(self.ranks.gather(Outcome.of(segment)))
        return Rollout(segment, outcome, time.perf_counter() - started)

    def update(self, rollout: Rollout) -> None:
        started, before = time.perf_counter(), self.progress
        steps = before.steps + rollout.outcome.steps
        fraction = steps / before.schedule_steps
        rewards = rollout.outcome.signals[REWARD]
        reward_scale = before.reward_scale.after(rewards, rollout.outcome.ended)
        limit = reward_scale.limit(rewards)
        step, scalars = self.agent.update(
            rollout.segment, before.updates, fraction, self.resources, limit
        )
        self._copy_to_cpu()
        self.policy.masked |= bool(rollout.outcome.masked.any())

        episodes, finished = self.state.snapshot.episodes.advance(rollout.outcome)
        for name, totals in finished.items():
            if len(totals):
                scalars[f"episode/{'return' if name == REWARD else name}"] = float(totals.mean())
        now = time.perf_counter()
        scalars["time/collect"], scalars["time/update"] = rollout.seconds, now - started
        scalars["time/steps_per_second"] = rollout.outcome.steps / (rollout.seconds + now - started)
        progress = replace(
            before,
            steps=steps,
            updates=before.updates + 1,
            train_seconds=now - (self._clock_zero or started),
            recent_returns=(before.recent_returns + finished[REWARD].tolist())[-RECENT_EPISODES:],
            reward_scale=reward_scale,
            ships_best=None,
            replay_end=self.replay.end if self.replay else 0,
        )
        skipped = step.rejection and f"Skipped a step: {step.rejection} (see trust_region/accepted)"
        reports = [
            Report(scalars, skipped),
            *([Report({}, WILD_REWARD)] if limit < math.inf else []),
        ]
        self.state = State(self._snapshot(episodes, progress), tuple(reports))

    def reclaim_environment(self) -> None:
        """Put the one environment back in its episode, after an evaluation has used it."""
        assert self.workers.local
        snapshot = self.state.snapshot
        lost = np.array(self.workers.local.restore(snapshot.episodes))
        self.state = self.state._replace(
            snapshot=snapshot._replace(episodes=snapshot.episodes.restarted(lost))
        )

    def note(self, *reports: Report, **changes: Any) -> None:
        """Add to what is known of the last update."""
        snapshot = self.state.snapshot._replace(progress=replace(self.progress, **changes))
        self.state = State(snapshot, self.state.reports + reports)

    def _snapshot(self, episodes: Episodes, progress: Progress) -> Snapshot:
        weights = {name: tensor.clone() for name, tensor in self.weights.items()}
        return Snapshot(
            weights, episodes, progress, self.interface._replace(masked=self.policy.masked)
        )

    def _copy_to_cpu(self) -> None:
        if self.layout.device.type != "cpu":
            self.policy.load_state_dict(self.agent.policy.state_dict())
