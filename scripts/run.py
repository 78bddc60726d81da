"""Run a module in the project's virtual environment, which is set up on first use.

python scripts/run.py trpo.train env=CartPole-v1
python scripts/run.py pytest
python scripts/run.py --extras mujoco,plot trpo.train env=Hopper-v5
"""

import argparse
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
EXTRA_FOR_MODULE = {
    "pytest": "dev",
    "ruff": "dev",
    "mypy": "dev",
    "trpo.export": "export",
    "trpo.plot": "plot",
}


def install(extras: set[str]) -> None:
    """Install the project with `extras`, unless that was done for the present requirements."""
    requirements = CONSTRAINTS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    version = hashlib.sha256(requirements + bytes(ROOT)).hexdigest()[:16]
    stamps = [ENVIRONMENT / f"installed-{version}-{extra}" for extra in extras | {"base"}]
    if all(stamp.exists() for stamp in stamps):
        return
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    target = f".[{','.join(sorted(extras))}]" if extras else "."
    print(f"Installing {target} into {ENVIRONMENT}", file=sys.stderr)
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "-c", str(CONSTRAINTS), "-e", target]
    if status := subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit(status)
    for stamp in stamps:
        stamp.touch()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--extras", default="", help="extras to install, separated by commas")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a module and its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a module to run")
    install({*options.extras.split(","), EXTRA_FOR_MODULE.get(options.command[0], "")} - {""})
    command = [str(PYTHON), "-m", *options.command]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    # Replacing this process lets Ctrl-C and SIGTERM reach the trainer.
    os.execv(PYTHON, command)


if __name__ == "__main__":
    main()
