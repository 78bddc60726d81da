"""The latest experience, as a ring of rows that only ever grows at its end."""

import numpy as np
import torch
from torch import Tensor

from trpo.errors import RunError

Columns = dict[str, Tensor]
MOST_DRAWS = 1000


class Replay:
    """Rows are numbered from the start of the run.

    The ring has `margin` rows more than are sampled, so the rows of the last finished update stay
    whole while the next adds to them, and can be saved at any moment.
    """

    def __init__(self, size: int, margin: int, device: torch.device) -> None:
        self.size, self.capacity, self.device = size, size + margin, device
        self.columns: Columns = {}
        self.end = 0

    @property
    def row_bytes(self) -> int:
        return sum(values[0].nbytes for values in self.columns.values())

    def append(self, rows: Columns) -> None:
        count = len(next(iter(rows.values())))
        places = torch.arange(self.end, self.end + count, device=self.device) % self.capacity
        for name, values in rows.items():
            if name not in self.columns:
                shape = (self.capacity, *values.shape[1:])
                self.columns[name] = torch.empty(shape, dtype=values.dtype, device=self.device)
            self.columns[name].index_copy_(0, places, values.to(self.device))
        self.end += count

    def sample(self, count: int, generator: np.random.Generator) -> Tensor:
        """The numbers of `count` random rows among the latest whose `is_step` is set."""
        steps = torch.zeros(0, dtype=torch.long, device=self.device)
        for _ in range(MOST_DRAWS):
            drawn = generator.integers(self.start(self.end), self.end, count + count // 4)
            numbers = torch.from_numpy(drawn).to(self.device)
            steps = torch.cat((steps, numbers[self.read("is_step", numbers)]))
            if len(steps) >= count:
                return steps[:count]
        raise RunError("the replay holds no whole step; raise action_value.replay_size")

    def start(self, end: int) -> int:
        """The first row still in use when `end` rows have been added."""
        return max(0, end - self.size)

    def read(self, name: str, numbers: Tensor) -> Tensor:
        return self.columns[name].index_select(0, numbers % self.capacity)

    def span(self, start: int, stop: int) -> Columns:
        numbers = torch.arange(start, stop, device=self.device)
        return {name: self.read(name, numbers) for name in self.columns}
