"""The user's own code in a run, and the rule that a stored run imports none by itself."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from trpo.environments.factory import EnvFactory
from trpo.environments.registry import load_wrapper
from trpo.errors import Untrusted, UsageError, shell_line
from trpo.models.networks import Custom
from trpo.models.policy import Policy
from trpo.models.stored import stored_tensors
from trpo.models.value import VALUE, ValueFunction
from trpo.settings.files import DEEPEST
from trpo.settings.layers import as_layer
from trpo.settings.names import PYTHON_OBJECT, import_named, name_of
from trpo.settings.schema import Settings
from trpo.settings.trees import dotted
from trpo.settings.variables import Template, map_leaves
from trpo.storage.checkpoint import Checkpoint

CODE_SETTINGS = (
    *("env", "wrappers", "network", "callbacks"),
    *("evaluation.env", "evaluation.wrappers"),
)
# Gymnasium's own wrappers import nothing of the run's choosing. Those that record write files.
HARMLESS_WRAPPER = re.compile(r"(gymnasium\.wrappers[.:])?(?!Record)[A-Z][A-Za-z]*")


@dataclass(frozen=True)
class UserCode:
    """Python objects handed to `trpo.fit` or `trpo.load`, which settings can only name."""

    env: Callable[..., Any] | None = None
    network: Custom | None = None
    wrappers: list[Any] | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    evaluation: "UserCode | None" = None
    callbacks: Sequence[Callable[[Any], object]] = ()

    @classmethod
    def split(cls, given: dict[str, Any]) -> tuple["UserCode", dict[str, Any]]:
        """The objects among `given`, and `given` with names in their place."""
        if is_environment(instance := given.get("env")):
            given = given | {"env": partial(environment, instance)}
        objects = {key: given[key] for key in ("env", "network") if callable(given.get(key))}
        names: dict[str, Any] = {key: name_of(value) for key, value in objects.items()}
        wrappers, kwargs = given.get("wrappers"), given.get("env_kwargs")
        if isinstance(wrappers, list | tuple) and not _is_plain(wrappers):
            objects["wrappers"] = list(wrappers)
            names["wrappers"] = [one if _is_plain(one) else name_of(one) for one in wrappers]
        if isinstance(kwargs, Mapping):
            objects["env_kwargs"] = {k: v for k, v in kwargs.items() if not _is_plain(v)}
            names["env_kwargs"] = {k: v if _is_plain(v) else name_of(v) for k, v in kwargs.items()}
        if isinstance(evaluation := given.get("evaluation"), dict):
            objects["evaluation"], names["evaluation"] = cls.split(evaluation)
        # A copy, so that nothing done to the caller's dictionaries meanwhile reaches the run.
        return cls(**objects), map_leaves(lambda value: value, given | names)

    def factory(self, settings: Settings) -> EnvFactory:
        env = self.env or settings.env
        wrappers = self.wrappers or settings.wrappers
        kwargs = settings.env_kwargs | self.env_kwargs
        for key, values in (
            ("env", [env]),
            ("wrappers", wrappers),
            ("env_kwargs", kwargs.values()),
        ):
            for value in values:
                _require_object(key, value)
        loaded = [load_wrapper(one) for one in wrappers]
        return EnvFactory(settings.env, kwargs, loaded, self.env, list(settings.reductions))

    def evaluation_factory(self, settings: Settings) -> EnvFactory:
        own, given = settings.evaluation, self.evaluation or UserCode()
        inherited = {k: v for k, v in self.env_kwargs.items() if k not in (own.env_kwargs or ())}
        code = UserCode(
            env=self.env if own.env is None else given.env,
            wrappers=self.wrappers if own.wrappers is None else given.wrappers,
            env_kwargs=inherited | given.env_kwargs,
        )
        return code.factory(settings.for_evaluation)

    def custom(self, settings: Settings) -> Custom | None:
        if self.network is not None or settings.network is None:
            return self.network
        _require_object("network", settings.network)
        return import_named(settings.network, "network")


def is_environment(value: Any) -> bool:
    return hasattr(value, "step") and not isinstance(value, type)


def environment(env: Any) -> Any:
    """The function behind an environment that was handed over as an object."""
    return env


def stored_policy(checkpoint: Checkpoint, network: Custom | str | None, trust_code: bool) -> Policy:
    settings = checkpoint.settings
    if network is not None and settings.network is None:
        raise UsageError("this run has no network of its own; leave network out")
    require_trust(settings, {"network": network, "trust_code": trust_code}, ("network",))
    custom = import_named(network, "network") if isinstance(network, str) else network
    # The starting weights are thrown away, and should not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        custom = UserCode(network=custom).custom(settings)
        policy = Policy(*checkpoint.interface, settings, custom)
        policy.value_function = ValueFunction(policy.encoder, settings, custom, policy.state_size)
    checkpoint.load_into(stored_tensors(policy, "agent.policy"), "agent.policy")
    checkpoint.load_into(policy.value_function.tensors, VALUE, is_whole=False)
    return policy


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a stored run gives this value back as it is."""
    if type(value) in (list, tuple, dict) and depth < DEEPEST:
        items = value.values() if isinstance(value, dict) else value
        has_plain_keys = not isinstance(value, dict) or all(_is_plain(k, DEEPEST) for k in value)
        return has_plain_keys and all(_is_plain(item, depth + 1) for item in items)
    return type(value) in (type(None), bool, int, str, Template) or isinstance(value, float)


def _require_object(setting: str, value: Any) -> None:
    if isinstance(value, str) and value.startswith(PYTHON_OBJECT):
        raise UsageError(
            f"this run's {setting} came from Python ({value.removeprefix(PYTHON_OBJECT)}); "
            f"hand it over again as {setting}="
        )


def imports(settings: Settings) -> dict[str, list[str]]:
    """By setting, the names that using these settings would import."""
    names = {
        "network": [settings.network] if settings.network else [],
        "callbacks": list(settings.callbacks),
    }
    own = settings.evaluation
    for group, env, wrappers in (
        ("", settings.env, settings.wrappers),
        ("evaluation.", own.env or "", own.wrappers or ()),
    ):
        targets = [one if isinstance(one, str) else str(one.get("_target_")) for one in wrappers]
        names[f"{group}env"] = [env] if ":" in env else []
        names[f"{group}wrappers"] = [one for one in targets if not HARMLESS_WRAPPER.fullmatch(one)]
    found = {key: [n for n in names[key] if not n.startswith(PYTHON_OBJECT)] for key in names}
    return {key: found[key] for key in found if found[key]}


def require_trust(
    stored: Settings, given: Mapping[str, Any], used: tuple[str, ...] = CODE_SETTINGS
) -> None:
    """Refuse a stored run whose `used` settings name code that the user has not named again."""
    if given.get("trust_code") is True:
        return
    for key, names in imports(stored).items():
        if key in used and dict(dotted(given)).get(key) is None:
            again = shell_line([f"{key}={_as_override(dict(dotted(as_layer(stored)))[key])}"])
            raise Untrusted(
                f"this run would import {', '.join(names)} as its {key}, which runs that code; "
                f"if you trust it, pass {again} or trust_code=true"
            )


def _as_override(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value)
