"""Score a stored run: python -m trpo.evaluate run=runs/hopper episodes=100

  run=FOLDER           the run
  checkpoint=auto      the policy that ships; or latest, best, or a name that a callback saved
  episodes=10
  deterministic=       false samples the actions; by default as in the run
  seed=                of the episodes; by default the run's own
  max_steps=           cap on an episode; by default as in the run
  video=FILE           also write the first episode as .mp4 or .gif
  render=false         true shows the episodes in a window
  env=, env_kwargs.NAME=, wrappers=, network=
                       in place of those that the run evaluates with, or to confirm its code
  trust_code=false     true lets the run import the modules that it names

The last line of standard output is JSON: return_mean, return_std, length_mean, episodes, and
NAME_mean for each metric.
"""

import json
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from trpo.cli.arguments import read_options
from trpo.cli.commands import import_torch, run_command
from trpo.errors import UsageError
from trpo.settings.schema import Count, Natural, Validated


@dataclass(frozen=True)
class Options(Validated):
    run: str
    checkpoint: str = "auto"
    episodes: Count = 10
    deterministic: bool | None = None
    seed: Natural | None = None
    max_steps: Count | None = None
    video: str | None = None
    render: bool = False
    env: str | None = None
    env_kwargs: dict[str, Any] | None = None
    wrappers: tuple[str | dict[str, Any], ...] | None = None
    network: str | None = None
    trust_code: bool = False


def command(arguments: list[str]) -> None:
    options = read_options(Options, arguments, paths=("run", "video"))

    import_torch()
    from trpo.compute.host import borrowed_process
    from trpo.compute.stalls import StallMonitor
    from trpo.environments.interface import is_vector
    from trpo.reporting import video
    from trpo.rollout.evaluation import Evaluator, evaluation_size, other_play
    from trpo.rollout.probe import Needs, probe_for_evaluation
    from trpo.run.user_code import UserCode, require_trust, stored_policy
    from trpo.settings.trees import merge
    from trpo.settings.variables import with_templates
    from trpo.storage.checkpoint import Checkpoint
    from trpo.storage.files import output_path

    if options.render and not video.has_display():
        raise UsageError("render=true needs a display; use video=FILE.mp4 instead")
    path = output_path(options.video, (".mp4", ".gif")) if options.video else None
    checkpoint = Checkpoint.read(options.run, options.checkpoint)
    stored = checkpoint.settings.for_evaluation
    require_trust(stored, vars(options), ("env", "wrappers", "network"))
    settings = replace(
        stored,
        env=stored.env if options.env is None else options.env,
        env_kwargs=merge(stored.env_kwargs, with_templates(options.env_kwargs or {})),
        wrappers=stored.wrappers if options.wrappers is None else with_templates(options.wrappers),
    )
    policy = stored_policy(checkpoint, options.network, options.trust_code)
    seed = settings.seed if options.seed is None else options.seed
    max_steps = options.max_steps or settings.evaluation.max_steps
    deterministic = options.deterministic
    deterministic = settings.evaluation.deterministic if deterministic is None else deterministic

    with borrowed_process(), closing(StallMonitor()), ExitStack() as stack:
        factory, interface = UserCode().factory(settings), checkpoint.interface
        size = evaluation_size(options.episodes, settings.num_envs)
        needs = Needs(copies=size > 1, members=size, keys=list(settings.constraints))
        if size == 1 and not (path or options.render or factory.is_vector_only):
            # A lone environment is seeded once and played on, so nothing may use it first.
            stack.callback(factory.release, env := factory.make())
            factory = replace(factory, instance=env)
        if size > 1 or factory.is_vector_only or is_vector(factory.instance):
            factory = probe_for_evaluation(factory, interface, stack, needs)
        if path:
            renderer = video.Renderer(factory, interface, "rgb_array", max_steps)
            with closing(renderer), video.recording(renderer, path) as capture:
                renderer.evaluator.play(policy, 1, seed, deterministic, capture)
            print(f"Wrote {options.video}", file=sys.stderr)
        if options.render:
            evaluator = video.Renderer(factory, interface, "human", max_steps).evaluator
        else:
            evaluator = Evaluator(factory, interface, size, max_steps)
        with closing(evaluator):
            scores = evaluator.play(policy, options.episodes, seed, deterministic)
            other = other_play(evaluator, policy, options.episodes, seed, deterministic)
    print(f"{settings.env} at step {checkpoint.progress.steps:,}: {scores}", file=sys.stderr)
    print(json.dumps(scores.summary() | {f"{name}_mean": x for name, x in other.items()}))


if __name__ == "__main__":
    run_command("evaluate", command, lambda: __doc__)
