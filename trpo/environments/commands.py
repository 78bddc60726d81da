"""What callbacks do to the training environments, kept so that a resumed run can do it again."""

import copy
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from trpo.settings.encoding import decode, encode
from trpo.settings.variables import map_leaves


class Command(NamedTuple):
    kind: Literal["get", "set", "call", "unstored"]
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] | None = None
    step: int = 0
    """How many steps each environment had taken."""

    def run(self, env: Any) -> Any:
        """On the outermost wrapper that has the name, or else on the environment within."""
        owner = env
        while not _has(owner, self.name) and _inner(owner) is not None:
            owner = _inner(owner)
        arguments, keywords = map_leaves(_own_copy, (self.arguments, self.keywords or {}))
        if self.kind == "set":
            return setattr(owner, self.name, *arguments)
        found = getattr(owner, self.name)
        return found(*arguments, **keywords) if self.kind == "call" and callable(found) else found

    def run_on_vector(self, env: Any) -> list[Any]:
        """One result for each member if it has members of its own, and otherwise one in all."""
        members = getattr(env, "unwrapped", env)
        if _has(env, self.name) or _has(members, self.name) or not hasattr(members, "call"):
            return [self.run(env)]
        if self.kind == "set":
            return [members.set_attr(self.name, [*self.arguments] * members.num_envs)]
        return list(members.call(self.name, *self.arguments, **self.keywords or {}))

    def storable(self) -> "Command":
        """A copy as a checkpoint gives it back."""
        try:
            return from_json(to_json([self]))[0]
        except (TypeError, ValueError, RecursionError):
            return Command("unstored", self.name, step=self.step)


def _has(env: Any, name: str) -> bool:
    """A wrapper may pass on reads that it can't answer, but never passes on a write."""
    return name in getattr(env, "__dict__", ()) or hasattr(type(env), name)


def _inner(env: Any) -> Any:
    return env.env if hasattr(type(env), "unwrapped") and env.unwrapped is not env else None


def _own_copy(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, np.ndarray | set) else value


def to_json(commands: Sequence[Command]) -> str:
    def array(value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufU":
            raise TypeError(type(value).__name__)
        return {"<array>": [value.tolist(), value.dtype.str]}

    return json.dumps(encode([list(one) for one in commands]), default=array)


def from_json(text: str | bytes) -> tuple[Command, ...]:
    def array(value: dict[str, Any]) -> Any:
        return np.array(*value["<array>"])[()] if set(value) == {"<array>"} else value

    return tuple(Command(*one) for one in decode(json.loads(text, object_hook=array)))
