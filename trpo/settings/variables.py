"""Arguments for the user's code, and those among them that come from environment variables."""

import copy
import os
import re
from typing import Any

from trpo.errors import SECRETS, UsageError

VARIABLE = re.compile(r"\$\{\s*oc\.env\s*:\s*(\w+)")
SHORTEST_SECRET = 4
LARGEST_COPIED_ARRAY = 2**24


class Template(str):
    """Text such as `${oc.env:TOKEN}`. It is stored as it stands, and filled in at each use."""

    def fill(self) -> Any:
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        names = VARIABLE.findall(self)
        SECRETS.update(v for name in names if len(v := os.getenv(name, "")) >= SHORTEST_SECRET)
        try:
            filled: Any = OmegaConf.to_container(OmegaConf.create([str(self)]), resolve=True)
        except OmegaConfBaseException:
            unset = [name for name in names if name not in os.environ]
            cause = (
                f"the environment variable {unset[0]} is not set" if unset else "it is malformed"
            )
            raise UsageError(f"can't fill in {self}: {cause}") from None
        return filled[0]


def map_leaves(function: Any, value: Any) -> Any:
    """A copy of nested lists, tuples and dictionaries, with `function` applied to the rest."""
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def with_templates(value: Any) -> Any:
    """`value`, as it was typed, with each text that reads a variable marked as a template."""
    return map_leaves(lambda x: Template(x) if type(x) is str and VARIABLE.search(x) else x, value)


def fresh_arguments(arguments: Any) -> Any:
    """Arguments that a constructor is free to change. Objects and large arrays are shared."""

    def fresh(value: Any) -> Any:
        if isinstance(value, Template):
            return value.fill()
        if isinstance(value, dict | list | set):
            return copy.copy(value)
        is_array = type(value).__name__ == "ndarray" and value.nbytes <= LARGEST_COPIED_ARRAY
        return value.copy() if is_array else value

    return map_leaves(fresh, arguments)
