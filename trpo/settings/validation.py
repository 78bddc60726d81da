"""Checking values against a dataclass, with errors that name the setting."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pydantic

from trpo.errors import UsageError
from trpo.settings.names import suggest

MOST_NAMED = 20


def unknown_settings(keys: Iterable[str], known: Iterable[str]) -> UsageError:
    known = list(known)
    by_last_part = {name.rpartition(".")[2]: name for name in reversed(known)}
    lines = []
    for key in keys:
        close = suggest(key, known) or by_last_part.get(
            suggest(key.split(".")[-1], by_last_part) or ""
        )
        lines.append(
            f"there is no setting {key}; " + (f"did you mean {close}?" if close else "see --help")
        )
    return UsageError("\n".join(lines))


_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)


def validate[Checked](
    kind: type[Checked], values: Mapping[str, Any], known: Iterable[str]
) -> Checked:
    """`values` as the dataclass `kind`, or an error that names the first wrong setting."""
    try:
        return _adapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        problems = error.errors()
    known = list(known)
    places = [".".join(map(str, problem["loc"])) for problem in problems]
    if unknown := [k for k, p in zip(places, problems, strict=True) if "unexpected" in p["type"]]:
        raise unknown_settings(unknown[:MOST_NAMED], known)
    first, place = problems[0], places[0]
    key = next((name for name in known if f"{place}.".startswith(f"{name}.")), place)
    if first["type"] == "missing":
        raise UsageError(f"{key}= is required; see --help")
    wanted = {
        "dataclass_type": f"set by its parts, as in {key}.NAME=VALUE",
        "tuple_type": "a list in brackets, such as [a,b]",
    }.get(first["type"]) or " or ".join(
        re.sub("^(Input should be|Value error,) |, unable.*", "", problem["msg"])
        for problem in problems
        if problem["loc"][:-1] == first["loc"][:-1]
        and repr(problem["input"]) == repr(first["input"])
    )
    raise UsageError(f"{key} can't be {first['input']!r:.80}; it must be {wanted}")
