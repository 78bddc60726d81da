"""Hydra's side of `trpo.train`: the command line, sweeps and launchers."""

import functools
import hashlib
import os
import re
import shlex
import sys
from collections.abc import Container
from contextlib import ExitStack, suppress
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
from trpo.errors import FolderTaken, RunError, UsageError
from trpo.settings import layers
from trpo.settings.encoding import as_yaml
from trpo.settings.files import DEEPEST, PATHS, with_file
from trpo.settings.trees import Layer, dotted, nested
from trpo.settings.validation import unknown_settings
from trpo.settings.variables import VARIABLE, Template
from trpo.storage.files import new_folder_name

REFERENCE = re.compile(r"\$\{([\w.]+)\}")
FLAGS_WITH_VALUES = re.compile(r"--(cfg|package|config-\w+|info)|-(c\w?|p|i)")
LONGEST_JOB_NAME, LONGEST_JOB_BYTES = 150, 230


def launch(arguments: list[str]) -> None:
    defaults = dict(dotted(layers.packaged("defaults")))
    # Every setting starts out missing, so whatever Hydra composes is what the user gave.
    blank = nested(dict.fromkeys([*defaults, "config"], MISSING))
    ConfigStore.instance().store("settings", blank, package="_global_", replace=True)
    task: Any = job
    for flag in ("--cfg", "-c"):
        if flag in arguments and arguments[arguments.index(flag) + 1 :][:1] == ["job"]:
            place = arguments.index(flag)
            task, arguments = show_settings, arguments[:place] + arguments[place + 2 :]
    sys.argv[1:], sweep, unchanging = _read(arguments, [*defaults, "config"])
    _configure_hydra(sweep, unchanging)
    if sweep and task is job:
        earlier = {path.name for path in sweep.glob("*")}
        task = functools.wraps(job)(lambda composed: job(composed, earlier))
    new_folders = [path for path in (sweep, *sweep.parents) if not path.exists()] if sweep else []
    # Hydra would report errors itself, all with status 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        hydra.main(str(layers.CONFIGS / "command"), "train")(task)()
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
    flags, overrides, unchanging, unknown, parent = [], [], [], [], None
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    is_completion = bool({"-sc", "--shell-completion"} & set(arguments))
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
            if not argument.startswith(("+", "~", "hydra.", "hydra/")) and not is_completion:
                unknown.append(key)
            overrides.append(argument)
            continue
        is_swept = (
            is_sweep
            and "," in re.sub(r"\[[^][]*\]", "", value)
            and key != "run_dir"
            and not os.path.exists(value)
        )
        if key == "run_dir" and value != "null":
            parent = Path(unquoted(value)).expanduser()
        if key.split(".")[0] in layers.CHANGEABLE and not is_swept and "(" not in value[:9]:
            unchanging.append(key)
        overrides.append(as_override(key, value, key in PATHS and not is_swept))
    if unknown:
        raise unknown_settings(unknown, known)
    sweep = (parent or new_folder_name("sweep")) if is_sweep else None
    return [*overrides, *flags], sweep, unchanging


def _configure_hydra(sweep: Path | None, unchanging: list[str]) -> None:
    """Hydra keeps no files of its own, whichever primary config is used."""
    own = HydraConf(run=RunDir("."), sweep=SweepDir(str(sweep), "."), output_subdir=None)
    own.defaults[own.defaults.index({"job_logging": "default"})] = {"job_logging": "none"}
    own.hydra_logging = {"handlers": {"console": {"stream": "ext://sys.stderr"}}}
    own.job.config.override_dirname.exclude_keys = unchanging
    ConfigStore.instance().store("config", own, group="hydra", provider="trpo", replace=True)


def _given(composed: DictConfig) -> Layer:
    values: Any = OmegaConf.to_container(composed, resolve=True)
    typed: Any = OmegaConf.to_container(composed)
    for group, as_typed in ((values, typed), (values.get("evaluation"), typed.get("evaluation"))):
        for key in {"env_kwargs", "wrappers"} & set(group if isinstance(group, dict) else ()):
            group[key] = _with_variables_unread(as_typed[key], group[key], typed)
    given = {key: value for key, value in dotted(values) if value != MISSING}
    # Checked here so that a mistake is reported before torch is imported.
    layers.settings_from(with_file(given := nested(given)))
    return given


def _with_variables_unread(typed: Any, resolved: Any, root: Layer) -> Any:
    """`resolved`, with a template in place of whatever came from an environment variable."""
    if isinstance(typed, dict):
        return {key: _with_variables_unread(typed[key], resolved[key], root) for key in typed}
    if isinstance(typed, list):
        return [_with_variables_unread(*pair, root) for pair in zip(typed, resolved, strict=True)]
    if not isinstance(typed, str):
        return resolved

    def referred(match: re.Match[str]) -> Any:
        return functools.reduce(
            lambda node, key: node.get(key, {}) if isinstance(node, dict) else {},
            match[1].split("."),
            root,
        )

    if (whole := REFERENCE.fullmatch(typed)) and (target := referred(whole)):
        return _with_variables_unread(target, resolved, root)
    for _ in range(DEEPEST):
        typed = REFERENCE.sub(lambda match: str(referred(match)), typed)
    return Template(typed) if VARIABLE.search(typed) else resolved


class _Unreported(BaseException):
    """Carries an error past Hydra, which would print a line of its own for an Exception."""


def job(composed: DictConfig, earlier: Container[str] = ()) -> float | None:
    """One run, whose score goes to Hydra's sweeper. `earlier` folders are not this sweep's."""
    context = HydraConfig.get()
    is_sweep, name = context.mode == RunMode.MULTIRUN, None
    try:
        sys.argv[1:] = []
        given = _given(composed)
        if is_sweep and given.get("resume") in (None, "auto"):
            name = _job_name(context) or str(context.job.num)
            given["run_dir"] = str(Path(context.sweep.dir, name))
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) and given.get("run_dir"):
            given["resume"] = given.get("resume") or "auto"

        import_torch()
        from trpo.run.seeds import mean_score, train_seeds
        from trpo.run.user_code import UserCode

        try:
            return mean_score(train_seeds(given, UserCode()))
        except FolderTaken:
            if name is None or name in earlier:
                raise
        # A sweeper has drawn the same point twice.
        given["run_dir"] += f"_{context.job.num}"
        return mean_score(train_seeds(given, UserCode()))
    except (UsageError, RunError) as error:
        if not is_sweep:
            raise _Unreported(error) from None
        # Hydra goes on with the other jobs, and raises only the first error at the end.
        print(f"job {context.job.num} failed: {error}", file=sys.stderr)
        raise


def _job_name(context: HydraConf) -> str:
    """A folder name that depends on the job's settings alone, so a repeated sweep finds it."""
    # As typed: Hydra's own name for the folder would fill in environment variables.
    typed: Any = OmegaConf.to_container(context.overrides.task)
    unchanging = context.job.config.override_dirname.exclude_keys
    own = [one.lstrip("+") for one in sorted(typed)]
    plain = ",".join(one for one in own if one.partition("=")[0] not in unchanging)
    name = re.sub(r"[^\w.,=\[\]+-]", "_", plain)
    short = name[:LONGEST_JOB_NAME].encode()[:LONGEST_JOB_BYTES].decode(errors="ignore")
    return name if short == plain else f"{short}_{hashlib.sha256(plain.encode()).hexdigest()[:8]}"


def show_settings(composed: DictConfig) -> None:
    sys.argv[1:] = []
    given = with_file(_given(composed))

    from trpo.run.plan import new_plan
    from trpo.run.user_code import UserCode

    with ExitStack() as stack:
        print(as_yaml(layers.as_layer(new_plan(given, UserCode(), stack).settings)), end="")
