"""Finding environments and wrappers by their names."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from trpo.errors import UsageError, install_hint
from trpo.settings.names import import_named, suggest
from trpo.settings.variables import fresh_arguments

Env = gymnasium.Env[Any, Any]
Wrapper = Callable[[Env], Env]
# Packages that register their IDs when imported.
REGISTRIES = ("ale_py", "minigrid")


def find_spec(name: str) -> EnvSpec:
    """The registration behind `Id-v0` or `module:Id-v0`. Without a version, the latest."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_named(f"{module}:", "env")
    for registry in REGISTRIES:
        if env_id not in gymnasium.registry and importlib.util.find_spec(registry):
            importlib.import_module(registry)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id]
    latest: dict[str, EnvSpec] = {}
    for spec in sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0):
        latest[spec.id.rsplit("-v", 1)[0]] = spec
    if env_id in latest:
        return latest[env_id]
    if env_id.startswith("ALE/") and not importlib.util.find_spec("ale_py"):
        raise UsageError(f"{env_id} needs ale-py; {install_hint('atari')}")
    name = env_id.rsplit("-v", 1)[0]
    if match := f"ALE/{name}" if f"ALE/{name}" in latest else suggest(name, latest):
        raise UsageError(f"there is no environment {env_id}; did you mean {latest[match].id}?")
    raise UsageError(f"there is no environment {env_id}; for your own, write env=module:{env_id}")


def load_wrapper(entry: str | dict[str, Any] | Wrapper) -> Wrapper:
    """A callable, its name, or `{_target_: name, argument: value}`. Bare names are Gymnasium's."""
    if callable(entry):
        return entry
    arguments = {"_target_": entry} if isinstance(entry, str) else dict(entry)
    name = arguments.pop("_target_", None)
    if not isinstance(name, str):
        raise UsageError(f"wrappers: {entry} needs a _target_ that names the wrapper")
    is_bare = "." not in name and ":" not in name
    wrapper = import_named(f"gymnasium.wrappers:{name}" if is_bare else name, "wrappers")
    return partial(_wrap, wrapper, arguments)


def _wrap(wrapper: Callable[..., Env], arguments: dict[str, Any], env: Env) -> Env:
    return wrapper(env, **fresh_arguments(arguments))


def script_registrations() -> dict[str, EnvSpec]:
    """What a new process would lack, having run neither the user's script nor its imports."""
    found = {}
    for name, spec in gymnasium.registry.items():
        if str(spec.entry_point).startswith("__main__:"):
            creator: Any = load_env_creator(str(spec.entry_point))
            found[name] = replace(spec, entry_point=creator)
        elif not str(spec.entry_point).startswith(REGISTRIES):
            found[name] = spec
    return found
