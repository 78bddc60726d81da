"""Write a run's policy as one ONNX file: python -m trpo.export run=runs/hopper output=policy.onnx

run=FOLDER           the run
output=FILE.onnx     default: policy.onnx in the run's folder
checkpoint=auto      the policy that ships; or latest, best, or a name that a callback saved
network=             the run's own network, named again
trust_code=false     true lets the run import the network that it names
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import trpo
from trpo.cli.arguments import read_options
from trpo.cli.commands import run_command
from trpo.settings.schema import Validated


@dataclass(frozen=True)
class Options(Validated):
    run: str
    output: str | None = None
    checkpoint: str = "auto"
    network: str | None = None
    trust_code: bool = False


def command(arguments: list[str]) -> None:
    options = read_options(Options, arguments, paths=("run", "output"))
    run = Path(options.run).expanduser()
    policy = trpo.load(
        run, options.checkpoint, network=options.network, trust_code=options.trust_code
    )
    output = options.output or (run if run.is_dir() else run.parent) / "policy.onnx"
    trpo.export_onnx(policy, output)
    print(f"Wrote {output}", file=sys.stderr)


if __name__ == "__main__":
    run_command("export", command, lambda: __doc__)
