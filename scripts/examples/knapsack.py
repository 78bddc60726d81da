"""One fixed problem for or-gymnasium's Knapsack-v0. Run this file to print its optimum."""

from typing import Any

import gymnasium
import numpy as np


class FixedItems(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The environment draws its items when it is made, so each copy would have other ones."""

    def __init__(self, env: Any, seed: int) -> None:
        super().__init__(env)
        generator, problem = np.random.default_rng(seed), env.unwrapped
        problem.item_weights = generator.integers(1, 100, problem.N)
        problem.item_values = generator.integers(0, 100, problem.N)


def optimum(problem: Any) -> int:
    """The most value for each capacity in turn, by dynamic programming."""
    weights, values = problem.item_weights, problem.item_values
    best = np.zeros(problem.max_weight + 1, int)
    for capacity in range(1, len(best)):
        fits = weights <= capacity
        best[capacity] = (best[capacity - weights[fits]] + values[fits]).max(initial=0)
    return int(best[-1])


if __name__ == "__main__":
    print(optimum(FixedItems(gymnasium.make("or_gymnasium:Knapsack-v0"), seed=0).unwrapped))
