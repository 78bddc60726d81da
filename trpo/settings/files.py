"""Reading a settings file as people save it."""

import re
from pathlib import Path
from typing import Any

import yaml

from trpo.errors import UsageError
from trpo.settings.encoding import Loader, decode
from trpo.settings.trees import Layer, merge, nested
from trpo.settings.variables import with_templates

MOST_BYTES, MOST_VALUES, DEEPEST = 2**24, 10**6, 32
PATHS = ("run_dir", "resume", "init_from", "config")
# YAML would read these in base 8 or 60.
OTHER_BASE = re.compile(r"[-+]?(0[\d_]+|\d[\d_]*(:\d+)+(\.\d*)?)")


def with_file(given: Layer) -> Layer:
    """`given` laid over the file that its `config` names, if it names one."""
    rest = {key: value for key, value in given.items() if key != "config"}
    if (path := given.get("config")) is None:
        return rest
    layer = read_settings(Path(str(path)).expanduser())
    # The file of a resumed run says so, but given another folder it is meant to be repeated.
    if "run_dir" in rest and Path(str(layer.get("resume"))) == Path(str(layer.get("run_dir"))):
        layer.pop("resume", None)
    return merge(layer, rest)


def read_settings(path: Path) -> Layer:
    try:
        # Bytes, so that the parser reads any byte-order mark.
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        _require_small(content)
        loader = Loader(content)
        if (root := loader.get_single_node()) is not None:
            _keep_as_typed(root, is_top=True)
        layer = root and decode(with_templates(loader.construct_document(root)))
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split()).replace('in "<byte string>", ', "at ")
        if mark := getattr(error, "problem_mark", None):
            # Tabs and non-breaking spaces show in it.
            lines = content.decode(errors="replace").splitlines()[
                max(0, mark.line - 1) : mark.line + 1
            ]
            cause += f", near {' / '.join(lines)!a:.120}"
        raise UsageError(f"can't read config={path}: {cause}") from None
    if not layer or not isinstance(layer, dict):
        raise UsageError(f"config={path} must hold lines of the form `key: value`")
    return nested(layer)


def _require_small(content: bytes) -> None:
    """Count without building anything, since a few aliases can stand for billions of values."""
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    count, deepest = 0, 0
    anchors: dict[str, tuple[int, int]] = {}
    """The number of values in each, and its depth."""
    opened: list[tuple[Any, int, int]] = []
    for event in yaml.parse(content, Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in opened):
                raise ValueError(f"the alias *{event.anchor} contains itself")
            values, depth = anchors.get(str(event.anchor), (1, 0))
            count, deepest = count + values, max(deepest, len(opened) + depth)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count, deepest))
            count, deepest = count + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, outer = opened.pop()
            anchors[anchor], deepest = (count - before, deepest - len(opened)), max(deepest, outer)
        else:
            count += 1
        if count > MOST_VALUES:
            raise ValueError(f"with its aliases expanded, it has over {MOST_VALUES:,} values")
        if deepest > DEEPEST:
            raise ValueError(f"it is nested more than {DEEPEST} deep")


def _keep_as_typed(node: yaml.Node, is_text: bool = False, is_top: bool = False) -> None:
    """Refuse a repeated key, and leave as text what would change on its way through a number."""
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if (name := (key.tag, str(key.value))) in seen:
                raise ValueError(f"{key.value} is given twice (line {key.start_mark.line + 1})")
            seen.add(name)
            _keep_as_typed(value, is_top and key.value in PATHS)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_as_typed(item)
    elif not node.tag.endswith("null") and (is_text or OTHER_BASE.fullmatch(node.value)):
        node.tag = "tag:yaml.org,2002:str"
