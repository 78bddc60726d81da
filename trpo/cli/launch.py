"""Hydra's side of `trpo.train`: the command line, sweeps and launchers."""

import hashlib
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.conf import HydraConf, RunDir, SweepDir
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trpo.cli.arguments import as_override, split_argument, unquoted
from trpo.cli.commands import import_torch
from trpo.errors import RunError, UsageError
from trpo.settings import layers as config
from trpo.settings.layers import Layer
from trpo.storage.files import new_folder_name

PATHS = ("run_dir", "resume", "init_from", "config")
FLAGS_WITH_VALUES = re.compile(r"--(cfg|package|config-\w+|info|shell-completion)|-(c\w?|p|i|sc)")
LONGEST_JOB_NAME = 150


def launch(arguments: list[str]) -> None:
    defaults = dict(config.dotted(config.packaged("defaults")))
    # Every setting starts out missing, so whatever Hydra composes is what the user gave.
    blank = config.nested(dict.fromkeys([*defaults, "config"], MISSING))
    ConfigStore.instance().store("settings", blank, package="_global_")
    task = job
    for flag in ("--cfg", "-c"):
        if flag in arguments and arguments[arguments.index(flag) + 1 :][:1] == ["job"]:
            place = arguments.index(flag)
            task, arguments = show_settings, arguments[:place] + arguments[place + 2 :]
    sys.argv[1:], sweep, unchanging = _read(arguments, [*defaults, "config"])
    _configure_hydra(sweep, unchanging)
    new_folders = [path for path in (sweep, *sweep.parents) if not path.exists()] if sweep else []
    # Hydra would report errors itself, all with status 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(config.CONFIGS / "command"), "train", version_base="1.3")(task)()
    except _Unreported as carrier:
        raise carrier.args[0] from carrier.args[0].__cause__
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = [line for line in str(error).splitlines() if line.strip() and "http" not in line]
        raise UsageError("\n".join([f"in {shlex.join(arguments)}:", *lines[:4]])) from error
    finally:
        # Hydra notes a sweep down before any job has checked its settings.
        if new_folders and [path.name for path in new_folders[0].glob("*")] == ["multirun.yaml"]:
            (new_folders[0] / "multirun.yaml").unlink()
            with suppress(OSError):
                for folder in new_folders:
                    folder.rmdir()


def _read(arguments: list[str], known: list[str]) -> tuple[list[str], Path | None, list[str]]:
    """Hydra's arguments, a sweep's folder, and the keys that don't tell its jobs apart."""
    flags, overrides, unchanging, parent = [], [], [], None
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("-") or FLAGS_WITH_VALUES.fullmatch(before):
            if (key := argument.lstrip("-").partition("=")[0].replace("-", "_")) in known:
                raise UsageError(f"write {key}=VALUE, with no dashes")
            flags.append(argument)
            continue
        key, value = split_argument(argument)
        if not any(
            f"{name}.".startswith(f"{key}.") or key.startswith(f"{name}.") for name in known
        ):
            if not argument.startswith(("+", "~", "hydra.", "hydra/")):
                raise UsageError(config.unknown_setting(key, known))
            overrides.append(argument)
            continue
        is_swept = is_sweep and "," in value and key != "run_dir" and not Path(value).exists()
        if key == "run_dir" and value != "null":
            parent = Path(unquoted(value)).expanduser()
        if key.split(".")[0] in config.CHANGEABLE and not is_swept and "(" not in value[:9]:
            unchanging.append(key)
        overrides.append(as_override(key, value, key in PATHS and not is_swept))
    sweep = (parent or new_folder_name("sweep")) if is_sweep else None
    return [*overrides, *flags], sweep, unchanging


def _configure_hydra(sweep: Path | None, unchanging: list[str]) -> None:
    """Hydra keeps no files of its own, whichever primary config is used."""
    own = HydraConf(run=RunDir("."), sweep=SweepDir(str(sweep), "."), output_subdir=None)
    own.defaults[own.defaults.index({"job_logging": "default"})] = {"job_logging": "none"}
    own.hydra_logging = {"handlers": {"console": {"stream": "ext://sys.stderr"}}}
    own.job.config.override_dirname.exclude_keys = unchanging
    ConfigStore.instance().store("config", own, group="hydra", provider="trpo")


def _given(composed: DictConfig) -> Layer:
    values: Any = OmegaConf.to_container(composed, resolve=True)
    given = {key: value for key, value in config.dotted(values) if value != MISSING}
    # Checked here so that a mistake is reported before torch is imported.
    config.settings_from(config.with_file(given := config.nested(given)))
    return given


class _Unreported(BaseException):
    """Carries an error past Hydra, which would print a line of its own for an Exception."""


def job(composed: DictConfig) -> float | None:
    """One run. Its score goes to Hydra's sweeper."""
    context = HydraConfig.get()
    is_sweep = context.mode == RunMode.MULTIRUN
    try:
        given = _given(composed)
        if is_sweep and given.get("resume") in (None, "auto"):
            name = _job_name(context.job.override_dirname) or str(context.job.num)
            given["run_dir"] = str(Path(context.sweep.dir, name))
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) and given.get("run_dir"):
            given["resume"] = given.get("resume") or "auto"

        import_torch()
        from trpo.run.training import train
        from trpo.run.user_code import UserCode

        return train(given, UserCode())[1]
    except (UsageError, RunError) as error:
        if not is_sweep:
            raise _Unreported(error) from None
        # Hydra goes on with the other jobs, and raises only the first error at the end.
        print(f"job {context.job.num} failed: {error}", file=sys.stderr)
        raise


def _job_name(overrides: str) -> str:
    """A folder name that depends on the job's settings alone, so a repeated sweep finds it."""
    plain = re.sub(r"(^|,)\++", r"\1", overrides)
    name = re.sub(r"[^\w.,=\[\]+-]", "_", plain)
    if name == plain and len(name) <= LONGEST_JOB_NAME:
        return name
    return f"{name[:LONGEST_JOB_NAME]}_{hashlib.sha256(plain.encode()).hexdigest()[:8]}"


def show_settings(composed: DictConfig) -> None:
    from trpo.run.plan import new_plan
    from trpo.run.user_code import UserCode

    settings = new_plan(config.with_file(_given(composed)), UserCode()).settings
    print(yaml.safe_dump(config.as_layer(settings), sort_keys=False), end="")
