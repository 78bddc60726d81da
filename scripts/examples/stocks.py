"""A reward that counts the fees, for gym-anytrading. Run this file to score buy-and-hold."""

import math
from typing import Any

import gymnasium


class NetOfFees(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The growth of the account. The environment's own reward leaves the fees out."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.wealth = 1.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        before, self.wealth = self.wealth, info["total_profit"]
        return observation, math.log(self.wealth / before), terminated, truncated, info


if __name__ == "__main__":
    env, truncated = gymnasium.make("gym_anytrading:stocks-v0", frame_bound=(1800, 2335)), False
    env.reset()
    while not truncated:
        *_, truncated, info = env.step(1)
    print(info["total_profit"])
