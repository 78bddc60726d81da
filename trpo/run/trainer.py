"""What every rank does: collect its share of a batch, and take the update with the others."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trpo.compute.processes import can_differentiate
from trpo.compute.ranks import Ranks
from trpo.compute.resources import Resources
from trpo.compute.seeding import derive_seed, seed_global_generators
from trpo.compute.threads import Threads
from trpo.environments.commands import Command
from trpo.environments.infos import key_names, missing_keys
from trpo.environments.pools import REWARD
from trpo.errors import RunError, UsageError
from trpo.learning.agent import Agent
from trpo.learning.estimator import Context
from trpo.learning.schedules import scheduled
from trpo.models.acceleration import accelerated
from trpo.models.critic import Critic
from trpo.models.policy import Policy
from trpo.models.stored import copy_into, stored_tensors
from trpo.models.value import ValueFunction
from trpo.reporting.report import Report
from trpo.rollout.collector import Source
from trpo.rollout.episodes import Episodes, Outcome, staggered
from trpo.rollout.segment import Segment
from trpo.rollout.survey import ENDLESS_STEPS, never_ends
from trpo.rollout.totals import means
from trpo.rollout.workers import Workers
from trpo.run.layout import choose_layout
from trpo.run.plan import Plan
from trpo.run.progress import SOLVED, after_episodes, episode_length, reason_to_rest
from trpo.storage.checkpoint import Progress
from trpo.storage.migrations import Tensors
from trpo.storage.saving import Snapshot, read_replay

UNSTORED = "A resumed run won't repeat {}: a checkpoint holds only numbers, text and arrays"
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
        self.settings, self.ranks, self.findings = plan.settings, ranks, plan.findings
        seed_global_generators(self.settings.seed, "weights")
        self.policy = Policy(*plan.interface, self.settings, plan.custom)
        """The current policy as users get it: plain torch modules, on the CPU."""
        self.policy.run_dir, self.interface = Path(str(self.settings.run_dir)), plan.interface
        self.backend = backend = plan.factory.choose_backend(self.settings.backend)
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
        critics = [part for part in self.agent.modules() if isinstance(part, Critic)]
        resident = critics if is_portable else []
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
        self.value_function = ValueFunction(
            self.policy.encoder, self.settings, plan.custom, self.policy.state_size
        )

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
        progress = Progress(self.settings.total_steps, unseen_keys=[*plan.findings.unseen_keys])
        return Episodes.first(self.settings.num_envs), progress

    @property
    def progress(self) -> Progress:
        return self.state.snapshot.progress

    def is_done(self) -> bool:
        settings, progress = self.settings, self.progress
        goal, score = settings.stop_at_return, progress.evaluated(settings.evaluation.metric)
        if goal is not None and score is not None and score >= goal:
            costs = progress.eval_metrics
            if all(costs[name] <= limit for name, limit in settings.constraints.items()):
                return True
        return progress.steps >= settings.total_steps

    def collect(self, on_step: Callable[[int], None] = lambda _: None) -> Rollout:
        """`on_step` is told the run's steps now and then, while a slow batch is under way."""
        started = time.perf_counter()
        self._clock_zero = self._clock_zero or started - self.progress.train_seconds
        steps, count = self.progress.steps, self.settings.num_envs
        own, progress = self.settings.policy, steps / self.progress.schedule_steps
        stickiness = scheduled(own.sticky_noise, own.final_sticky_noise, progress)
        segment = self.workers.collect(
            self.progress.updates, steps, stickiness, lambda n: on_step(steps + n * count)
        )
        outcome = Outcome.of(segment, is_restorable=self.backend == "gymnasium")
        outcome = Outcome.join(self.ranks.gather(outcome))
        return Rollout(segment, outcome, time.perf_counter() - started)

    def update(self, rollout: Rollout) -> None:
        started, before = time.perf_counter(), self.progress
        settings, outcome = self.settings, rollout.outcome
        episodes = self.state.snapshot.episodes.restarted(staggered(settings, before.updates))
        episodes, finished = episodes.advance(outcome, settings.reductions)
        progress = after_episodes(before, outcome, finished)
        self._require_signals(progress, episodes)

        context = Context(
            self.resources,
            partial(derive_seed, settings.seed, before.updates, self.ranks.rank),
            progress.steps / progress.schedule_steps,
            reason_to_rest(settings, progress, outcome),
            episode_length(progress, episodes, finished),
        )
        limit = progress.reward_scale.limit(outcome.signals[REWARD])
        step, scalars = self.agent.update(rollout.segment, context, limit)
        self._copy_to_cpu()
        self.policy.masked |= bool(outcome.masked.any())

        scalars |= {f"episode/{name}": mean for name, mean in means(finished).items()}
        now = time.perf_counter()
        scalars["time/collect"], scalars["time/update"] = rollout.seconds, now - started
        scalars["time/steps_per_second"] = outcome.steps / (rollout.seconds + now - started)
        progress = replace(
            progress,
            train_seconds=now - (self._clock_zero or started),
            replay_end=self.replay.end if self.replay else 0,
        )
        cause = None if context.rest == SOLVED else step.rejection
        reports = [
            Report(scalars, cause and f"Skipped a step: {cause} (see trust_region/accepted)")
        ]
        reports += [Report({}, WILD_REWARD)] if limit < math.inf else []
        self.state = State(self._snapshot(episodes, progress), tuple(reports))

    def _require_signals(self, progress: Progress, episodes: Episodes) -> None:
        """Raise for what the environment's first examination had no time to see."""
        name, settings = self.settings.env, self.settings
        if progress.unseen_keys and episodes.numbers.sum() >= settings.num_envs:
            assert self.workers.local
            seen = key_names(self.workers.local.pool.last_info)
            raise UsageError(missing_keys(name, progress.unseen_keys, seen))
        longest = max(ENDLESS_STEPS, self.findings.survey.episode_length or 0)
        if settings.constraints and episodes.lengths.max() > longest:
            raise RunError(never_ends(name, longest))

    def obey(self, command: Command) -> list[Any]:
        """Have every environment of every rank obey. What they returned, in order."""
        command = command._replace(step=self.progress.updates * self.settings.segment_length)
        replies = [one for own in self.ranks.gather(self.workers.obey(command)) for one in own]
        if failures := [failure for _, failure in replies if failure]:
            if self.ranks.is_first:
                raise RunError(failures[0])
        elif command.kind != "get":
            self._replace_episodes(self.state.snapshot.episodes.obeyed(kept := command.storable()))
            if kept.kind == "unstored":
                self.note(Report({}, UNSTORED.format(command.name)))
        return [result for results, _ in replies for result in results]

    def reclaim_environment(self) -> None:
        """Put the one environment back in its episode, after an evaluation has used it."""
        assert self.workers.local
        episodes, lost = self.state.snapshot.episodes, np.zeros(self.settings.num_envs, bool)
        own = self.workers.local.restore(replace(episodes, commands=()), self.progress.updates)
        lost[: len(own)] = own
        self._replace_episodes(episodes.restarted(lost))

    def _replace_episodes(self, episodes: Episodes) -> None:
        self.state = self.state._replace(snapshot=self.state.snapshot._replace(episodes=episodes))

    def published(self, weights: Tensors | None = None) -> Policy:
        """The policy with its critic: the present ones, or those of a checkpoint's `weights`."""
        own = self.value_function.tensors
        own |= stored_tensors(self.policy, "agent.policy") if weights else {}
        copy_into(own.values(), [(weights or self.weights)[name] for name in own])
        self.policy.value_function = self.value_function
        return self.policy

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
