"""Settings as nested dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any

Layer = dict[str, Any]
# Each of these is one setting, whose keys are the user's.
MAPPINGS = ("env_kwargs", "metrics", "constraints")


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
    """Each setting under its full name."""
    for key, value in layer.items():
        if isinstance(value, Mapping) and key not in MAPPINGS:
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def flattened(value: Any) -> Any:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`. Anything but a mapping is left as it is."""
    if not isinstance(value, Mapping):
        return value
    flat: Layer = {}
    for key, item in value.items():
        inner = flattened(item).items() if isinstance(item, Mapping) else [(None, item)]
        flat |= {f"{key}" if name is None else f"{key}.{name}": one for name, one in inner}
    return flat
