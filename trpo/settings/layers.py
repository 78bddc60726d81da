"""Settings from their layers: defaults, the spaces, a preset, and what the user gave."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from trpo.errors import UsageError
from trpo.settings.names import suggest
from trpo.settings.schema import Settings

Layer = dict[str, Any]
Checked = TypeVar("Checked")
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# A resumed run may change these. They decide where it runs and for how long, not what it learns.
CHANGEABLE = (
    *("total_steps", "stop_at_return", "evaluation", "checkpoint"),
    *("workers", "threads", "device", "run_dir", "resume", "init_from", "trust_code"),
)
# Weights mean something else under other values of these, so `init_from` brings them along.
ARCHITECTURE = (
    *("policy.hidden_sizes", "policy.activation", "policy.memory", "policy.memory_size"),
    *("critic.hidden_sizes", "critic.activation", "critic.layer_norm", "normalize_observations"),
)
EVALUATIONS_WHEN_STOPPING = 20


@functools.cache
def packaged(name: str) -> Layer:
    """The layer in configs/NAME.yaml, which is empty if there is no such file."""
    path = CONFIGS / f"{name}.yaml"
    return yaml.safe_load(path.read_bytes()) if path.is_file() else {}


def with_file(given: Layer) -> Layer:
    """`given` laid over the file that its `config` names, if it names one."""
    from omegaconf import OmegaConf

    rest = {key: value for key, value in given.items() if key != "config"}
    if (path := given.get("config")) is None:
        return rest
    try:
        # Bytes, so that the parser reads any byte-order mark.
        with open(path, "rb") as file:
            layer: Any = OmegaConf.to_container(OmegaConf.load(file), resolve=False)
    except Exception as error:
        raise UsageError(f"can't read config={path}: {' '.join(str(error).split())}") from None
    if not layer or not isinstance(layer, dict):
        raise UsageError(f"config={path} must hold lines of the form `key: value`")
    return merge(nested(layer), rest)


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers win, key by key."""
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            is_group = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if is_group else value
    return merged


def nested(layer: Mapping[str, Any]) -> Layer:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    parts = []
    for key, value in layer.items():
        for name in reversed(str(key).split(".")):
            value = {name: value}
        parts.append(value)
    return merge(*parts)


def dotted(layer: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its full name. `env_kwargs` is one setting."""
    for key, value in layer.items():
        if isinstance(value, Mapping) and key != "env_kwargs":
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unknown_setting(key: str, known: Iterable[str]) -> str:
    known = list(known)
    by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
    match = suggest(key, known) or by_last_part.get(suggest(key.split(".")[-1], by_last_part) or "")
    return f"there is no setting {key}; " + (f"did you mean {match}?" if match else "see --help")


_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)


def validate(kind: type[Checked], values: Mapping[str, Any], known: Iterable[str]) -> Checked:
    """`values` as the dataclass `kind`, or an error that names the first wrong setting."""
    try:
        return _adapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        problems = error.errors()
    known = list(known)
    first = next((p for p in problems if p["type"].startswith("unexpected")), problems[0])
    place = ".".join(map(str, first["loc"]))
    if first["type"].startswith("unexpected"):
        raise UsageError(unknown_setting(place, known))
    key = next((name for name in known if f"{place}.".startswith(f"{name}.")), place)
    if first["type"] == "missing":
        raise UsageError(f"{key}= is required; see --help")
    wanted = {
        "dataclass_type": f"set by its parts, as in {key}.NAME=VALUE",
        "tuple_type": "a list in brackets, such as [a,b]",
    }.get(first["type"]) or " or ".join(
        problem["msg"].removeprefix("Input should be ").split(", unable")[0]
        for problem in problems
        if problem["loc"][:-1] == first["loc"][:-1] and problem["input"] == first["input"]
    )
    raise UsageError(f"{key} can't be {first['input']!r}; it must be {wanted}")


def settings_from(*layers: Mapping[str, Any]) -> Settings:
    defaults = packaged("defaults")
    return validate(Settings, merge(defaults, *layers), dict(dotted(defaults)))


def as_layer(settings: Settings) -> Layer:
    """The settings as plain JSON data."""
    return json.loads(json.dumps(dataclasses.asdict(settings)))


def new_settings(layers: list[Layer], given: Layer) -> Settings:
    """A new run's settings. Inherited values give way where they would undo a given one."""
    settings = settings_from(*layers, given)
    named, yielded = dict(dotted(given)), {}
    limit, final = settings.trust_region.max_kl, settings.trust_region.final_max_kl
    if final is not None and "trust_region.max_kl" in named:
        yielded["trust_region.final_max_kl"] = min(limit, final)
    if settings.stop_at_return is not None:
        often = max(1, settings.total_steps // EVALUATIONS_WHEN_STOPPING)
        yielded["evaluation.every"] = min(settings.evaluation.every or often, often)
    if "batch_size" in named:
        yielded["num_envs"] = min(settings.num_envs, settings.batch_size)
    else:
        yielded["batch_size"] = max(settings.num_envs, settings.batch_size)
    if "workers" in named and isinstance(settings.workers, int):
        yielded["num_envs"] = max(yielded.get("num_envs", settings.num_envs), settings.workers)
    return _consistent(settings_from(*layers, nested(yielded), given))


def resumed_settings(stored: Settings, given: Layer) -> Settings:
    """A stored run's settings with the changes that resuming allows."""
    old = as_layer(stored) | {"trust_code": False}
    fixed = {key: value for key, value in dotted(old) if key.split(".")[0] not in CHANGEABLE}
    settings = settings_from(old, given)
    _refuse_changes(fixed, settings, "when resuming", ", or start a new run with init_from=")
    return _consistent(settings)


def with_architecture(pretrained: Settings, given: Layer) -> Layer:
    """`given`, with the settings that the `pretrained` run's weights depend on."""
    keys = (*ARCHITECTURE, f"{pretrained.estimator}.hidden_sizes")
    fixed = {key: value for key, value in dotted(as_layer(pretrained)) if key in keys}
    given = merge(nested(fixed), given)
    _refuse_changes(fixed, settings_from(given), "with init_from")
    return given


def _refuse_changes(fixed: Layer, settings: Settings, when: str, other_fix: str = "") -> None:
    for key, value in dotted(as_layer(settings)):
        if key in fixed and value != fixed[key]:
            change = f"from {fixed[key]} to {value}"
            raise UsageError(f"{key} can't change {when} ({change}); leave it out{other_fix}")


def _consistent(settings: Settings) -> Settings:
    if settings.batch_size < settings.num_envs:
        raise UsageError(f"batch_size must be at least num_envs, which is {settings.num_envs}")
    if settings.stop_at_return is not None and not settings.evaluation.episodes:
        raise UsageError("stop_at_return needs evaluations; set evaluation.episodes above 0")
    return settings
