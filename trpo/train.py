"""Train a policy with TRPO.

  python -m trpo.train env=CartPole-v1
  python -m trpo.train env=Hopper-v5 seed=3 total_steps=1e6 run_dir=runs/hopper
  python -m trpo.train -m env=Hopper-v5 seed=0,1,2       a sweep, one folder a job
  python -m trpo.train resume=runs/hopper                total_steps=2e6 extends it
  python -m trpo.train config=mine.yaml                  settings from a file
  python -m trpo.train env=Hopper-v5 --cfg job           print the settings and stop

Below is every setting with its default. Defaults chosen from the environment's spaces are laid
over these, then its preset, then your file, then the command line. --hydra-help has Hydra's flags.
"""

from trpo.cli.commands import run_command


def usage() -> str:
    from trpo.settings.layers import CONFIGS

    presets = sorted(
        path.relative_to(folder).with_suffix("").as_posix()
        for folder in (CONFIGS / "env", CONFIGS / "gae")
        for path in folder.rglob("*.yaml")
    )
    defaults = (CONFIGS / "defaults.yaml").read_text(encoding="utf-8")
    return f"{__doc__}\n{defaults}\nPresets: {', '.join(presets)}"


def command(arguments: list[str]) -> None:
    from trpo.cli.launch import launch

    launch(arguments)


if __name__ == "__main__":
    run_command("train", command, usage)
