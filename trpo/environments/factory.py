"""From settings to environments, single or vectorised."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from trpo.environments import atari
from trpo.environments.infos import COST, with_cost_in_info
from trpo.environments.interface import is_vector
from trpo.environments.registry import Env, Wrapper, find_spec, script_registrations
from trpo.errors import FAILURES, UsageError, describe_error, import_extra, install_hint, say
from trpo.settings.variables import fresh_arguments


@dataclass(frozen=True)
class EnvFactory:
    """How to make the run's environment, in any process."""

    name: str
    kwargs: dict[str, Any]
    wrappers: Sequence[Wrapper] = ()
    function: Callable[..., Env] | None = None
    info_keys: Sequence[str] = ()
    """The numbers in `info` that travel with each step, as its reward does."""
    is_sequential: bool = False
    """Whether its episodes come in an order of its own, the same in every copy."""
    instance: Env | None = None
    """The environment itself, when there can be only one."""
    members: int | None = None
    """The size of `instance`, if that is a vector environment."""
    device: str | None = None
    """Where a vector environment's tensors are, if it gives tensors."""

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, EnvSpec]]:
        return vars(self), script_registrations()

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, EnvSpec]]) -> None:
        vars(self).update(state[0])
        gymnasium.registry.update(state[1] | gymnasium.registry)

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
        spec = self.spec
        if self.members:
            if backend not in ("auto", "native"):
                raise UsageError(f"{self.name} is a vector environment; leave backend out")
            return "native"
        if backend == "auto":
            is_plain_game = spec and self.is_atari and not self.wrappers
            is_native = is_plain_game and atari.has_vector(find_spec(self.name), self.kwargs)
            backend = "native" if is_native or self.is_vector_only else "gymnasium"
        if backend == "gymnasium":
            return backend
        fix = "use backend=gymnasium"
        if spec is None or self.wrappers:
            raise UsageError(f"backend={backend} takes an ID with no wrappers; {fix}")
        if backend == "native" and spec.vector_entry_point is None:
            raise UsageError(f"{self.name} has no vector environment of its own; {fix}")
        if backend == "envpool":
            known = import_extra("envpool", "envpool").list_all_envs()
            if spec.id.removeprefix("ALE/") not in known:
                raise UsageError(f"EnvPool does not have {self.name}; {fix}")
        return backend

    def make(self) -> Env:
        """One environment, wrapped. It may turn out to be a vector of them."""
        if self.instance is not None:
            return self.instance
        with self._explained():
            env = self._make_unwrapped(fresh_arguments(self.kwargs))
            env = with_cost_in_info(env) if COST in self.info_keys and not is_vector(env) else env
            for wrapper in self.wrappers:
                env = wrapper(env)
        if hasattr(type(env), "agent_iter") or hasattr(env, "possible_agents"):
            raise UsageError(
                f"{self.name} is a PettingZoo environment, with several agents; for one shared "
                "policy, make it a vector with SuperSuit's pettingzoo_env_to_vec_env_v1"
            )
        if not hasattr(env, "step"):
            raise UsageError(f"{self.name} gave {env!r:.80}, which is not an environment")
        return env

    def _make_unwrapped(self, kwargs: dict[str, Any]) -> Env:
        if self.function:
            return self.function(**kwargs)
        spec = find_spec(self.name)
        if self.is_atari:
            return atari.make_single(spec, kwargs, any(map(_preprocesses_atari, self.wrappers)))
        if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
            # MuJoCo would repeat each warning for every copy, and log it to the current folder.
            import_extra("mujoco", "mujoco").set_mju_user_warning(warnings.warn)
        # The pools check every step, and say more than Gymnasium's checker does.
        return gymnasium.make(spec, **{"disable_env_checker": True} | kwargs)

    def make_vector(self, backend: str, seeds: list[int], threads: int) -> Any:
        """One vector environment with a member for each seed."""
        if self.members:
            return self.instance
        spec, kwargs = find_spec(self.name), fresh_arguments(self.kwargs)
        kwargs = atari.arguments(spec, kwargs, backend) if self.is_atari else kwargs
        with self._explained():
            if backend == "envpool":
                name, envpool = spec.id.removeprefix("ALE/"), import_extra("envpool", "envpool")
                with warnings.catch_warnings(action="ignore"):
                    return envpool.make_gymnasium(
                        name, num_envs=len(seeds), num_threads=threads, seed=seeds, **kwargs
                    )
            if self.is_atari:
                kwargs = {"num_threads": min(threads, len(seeds))} | kwargs
            return gymnasium.make_vec(spec, len(seeds), "vector_entry_point", **kwargs)

    def release(self, env: Any) -> None:
        """Close what `make` gave. No result depends on that, so a failure is only reported."""
        try:
            if env is not self.instance and hasattr(env, "close"):
                env.close()
        except FAILURES as error:
            say(f"{self.name} failed to close: {describe_error(error)}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except FAILURES as error:
            # Gymnasium raises a constructor's TypeError anew, with every argument's value.
            is_repeated = isinstance(error, TypeError) and "with kwargs (" in str(error)
            cause = describe_error((is_repeated and error.__context__) or error)
            cause += "; check env_kwargs and wrappers" * bool(self.kwargs or self.wrappers)
            is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled | ImportError)
            if is_missing and ".box2d." in str(self.spec and self.spec.entry_point):
                cause = install_hint("box2d")
            raise UsageError(f"can't make {self.name}: {cause}") from error


def _preprocesses_atari(wrapper: Any) -> bool:
    """Whether `wrapper` is `AtariPreprocessing`, or a partial or function that names it."""
    parts = [getattr(wrapper, "func", wrapper), *getattr(wrapper, "args", ())]
    names = [part.__code__.co_names for part in parts if inspect.isfunction(part)]
    names += [
        tuple(kind.__name__ for kind in part.__mro__) for part in parts if inspect.isclass(part)
    ]
    return any("AtariPreprocessing" in some for some in names)
