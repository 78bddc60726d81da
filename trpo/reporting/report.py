"""What an update or an evaluation has to tell."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Report:
    scalars: dict[str, float]
    """By TensorBoard tag."""
    message: str | None = None
    animation: tuple[bytes, tuple[int, int]] | None = None
