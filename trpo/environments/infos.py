"""Reading numbers from `info`."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium

from trpo.environments.faults import Fault
from trpo.environments.observations import as_array
from trpo.settings.schema import SUCCESS
from trpo.settings.trees import flattened

COST = "cost"


def signal_name(key: str) -> str:
    return f"info.{key}"


def look_up(info: Any, key: str) -> Any:
    """`info[key]` or, for `a.b`, `info["a"]["b"]`. None if there is no such entry."""
    value = info.get(key)
    if value is None and "." in key:
        outer, _, inner = key.partition(".")
        return look_up(info[outer], inner) if isinstance(info.get(outer), Mapping) else None
    return value


def as_number(value: Any, name: str) -> float:
    if type(value) in (int, bool):
        return value
    if (array := as_array(value)).size != 1 or array.dtype.kind in "US" or value is None:
        raise Fault(None, f"the {name} is not a number: {value!r:.80}")
    return float(array.item())


def reported_number(value: Any, key: str) -> float:
    """NaN is kept for a key that is absent, so a value that is not finite becomes infinite."""
    if value is None:
        return math.nan
    try:
        number = value if isinstance(value, float) else as_number(value, f"info's {key}")
    except (ValueError, TypeError):
        # Nobody asked for this one.
        if key == SUCCESS:
            return math.nan
        raise
    return number if number == number else math.inf


def key_names(info: Any) -> set[str]:
    infos = info if isinstance(info, list | tuple) else [info]
    names = {name for one in infos for name in flattened(one or {})}
    return {name.removeprefix("final_info.") for name in names if "._" not in f".{name}"}


def missing_keys(env: str, missing: list[str], seen: set[str]) -> str:
    known = f"its keys are {', '.join(sorted(seen)[:50])}" if seen else "it was always empty"
    return (
        f"the info of {env} never had {' or '.join(missing)}; {known}. A key must be given in "
        "every episode, if only as 0"
    )


class CostInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Safety-Gymnasium's `step` gives a cost as its third of six values."""

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if len(result) != 6:
            return result
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**info, COST: cost}


def with_cost_in_info(env: Any) -> Any:
    """The adapter goes beneath Gymnasium's own wrappers, which expect five values."""
    if isinstance(env, gymnasium.Wrapper) and type(env).__module__.startswith("gymnasium."):
        env.env = with_cost_in_info(env.env)
        return env
    is_due = isinstance(env, gymnasium.Env) and not isinstance(env, CostInInfo)
    return CostInInfo(env) if is_due else env
