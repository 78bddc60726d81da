"""Score a stored run: python -m trpo.evaluate run=runs/hopper episodes=100

  run=FOLDER           the run
  checkpoint=auto      the policy that ships; or latest, or best
  episodes=10
  deterministic=true   false samples the actions
  seed=                of the episodes; by default the run's own
  max_steps=           cap on an episode; by default as in the run
  video=FILE           also write the first episode as .mp4 or .gif
  render=false         true shows the episodes in a window
  env=, env_kwargs.NAME=, wrappers=, network=
                       in place of the run's own, or to confirm code that it names
  trust_code=false     true lets the run import the modules that it names

The last line of standard output is JSON: return_mean, return_std, length_mean, episodes.
"""

import json
import sys
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Literal

from trpo.cli.arguments import read_options
from trpo.cli.commands import import_torch, run_command
from trpo.errors import UsageError
from trpo.settings.schema import Count, Natural, Validated


@dataclass(frozen=True)
class Options(Validated):
    run: str
    checkpoint: Literal["auto", "latest", "best"] = "auto"
    episodes: Count = 10
    deterministic: bool = True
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
    from trpo.reporting import video
    from trpo.rollout.evaluation import Evaluator, evaluation_size
    from trpo.rollout.probe import probe
    from trpo.run.user_code import UserCode, require_trust, stored_policy
    from trpo.settings.trees import merge
    from trpo.settings.variables import with_templates
    from trpo.storage.checkpoint import Checkpoint
    from trpo.storage.files import output_path

    if options.render and not video.has_display():
        raise UsageError("render=true needs a display; use video=FILE.mp4 instead")
    path = output_path(options.video, (".mp4", ".gif")) if options.video else None
    checkpoint = Checkpoint.read(options.run, options.checkpoint)
    stored = checkpoint.settings
    require_trust(stored, vars(options))
    settings = replace(
        stored,
        env=stored.env if options.env is None else options.env,
        env_kwargs=merge(stored.env_kwargs, with_templates(options.env_kwargs or {})),
        wrappers=stored.wrappers if options.wrappers is None else with_templates(options.wrappers),
    )
    policy = stored_policy(checkpoint, options.network, options.trust_code)
    seed = settings.seed if options.seed is None else options.seed
    max_steps = options.max_steps or settings.evaluation.max_steps

    with borrowed_process(), closing(StallMonitor()), ExitStack() as stack:
        factory, interface = UserCode().factory(settings), checkpoint.interface
        # A lone environment is seeded once and played on, whatever kind it is.
        if (size := evaluation_size(options.episodes, settings.num_envs)) > 1:
            findings = probe(factory, stack)
            interface.require_same(findings.interface)
            factory = findings.factory
        if path:
            renderer = video.Renderer(factory, interface, "rgb_array", max_steps)
            with closing(renderer), video.recording(renderer, path) as capture:
                renderer.evaluator.play(policy, 1, seed, options.deterministic, capture)
            print(f"Wrote {options.video}", file=sys.stderr)
        if options.render:
            evaluator = video.Renderer(factory, interface, "human", max_steps).evaluator
        else:
            evaluator = Evaluator(factory, interface, size, max_steps)
        with closing(evaluator):
            scores = evaluator.play(policy, options.episodes, seed, options.deterministic)
    print(f"{settings.env} at step {checkpoint.progress.steps:,}: {scores}", file=sys.stderr)
    print(json.dumps(scores.summary()))


if __name__ == "__main__":
    run_command("evaluate", command, lambda: __doc__)
