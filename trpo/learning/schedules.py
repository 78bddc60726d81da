"""Settings that move in a straight line over the budget."""


def scheduled(start: float, end: float | None, progress: float) -> float:
    """A linear schedule over progress from 0 to 1, which holds its end from then on."""
    if end is None:
        return start
    return end if progress >= 1 else start + (end - start) * progress
