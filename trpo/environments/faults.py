"""An environment's misbehaviour."""

import re
from typing import Any

from trpo.errors import describe_error

OLD_API = (
    "reset must return (observation, info), and step (observation, reward, terminated, truncated, "
    "info), as Gymnasium's API has them"
)


class Fault(ValueError):
    """`member` is the environment's place in its pool, where that is known."""

    def __init__(self, member: int | None, cause: str) -> None:
        super().__init__(cause)
        self.member = member

    @classmethod
    def of(cls, member: int | None, error: BaseException) -> "Fault":
        if isinstance(error, Fault):
            return cls(member, str(error))
        cause = describe_error(error)
        is_old = re.search(r"values to unpack \(expected [25]\b|reset\(\) got an unexpected", cause)
        if "too many values to unpack (expected 5" in cause:
            cause += "; if step gives a cost, set constraints.cost=LIMIT or metrics.cost=sum"
        return cls(member, f"{cause}; {OLD_API}" if is_old else cause)


def reset(env: Any, **arguments: Any) -> tuple[Any, Any]:
    result = env.reset(**arguments)
    info = result[1] if isinstance(result, tuple | list) and len(result) == 2 else None
    if not (hasattr(info, "keys") or (isinstance(info, list) and hasattr(env, "num_envs"))):
        raise Fault(None, f"it returned {result!r:.60}, but {OLD_API}")
    return result[0], result[1]
