"""`key=value` arguments, which every command reads in Hydra's grammar."""

import dataclasses
from typing import Any

from trpo.errors import UsageError


def split_argument(argument: str) -> tuple[str, str]:
    key, equals, value = argument.partition("=")
    if not equals or not key or key.startswith("-"):
        raise UsageError(f"can't read {argument!r}; write settings as key=value, with no spaces")
    return key.lstrip("+"), value


def unquoted(text: str) -> str:
    """A path as typed. Quotes that were added for Hydra's sake are dropped."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def as_override(key: str, value: str, is_path: bool) -> str:
    """An argument as Hydra wants it: its key may be new, and a path may hold any character."""
    from hydra.core.override_parser.types import Quote, QuotedString

    if is_path and value != "null":
        value = QuotedString(unquoted(value), Quote.single).with_quotes()
    return f"++{key}={value}"


def read_options[Options](
    kind: type[Options], arguments: list[str], paths: tuple[str, ...]
) -> Options:
    """`key=value` arguments as the dataclass `kind`."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    from trpo.settings.trees import nested
    from trpo.settings.validation import validate

    values: dict[str, Any] = {}
    for key, text in map(split_argument, arguments):
        try:
            override = OverridesParser.create().parse_override(as_override(key, text, key in paths))
        except HydraException as error:
            raise UsageError(f"can't read {key}={text}: {str(error).splitlines()[0]}") from None
        if override.is_sweep_override():
            raise UsageError(f"{key} takes one value, not {text}")
        values[key] = override.value()
    fields: Any = kind
    return validate(kind, nested(values), [field.name for field in dataclasses.fields(fields)])
