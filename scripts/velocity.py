"""MuJoCo tasks with a speed limit: `env=velocity:HopperVelocity-v0 constraints.cost=25`.

Each step over the limit costs 1. The thresholds are those of Safety-Gymnasium's velocity tasks.
"""

import math
import warnings
from typing import Any

import gymnasium

THRESHOLDS = {"HalfCheetah": 3.2096, "Hopper": 0.7402, "Ant": 2.6222, "Walker2d": 2.3415}


class SpeedLimit(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, robot: str, **arguments: Any) -> None:
        # Gymnasium would point to v5, but the published figures are for v4.
        with warnings.catch_warnings(action="ignore"):
            super().__init__(gymnasium.make(f"{robot}-v4", **arguments).unwrapped)
        self.threshold, self.is_planar = THRESHOLDS[robot], robot == "Ant"

    def step(self, action: Any) -> Any:
        *result, info = self.env.step(action)
        speed = info["x_velocity"]
        speed = math.hypot(speed, info["y_velocity"]) if self.is_planar else speed
        return *result, info | {"cost": float(speed > self.threshold)}


def make(**arguments: Any) -> SpeedLimit:
    return SpeedLimit(**arguments)


for robot in THRESHOLDS:
    gymnasium.register(f"{robot}Velocity-v0", make, max_episode_steps=1000, kwargs={"robot": robot})
