"""Settings as JSON or YAML from which an environment gets back exactly the arguments it had.

What those formats can't say is written as a dictionary of one key, which names its kind.
"""

import re
from typing import Any

import yaml

from trpo.settings.variables import VARIABLE, Template

KINDS: dict[str, Any] = {"<tuple>": tuple, "<pairs>": dict, "<template>": Template, "<text>": str}


def encode(value: Any, for_yaml: bool = False) -> Any:
    """YAML has keys of any type, and reads `${oc.env:NAME}` as a template by itself."""
    if isinstance(value, list | tuple):
        items = [encode(item, for_yaml) for item in value]
        return items if isinstance(value, list) else {"<tuple>": items}
    if isinstance(value, dict):
        pairs = [[key, encode(item, for_yaml)] for key, item in value.items()]
        has_plain_keys = all(key not in KINDS and (for_yaml or type(key) is str) for key in value)
        return dict(pairs) if has_plain_keys else {"<pairs>": pairs}
    if isinstance(value, Template):
        return str(value) if for_yaml else {"<template>": str(value)}
    if for_yaml and isinstance(value, str) and VARIABLE.search(value):
        return {"<text>": value}
    return float(value) if isinstance(value, float) else value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    decoded = {key: decode(item) for key, item in value.items()}
    kind = next(iter(decoded)) if len(decoded) == 1 else None
    return KINDS[kind](decoded[kind]) if kind in KINDS else decoded


def as_yaml(layer: dict[str, Any]) -> str:
    return yaml.dump(encode(layer, True), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """It quotes text that `Loader` would read as a number."""


class Loader(yaml.CSafeLoader):
    """Reads `1e6` as a number, and a date as text."""


for _kind in (_Dumper, Loader):
    _kind.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"),
        list("-+.0123456789"),
    )
Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
