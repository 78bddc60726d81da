"""Settings from their layers: defaults, the spaces, a preset, and what the user gave."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from trpo.errors import UsageError
from trpo.settings.schema import LENGTH, RETURN, Settings
from trpo.settings.trees import Layer, dotted, merge, nested
from trpo.settings.validation import validate

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# A resumed run may change these. They decide where it runs and for how long, not what it learns.
CHANGEABLE = (
    *("total_steps", "stop_at_return", "evaluation", "checkpoint"),
    *("workers", "threads", "device", "run_dir", "resume", "init_from", "trust_code"),
    *("callbacks", "trackers", "seeds"),
)
# Weights mean something else under other values of these, so `init_from` brings them along.
ARCHITECTURE = (
    *("policy.hidden_sizes", "policy.activation", "policy.memory", "policy.memory_size"),
    *("policy.action_range", "policy.observation_keys", "critic.observation_keys"),
    *("critic.hidden_sizes", "critic.activation", "critic.layer_norm", "normalize_observations"),
    "largest_table",
)
EVALUATIONS_WHEN_STOPPING = 20


@functools.cache
def packaged(name: str) -> Layer:
    """The layer in configs/NAME.yaml, which is empty if there is no such file."""
    path = CONFIGS / f"{name}.yaml"
    return yaml.safe_load(path.read_bytes()) if path.is_file() else {}


def settings_from(*layers: Mapping[str, Any]) -> Settings:
    defaults = packaged("defaults")
    return validate(Settings, merge(defaults, *layers), dict(dotted(defaults)))


def as_layer(settings: Settings) -> Layer:
    """The settings as dictionaries and lists. The user's own arguments keep their types."""
    values = dotted(dataclasses.asdict(settings))
    return nested({key: list(value) if type(value) is tuple else value for key, value in values})


def lacking(stored: Layer) -> Layer:
    """The settings that are newer than a stored run, with the values that it behaved by."""
    named, whole = dict(dotted(stored)), as_layer(validate(Settings, stored, ()))
    return nested({key: value for key, value in dotted(whole) if key not in named})


def new_settings(layers: list[Layer], given: Layer) -> Settings:
    """A new run's settings. Inherited values give way where they would undo a given one."""
    settings = settings_from(*layers, given)
    named, yielded = dict(dotted(given)), dict[str, Any]()
    limit, final = settings.trust_region.max_kl, settings.trust_region.final_max_kl
    if final is not None and limit != settings_from(*layers).trust_region.max_kl:
        yielded["trust_region.final_max_kl"] = min(limit, final)
    if "policy.final_log_std" in named:
        yielded["policy.final_max_log_std"] = None
    if settings.stop_at_return is not None:
        often = max(1, settings.total_steps // EVALUATIONS_WHEN_STOPPING)
        yielded["evaluation.every"] = min(settings.evaluation.every or often, often)
    if "batch_size" in named:
        yielded["num_envs"] = min(settings.num_envs, settings.batch_size)
    else:
        yielded["batch_size"] = max(settings.num_envs, settings.batch_size)
    if "workers" in named and isinstance(settings.workers, int):
        yielded["num_envs"] = max(yielded.get("num_envs", settings.num_envs), settings.workers)
    settings = _consistent(settings_from(*layers, nested(yielded), given))
    own = getattr(settings, settings.estimator, None)
    if getattr(own, "replay_size", settings.batch_size) < min(
        settings.batch_size, 4 * settings.num_envs
    ):
        raise UsageError(f"{settings.estimator}.replay_size is too small to hold a batch")
    return settings


def resumed_settings(stored: Settings, given: Layer) -> Settings:
    """A stored run's settings with the changes that resuming allows."""
    old: Layer = as_layer(stored) | {"trust_code": False}
    fixed = {key: value for key, value in dotted(old) if key.split(".")[0] not in CHANGEABLE}
    # An argument that is given again replaces the stored one, whose keys may have become text.
    arguments = old["env_kwargs"] | (
        again if isinstance(again := given.get("env_kwargs"), dict) else {}
    )
    settings = settings_from(old, given)
    if _loosely(arguments) == _loosely(old["env_kwargs"]):
        settings = dataclasses.replace(settings, env_kwargs=arguments)
    _refuse_changes(fixed, settings, "when resuming", ", or start a new run with init_from=")
    return _consistent(settings)


def with_architecture(pretrained: Settings, given: Layer) -> Layer:
    """`given`, with the settings that the `pretrained` run's weights depend on."""
    keys = (*ARCHITECTURE, *(f"{pretrained.estimator}.{key}" for key in ("hidden_sizes", "bins")))
    fixed = {key: value for key, value in dotted(as_layer(pretrained)) if key in keys}
    given = merge(nested(fixed), given)
    _refuse_changes(fixed, settings_from(given), "with init_from")
    return given


def _refuse_changes(fixed: Layer, settings: Settings, when: str, other_fix: str = "") -> None:
    for key, value in dotted(as_layer(settings)):
        if key in fixed and _loosely(value) != _loosely(old := fixed[key]):
            change = f"from {old} to {value}"
            if key == "env_kwargs":
                # The values may be secret.
                change = ", ".join(
                    k for k in old | value if _loosely(old.get(k)) != _loosely(value.get(k))
                )
            elif key == "wrappers":
                change = "the list differs"
            raise UsageError(f"{key} can't change {when} ({change}); leave it out{other_fix}")


def _loosely(value: Any) -> Any:
    """Formats 1 and 2 made keys text and tuples lists."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _consistent(settings: Settings) -> Settings:
    if settings.batch_size < settings.num_envs:
        raise UsageError(f"batch_size must be at least num_envs, which is {settings.num_envs}")
    if settings.stop_at_return is not None and not settings.evaluation.episodes:
        raise UsageError("stop_at_return needs evaluations; set evaluation.episodes above 0")
    require_metrics(settings)
    return settings


def require_metrics(settings: Settings) -> None:
    for name in {RETURN, LENGTH} & settings.reductions.keys():
        raise UsageError(f"episode/{name} is already logged; give that key of info another name")
    for name in settings.constraints:
        if settings.metrics.get(name, "sum") != "sum":
            raise UsageError(f"constraints.{name} limits a sum, so metrics.{name} must be sum too")
    if (metric := settings.evaluation.metric) not in (known := [RETURN, *settings.reductions]):
        raise UsageError(
            f"evaluation.metric must be one of {', '.join(known)}; to go by {metric}, "
            f"add metrics.{metric}=last, or sum, mean, max or min"
        )
