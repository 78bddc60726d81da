"""Each task of the suite, with its budget in steps."""

from typing import NamedTuple

EPISODES = 20
# MinAtar's episodes have no limit of their own.
MAX_EPISODE_STEPS = 5000


class Task(NamedTuple):
    env: str
    steps: int
    is_held_out: bool = False
    """No default may be chosen on such a task."""

    @property
    def name(self) -> str:
        return self.env.rpartition(":")[2].rpartition("/")[2]


TASKS = [
    Task("HalfCheetah-v5", 300_000),
    Task("Humanoid-v5", 300_000),
    Task("Ant-v5", 500_000),
    Task("Walker2d-v5", 300_000),
    Task("Hopper-v5", 200_000),
    Task("Swimmer-v5", 200_000),
    Task("InvertedDoublePendulum-v5", 100_000),
    Task("Pusher-v5", 200_000, is_held_out=True),
    Task("Reacher-v5", 100_000, is_held_out=True),
    Task("CartPole-v1", 30_000),
    Task("Acrobot-v1", 50_000, is_held_out=True),
    Task("Pendulum-v1", 200_000),
    Task("MountainCar-v0", 200_000),
    Task("MountainCarContinuous-v0", 100_000),
    Task("LunarLander-v3", 300_000),
    Task("LunarLanderContinuous-v3", 200_000),
    Task("BipedalWalker-v3", 300_000),
    Task("FrozenLake8x8-v1", 200_000),
    Task("Taxi-v4", 300_000, is_held_out=True),
    Task("shimmy:dm_control/cartpole-swingup-v0", 200_000),
    Task("shimmy:dm_control/cheetah-run-v0", 200_000),
    Task("shimmy:dm_control/walker-walk-v0", 300_000, is_held_out=True),
    Task("shimmy:dm_control/reacher-easy-v0", 300_000),
    Task("suite.minatar_games:MinAtar/Breakout-v1", 300_000),
    Task("suite.minatar_games:MinAtar/SpaceInvaders-v1", 300_000, is_held_out=True),
]
