"""What a policy needs to know of an environment."""

import copy
from typing import Any, NamedTuple

from gymnasium import spaces
from gymnasium.vector import VectorEnv

from trpo.environments.faults import Fault
from trpo.environments.spaces import Space, as_gymnasium, describe, leaves
from trpo.errors import UsageError


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def is_vector(env: Any) -> bool:
    """Simulators for GPUs follow Gymnasium's vector interface without inheriting it."""
    is_alike = all(hasattr(unwrapped(env), name) for name in ("num_envs", "single_action_space"))
    return isinstance(env, VectorEnv) or is_alike


class Interface(NamedTuple):
    observation_space: Space
    action_space: Space
    masked: bool
    """Whether it has given a mask beside its observations."""

    @classmethod
    def of(cls, env: Any) -> "Interface":
        """Take it after a reset, which is where some environments settle their spaces."""
        # A vector's spaces are one member's, where it tells them apart.
        owners = [one for one in (env, unwrapped(env)) if hasattr(one, "single_action_space")]
        owner, prefix = (owners[0], "single_") if owners else (env, "")
        found = [
            getattr(owner, f"{prefix}{role}_space", None) for role in ("observation", "action")
        ]
        found = [as_gymnasium(space) for space in found] if owners else found
        if not all(isinstance(space, spaces.Space) for space in found):
            kinds = " and ".join(f"{type(one).__module__}.{type(one).__name__}" for one in found)
            raise UsageError(f"an environment needs two of Gymnasium's spaces, not {kinds}")
        observations, actions = copy.deepcopy(found)
        return cls(observations, actions, False)  # type: ignore[arg-type]

    def require_same(self, present: "Interface") -> None:
        if change := self.change(present):
            raise UsageError(change)

    def check(self, env: Any) -> None:
        if change := self.change(self.of(env)):
            raise Fault(None, change)

    def change(self, present: "Interface") -> str | None:
        for role in ("observation", "action"):
            old, new = (getattr(interface, f"{role}_space") for interface in (self, present))
            if _essentials(old, role) != _essentials(new, role):
                return f"the run's {role} space is {old}, but this environment's is {new}"
        return None


def _essentials(space: Space, role: str) -> list[Any]:
    # An observation's bounds mean nothing to the policy, and may depend on env_kwargs.
    ignored = {} if role == "action" else {"low": None, "high": None}
    return [(leaf.path, describe(leaf.space) | ignored) for leaf in leaves(space, role)]
