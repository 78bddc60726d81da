"""What every rank does: collect its share of a batch, and take the update with the others."""

import copy
import math
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import torch

from trpo.compute.ranks import Ranks
from trpo.compute.resources import Resources
from trpo.compute.seeding import seed_global_generators
from trpo.compute.threads import Threads
from trpo.errors import RunError
from trpo.learning.agent import Agent
from trpo.models.policy import Policy
from trpo.rollout.collector import Source
from trpo.rollout.episodes import Episodes, Outcome
from trpo.rollout.workers import Workers
from trpo.run.layout import choose_layout
from trpo.run.plan import Plan
from trpo.storage.checkpoint import Progress
from trpo.storage.saving import Snapshot, read_replay
from trpo.trust_region import Step

RECENT_EPISODES = 100


class Learner:
    def __init__(self, plan: Plan, ranks: Ranks, stack: ExitStack) -> None:
        """Build or restore everything. `stack` closes what this opens."""
        settings, self.ranks = plan.settings, ranks
        seed_global_generators(settings.seed, "weights")
        self.policy = Policy(*plan.interface, settings, plan.custom)
        """The current policy, always on the CPU."""
        self.policy.run_dir = plan.folder
        backend = plan.recipe.choose_backend(settings.backend)
        layout = choose_layout(self.policy, backend, ranks)
        ranks.use_device(layout.device)
        is_on_cpu = layout.device.type == "cpu"
        learned = self.policy if is_on_cpu else copy.deepcopy(self.policy)
        self.agent = Agent(learned, plan.custom, layout.device)
        self.acting = learned if layout.acts_on_device else self.policy
        self.weights = self.agent.state_dict()
        self.replay = self.agent.action_value.replay if self.agent.action_value else None

        episodes, progress = self._restore(plan)
        self._copy_to_cpu()
        threads = max(1, layout.threads // len(layout.shares))
        source = Source(plan.recipe, plan.interface, backend, threads)
        # Images would take longer to send than a second thread loses to the interpreter's lock.
        is_portable = is_on_cpu and layout.threads > 1 and not self.policy.encoder.images
        critic = self.agent.value.critic if is_portable else None
        workers = Workers(self.acting, source, layout.shares, episodes, progress.updates, critic)
        self.workers = stack.enter_context(closing(workers))
        self.lost_episodes = np.concatenate(ranks.gather(workers.lost))
        # A GPU works through its queue alone, and gains nothing from a second thread feeding it.
        helpers = stack.enter_context(closing(Threads(layout.threads if is_on_cpu else 1)))
        self.resources = Resources(helpers, ranks, layout.chunk_rows, layout.kept_rows, workers)

        description = f"device {layout.device}, backend {backend}, workers {len(layout.shares)}"
        description += f" in each of {ranks.count} ranks" * (ranks.count > 1)
        self.snapshot = self._take_snapshot(
            episodes.restarted(self.lost_episodes), replace(progress, layout=description)
        )

    def _restore(self, plan: Plan) -> tuple[Episodes, Progress]:
        if plan.resumed:
            plan.resumed.load_into(self.agent, "agent")
            progress = plan.resumed.progress
            for start, rows in self.ranks.on_first(lambda: read_replay(plan.folder, progress)):
                assert self.replay
                self.replay.end = start
                self.replay.append(rows)
            arrays = {name: t.numpy() for name, t in plan.resumed.section("episodes").items()}
            return Episodes.from_arrays(arrays), progress
        if donor := plan.donor:
            for name, part in self.agent.named_children():
                if donor.section(f"agent.{name}"):
                    donor.load_into(part, f"agent.{name}")
        else:
            # A module that the user built may differ from rank to rank.
            self.agent.load_state_dict(self.ranks.on_first(lambda: _on_cpu(self.weights)))
        return Episodes.first(plan.settings.num_envs), Progress(plan.settings.total_steps)

    def advance(self) -> tuple[Snapshot, Step, dict[str, float]]:
        """Collect and update once, from `snapshot`. The caller replaces it with the result."""
        _, episodes, progress = self.snapshot
        started = time.perf_counter()
        segment = self.workers.collect(progress.updates, progress.steps)
        outcome = Outcome.join(self.ranks.gather(Outcome.of(segment)))
        episodes, returns, lengths = episodes.advance(outcome)
        collected = time.perf_counter()

        steps = progress.steps + int(outcome.valid.sum())
        fraction = steps / progress.schedule_steps
        step, statistics = self.agent.update(segment, progress.updates, fraction, self.resources)
        if not all(math.isfinite(value) for tag, value in statistics.items() if "loss" in tag):
            raise RunError(f"the critic diverged at step {steps}; lower its learning_rate")
        self._copy_to_cpu()
        updated = time.perf_counter()

        statistics["time/collect"] = collected - started
        statistics["time/update"] = updated - collected
        statistics["time/steps_per_second"] = (steps - progress.steps) / (updated - started)
        if len(returns):
            statistics["episode/return"] = float(returns.mean())
            statistics["episode/length"] = float(lengths.mean())
        progress = replace(
            progress,
            steps=steps,
            updates=progress.updates + 1,
            recent_returns=(progress.recent_returns + returns.tolist())[-RECENT_EPISODES:],
            replay_end=self.replay.end if self.replay else 0,
        )
        return self._take_snapshot(episodes, progress), step, statistics

    def _take_snapshot(self, episodes: Episodes, progress: Progress) -> Snapshot:
        return Snapshot({name: t.clone() for name, t in self.weights.items()}, episodes, progress)

    def _copy_to_cpu(self) -> None:
        if self.policy is not self.agent.policy:
            self.policy.load_state_dict(self.agent.policy.state_dict())


def _on_cpu(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu() for name, tensor in tensors.items()}
