"""An environment's misbehaviour."""

from trpo.errors import describe_error


class Fault(ValueError):
    """`member` is the environment's place in its pool, where that is known."""

    def __init__(self, member: int | None, cause: str) -> None:
        super().__init__(cause)
        self.member = member

    @classmethod
    def of(cls, member: int | None, error: Exception) -> "Fault":
        return cls(member, str(error) if isinstance(error, Fault) else describe_error(error))
