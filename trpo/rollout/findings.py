"""What is learned of an environment before a run begins."""

from dataclasses import dataclass, field
from typing import Any

from trpo.environments.factory import EnvFactory
from trpo.environments.interface import Interface
from trpo.rollout.survey import Survey


@dataclass(frozen=True)
class Findings:
    factory: EnvFactory
    """With `is_sequential` and `instance` filled in."""
    interface: Interface
    only_one: str | None = None
    """Why there can be only one copy, if so."""
    copy_failed: bool = False
    copies_differ: bool = False
    """Whether each copy is a task of its own, drawn when it is made."""
    statistics_wrapper: str | None = None
    """The name of a wrapper whose running statistics change what it passes on."""
    fingerprint: str = ""
    """Tells apart tasks that have no name."""
    survey: Survey = field(default_factory=Survey)
    spare: Any = None
    """A second vector environment, to evaluate in."""
    unseen_keys: tuple[str, ...] = ()
    """Keys of `info` that are needed, and may yet come at an episode's end."""
