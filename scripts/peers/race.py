"""One trainer's learning curve over time, as one JSON line.

python -m peers.race TRAINER ENV STEPS SEED DEVICE

SBX has its defaults and `VecNormalize`. rsl_rl has its algorithm's defaults, 24 steps a rollout,
staggered episodes, normalised observations, and networks of the size of trpo's policy.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from tensor_tasks import LENGTH, Masses

SIMULATORS, ROLLOUT_STEPS = 4096, 24


class Curve:
    def __init__(self) -> None:
        self.started, self.points = time.perf_counter(), list[tuple[float, float]]()
        self.returns: list[float] = []

    def add_point(self, *_: Any) -> None:
        if self.returns:
            self.points.append((time.perf_counter() - self.started, statistics.fmean(self.returns)))
            self.returns.clear()


def race_trpo(env: str, steps: int, seed: int, device: str) -> Curve:
    import trpo.run.seeds

    def note(update: Any) -> None:
        if "episode/return" in update.statistics:
            curve.returns.append(update.statistics["episode/return"])
            curve.add_point()

    curve = Curve()
    task: Any = (lambda: Masses(SIMULATORS, device=device)) if env == "Masses-v0" else env
    with tempfile.TemporaryDirectory() as folder:
        settings: Any = {"preset": "none", "evaluation": {"episodes": 0}, "run_dir": folder}
        trpo.fit(task, callback=note, total_steps=steps, seed=seed, **settings)
    return curve


def race_sbx(env: str, steps: int, seed: int, device: str) -> Curve:
    from sbx import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    class Note(BaseCallback):
        def _on_step(self) -> bool:
            curve.returns += [i["episode"]["r"] for i in self.locals["infos"] if "episode" in i]
            return True

        def _on_rollout_end(self) -> None:
            curve.add_point()

    curve = Curve()
    PPO("MlpPolicy", VecNormalize(make_vec_env(env, seed=seed)), seed=seed).learn(steps, Note())
    return curve


def race_rsl_rl(env: str, steps: int, seed: int, device: str) -> Curve:
    from rsl_rl.env import VecEnv
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Adapter(VecEnv):
        def __init__(self) -> None:
            self.task, self.num_envs = Masses(SIMULATORS, device=device), SIMULATORS
            self.num_actions, self.max_episode_length = self.task.axes, LENGTH
            self.device = device
            self.cfg: dict[str, Any] = {}
            self.task.reset(seed=seed)
            self.task.time = torch.randint(LENGTH, (SIMULATORS,), device=device).float()
            # A first episode is cut short, and so has no return.
            self.totals = torch.full((SIMULATORS,), torch.nan, device=device)

        def get_observations(self) -> Any:
            return TensorDict({"policy": self.task.state}, [SIMULATORS])

        def step(self, actions: torch.Tensor) -> Any:
            _, rewards, terminated, truncated, _ = self.task.step(actions)
            ended, self.totals = terminated | truncated, self.totals + rewards
            curve.returns += self.totals[ended & self.totals.isfinite()].tolist()
            self.totals[ended] = 0
            return self.get_observations(), rewards, ended, {"time_outs": truncated}

    torch.manual_seed(seed)
    curve = Curve()
    model = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
    config = {
        "num_steps_per_env": ROLLOUT_STEPS,
        "save_interval": steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO"},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": model,
    }
    runner = OnPolicyRunner(Adapter(), config, device=device)
    runner.iteration_callbacks.append(curve.add_point)
    runner.learn(steps // (SIMULATORS * ROLLOUT_STEPS))
    return curve


TRAINERS: dict[str, Callable[[str, int, int, str], Curve]] = {
    "trpo": race_trpo,
    "sbx": race_sbx,
    "rsl_rl": race_rsl_rl,
}

if __name__ == "__main__":
    trainer, env, steps, seed, device = sys.argv[1:]
    print(json.dumps({"curve": TRAINERS[trainer](env, int(steps), int(seed), device).points}))
