"""From settings to environments, single or vectorised."""

import importlib
import importlib.util
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from trpo.environments import atari
from trpo.environments.masks import MaskReader
from trpo.environments.spaces import Space
from trpo.errors import RunError, UsageError, describe_error, import_extra, install_hint
from trpo.settings.names import import_named, suggest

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
    return partial(wrapper, **arguments)


class Interface(NamedTuple):
    """What a policy needs to know of an environment."""

    observation_space: Space
    action_space: Space
    masked: bool


@dataclass(frozen=True)
class EnvFactory:
    """How to make the run's environment, in any process."""

    name: str
    kwargs: dict[str, Any]
    wrappers: Sequence[Wrapper] = ()
    function: Callable[..., Env] | None = None
    info_keys: Sequence[str] = ()
    """The numbers in `info` that travel with each step, as its reward does."""

    @property
    def spec(self) -> EnvSpec | None:
        return None if self.function else find_spec(self.name)

    @property
    def is_atari(self) -> bool:
        """Whether this is an Atari game seen through its screen."""
        if (spec := self.spec) is None or not str(spec.entry_point).startswith("ale_py."):
            return False
        return (spec.kwargs | self.kwargs).get("obs_type") != "ram"

    @property
    def is_vector_only(self) -> bool:
        return (spec := self.spec) is not None and spec.entry_point is None

    def choose_backend(self, backend: str) -> str:
        if backend == "auto":
            is_native = self.is_vector_only or (self.is_atari and not self.wrappers)
            backend = "native" if is_native else "gymnasium"
        if backend == "gymnasium":
            return backend
        fix = "use backend=gymnasium"
        if (spec := self.spec) is None or self.wrappers:
            raise UsageError(f"backend={backend} takes an ID with no wrappers; {fix}")
        if backend == "native" and spec.vector_entry_point is None:
            raise UsageError(f"{self.name} has no vector environment of its own; {fix}")
        if backend == "envpool":
            known = import_extra("envpool", "envpool").list_all_envs()
            if spec.id.removeprefix("ALE/") not in known:
                raise UsageError(f"EnvPool does not have {self.name}; {fix}")
        return backend

    def make(self) -> Env:
        """One environment, wrapped."""
        if self.function:
            env = self.function(**self.kwargs)
        elif self.is_atari:
            env = atari.make_single(find_spec(self.name), self.kwargs)
        else:
            env = self._make_registered()
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _make_registered(self) -> Env:
        # The pools check every step, and say more than Gymnasium's checker does.
        arguments = {"disable_env_checker": True} | self.kwargs
        spec = find_spec(self.name)
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
            # MuJoCo would repeat each warning for every copy, and log it to the current folder.
            import_extra("mujoco", "mujoco").set_mju_user_warning(warnings.warn)
        return gymnasium.make(spec, **arguments)

    def make_vector(self, backend: str, seeds: list[int], threads: int) -> Any:
        """One vector environment with a member for each seed."""
        spec = find_spec(self.name)
        kwargs = atari.arguments(spec, self.kwargs, backend) if self.is_atari else self.kwargs
        if backend == "envpool":
            with warnings.catch_warnings(action="ignore"):
                return import_extra("envpool", "envpool").make_gymnasium(
                    spec.id.removeprefix("ALE/"),
                    num_envs=len(seeds),
                    num_threads=threads,
                    seed=seeds,
                    **kwargs,
                )
        if self.is_atari:
            kwargs = {"num_threads": min(threads, len(seeds))} | kwargs
        return gymnasium.make_vec(spec, len(seeds), "vector_entry_point", **kwargs)

    def probe(self) -> Interface:
        """Make and reset one environment, so that a mistake fails before the run starts."""
        try:
            env = self.make_vector("native", [0], 1) if self.is_vector_only else self.make()
            prefix = "single_" if self.is_vector_only else ""
            observations = getattr(env, f"{prefix}observation_space")
            actions = getattr(env, f"{prefix}action_space")
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"can't make {self.name}: {self._explain(error)}") from error
        with closing(env):
            try:
                _, info = env.reset(seed=0)
                has_mask = "action_mask" in info or mask_method(env) is not None
            except Exception as error:
                raise RunError(f"{self.name} failed on reset: {describe_error(error)}") from error
        return Interface(observations, actions, has_mask and MaskReader(actions).size > 0)

    def _explain(self, error: Exception) -> str:
        entry_point = str(spec.entry_point) if (spec := self.spec) else ""
        is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled | ModuleNotFoundError)
        if is_missing and entry_point.startswith("gymnasium.envs.box2d"):
            return install_hint("box2d")
        cause = f"{type(error).__name__}: {error}"
        return f"{cause}; check env_kwargs and wrappers" if self.kwargs or self.wrappers else cause


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` method of `env` or of anything that it wraps."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")
    return getattr(env, "action_masks", None)
