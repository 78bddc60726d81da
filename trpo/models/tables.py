"""Discrete observations with many values, which cost a lookup in place of a one-hot row."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Up to this many values, a product with a one-hot row is as quick.
LARGEST_ONE_HOT = 1024
ROW_DEVIATION = 0.1


def table_sizes(count: int, largest: int | None) -> list[int]:
    """One table or, for more values than `largest`, several of prime sizes.

    A value takes the row of its remainder in each. By the Chinese remainder theorem, no two values
    have the same rows in all of them.
    """
    if largest is None or count <= largest:
        return [count]
    candidates = range(largest // 2, 1, -1)
    primes = (n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))
    sizes = [next(primes)]
    while math.prod(sizes) < count and (prime := next(primes, None)):
        sizes.append(prime)
    return sizes


class LookupLinear(nn.Linear):
    """A linear layer in which an input of width n > 1 is an index, and stands for a one-hot row."""

    number_places: Tensor
    number_columns: Tensor
    index_places: Tensor
    first_columns: Tensor

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__(sum(widths), outputs)
        starts, is_index = np.cumsum(widths) - widths, np.array(widths) > 1
        for name, values in {
            "number_places": np.flatnonzero(~is_index),
            "number_columns": starts[~is_index],
            "index_places": np.flatnonzero(is_index),
            "first_columns": starts[is_index],
        }.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)
        nn.init.normal_(self.weight, std=ROW_DEVIATION)
        nn.init.zeros_(self.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        columns = inputs.index_select(-1, self.index_places).long() + self.first_columns
        # One selection, since each has a gradient as large as the whole table.
        wanted = torch.cat((self.number_columns, columns.flatten()))
        weights, count = self.weight.index_select(1, wanted), len(self.number_columns)
        looked_up = weights[:, count:].t().reshape(*columns.shape, self.out_features).sum(-2)
        if not count:
            return looked_up + self.bias
        numbers = inputs.index_select(-1, self.number_places)
        return looked_up + functional.linear(numbers, weights[:, :count], self.bias)
