"""Settings as nested dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any

Layer = dict[str, Any]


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
