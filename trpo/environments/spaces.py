"""Nested Gymnasium spaces as flat lists of leaves, and as plain data for checkpoints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from trpo.errors import UsageError

Space = spaces.Space[Any]
Array = NDArray[Any]
Path = tuple[str | int, ...]
DEEPEST = 32
USABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Leaf(NamedTuple):
    name: str
    path: Path
    space: Any

    def pick(self, value: Any) -> Any:
        """This leaf's part of a nested value."""
        for key in self.path:
            value = value[key]
        return value


def children(space: Space) -> dict[Any, Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def as_gymnasium(space: Any) -> Any:
    """Some simulators have Box and Dict classes of their own."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(getattr(space, "spaces", None), dict):
        return spaces.Dict([(key, as_gymnasium(part)) for key, part in space.spaces.items()])
    if all(hasattr(space, name) for name in ("low", "high", "shape", "dtype")):
        shape, dtype = tuple(map(int, space.shape)), np.dtype(space.dtype).type
        return spaces.Box(
            np.full(shape, space.low, dtype), np.full(shape, space.high, dtype), shape, dtype
        )
    return space


def leaves(space: Space, role: str) -> list[Leaf]:
    """The non-empty leaves of the observation or action space, depth first."""
    found = list(_walk(space, role, ()))
    for leaf in found:
        if not isinstance(leaf.space, USABLE):
            kind = type(leaf.space).__name__
            advice = _advice(space, role, found)
            raise UsageError(f"{leaf.name} is a {kind} space, which can't be used; {advice}")
    if role == "observation":
        found = [leaf for leaf in found if 0 not in leaf.space.shape]
    if not found:
        raise UsageError(f"the {role} space is empty: {space}")
    return found


def _walk(space: Space, name: str, path: Path) -> Iterator[Leaf]:
    if len(path) > DEEPEST:
        raise UsageError(f"{name[:60]}... is nested more than {DEEPEST} deep")
    if (parts := children(space)) is None:
        yield Leaf(name, path, space)
    else:
        for key, part in parts.items():
            yield from _walk(part, f"{name}.{key}", (*path, key))


def _advice(space: Space, role: str, found: list[Leaf]) -> str:
    unusable = {leaf.path[:1] for leaf in found if not isinstance(leaf.space, USABLE)}
    kept = [str(key) for key in children(space) or () if (key,) not in unusable]
    if role == "observation" and kept:
        wrapper = f"{{_target_:FilterObservation,filter_keys:[{','.join(kept)}]}}"
        return f"drop it with 'wrappers=[{wrapper}]'"
    return f"convert it to arrays with Gymnasium's Transform{role.capitalize()} wrapper"


def assemble(space: Space, values: Iterator[Array], row: int | None = None) -> Any:
    """Nest one batch per leaf as `space` is nested; or, given `row`, that row of each."""
    if space.shape is not None:
        if row is None:
            return next(values)
        # A Discrete's value is a scalar; any other is an array, even with no axes.
        return next(values)[row] if isinstance(space, spaces.Discrete) else next(values)[row, ...]
    parts = {key: assemble(part, values, row) for key, part in (children(space) or {}).items()}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def choices(space: spaces.Discrete[Any] | spaces.MultiDiscrete) -> tuple[Array, Array]:
    """The first value and the number of values of each entry, flat."""
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start).astype(np.int64), np.ravel(counts).astype(np.int64)


def describe(space: Any) -> dict[str, Any]:
    """A usable space as JSON data."""
    fields: dict[str, Any]
    if (parts := children(space)) is not None:
        fields = {"parts": [[key, describe(part)] for key, part in parts.items()]}
        return {"kind": "Dict" if isinstance(space, spaces.Dict) else "Tuple", **fields}
    if isinstance(space, spaces.Box):
        kind, fields = "Box", {"low": _bound(space.low), "high": _bound(space.high)}
    elif isinstance(space, spaces.MultiBinary):
        kind, fields = "MultiBinary", {}
    else:
        kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
        starts, counts = choices(space)
        fields = {"starts": starts.tolist(), "counts": counts.tolist()}
    return {"kind": kind, "shape": list(map(int, space.shape)), "dtype": str(space.dtype), **fields}


def _bound(values: Array) -> list[str]:
    """Text, because JSON has no infinity; one entry when all are equal."""
    flat = values.ravel()
    return [str(value + 0) for value in (flat[:1] if (flat == flat[:1]).all() else flat).tolist()]


def rebuild(description: dict[str, Any]) -> Space:
    """The inverse of `describe`."""
    kind = description["kind"]
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in description["parts"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(part) for _, part in description["parts"]])
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    if kind == "Box":
        number = float if np.issubdtype(dtype, np.floating) else int
        low, high = (
            np.resize(np.array([number(text) for text in description[side]], dtype), shape)
            for side in ("low", "high")
        )
        return spaces.Box(low, high, shape, dtype)
    starts, counts = (np.reshape(description[field], shape) for field in ("starts", "counts"))
    if kind == "Discrete":
        return spaces.Discrete(int(counts), start=int(starts), dtype=dtype)
    return spaces.MultiDiscrete(counts, start=starts, dtype=dtype)
