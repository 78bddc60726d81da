"""Small environments with known answers. Commands reach them as `env=tasks:Name-v0`."""

import os
import signal
import time

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv


class Cue(gymnasium.Env):
    """One of two observations is shown, and each has one right action. The best return is 1."""

    def __init__(self, observation_space, observations, action_space, actions):
        self.observation_space, self.observations = observation_space, observations
        self.action_space, self.actions = action_space, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observations[self.cue], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        given, right, wrong = (
            spaces.flatten(self.action_space, one).astype(float)
            for one in (action, self.actions[self.cue], self.actions[1 - self.cue])
        )
        reward = 1 - np.abs(given - right).sum() / np.abs(wrong - right).sum()
        return self.observations[self.cue], reward, True, False, {}


class Recall(gymnasium.Env):
    """A cue is shown once and asked for four steps later. Without memory the best return is 0.5."""

    def __init__(self, image=False, masked=False):
        self.image, self.masked = image, masked
        shape, dtype = ((6, 6, 1), np.uint8) if image else ((1,), np.float32)
        self.observation_space = spaces.Box(0, 255, shape, dtype)
        self.action_space = spaces.Discrete(2 + masked)

    def _show(self, value):
        space = self.observation_space
        info = {"action_mask": np.array([1, 1, 0], np.int8)} if self.masked else {}
        return np.full(space.shape, value, space.dtype), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self._show(200 * self.cue)

    def step(self, action):
        assert action < 2
        self.time += 1
        observation, info = self._show(100)
        ended = self.time == 5
        return observation, float(ended and action == self.cue), ended, False, info


class Masked(gymnasium.Env):
    """Higher actions pay more, and half are forbidden at random. Regret is the reward."""

    observation_space = spaces.MultiBinary(6)
    action_space = spaces.Discrete(6)

    def __init__(self, by_method=False):
        self.by_method = by_method
        if by_method:
            self.action_masks = lambda: self.legal.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.permutation(np.int8([0, 0, 0, 1, 1, 1]))
        return self.legal, {} if self.by_method else {"action_mask": self.legal}

    def step(self, action):
        assert self.legal[action], "an illegal action was taken"
        return self.legal, action - np.flatnonzero(self.legal)[-1], True, False, {}


class Counter(gymnasium.Env):
    """Observes the time and earns it as reward. Episodes of `length` steps end as told."""

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=False, truncates=True):
        self.length, self.terminates, self.truncates = length, terminates, truncates

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        last = self.time == self.length
        ends = (last and self.terminates, last and self.truncates)
        info = {} if self.time == 2 else {"wear": 10 * self.time}
        return np.float32([self.time]), float(self.time), *ends, info


def counters(num_envs, mode="NextStep", **kwargs):
    return SyncVectorEnv([lambda: Counter(**kwargs)] * num_envs, autoreset_mode=mode)


class Walk(gymnasium.Env):
    """Steer a point to zero. The options change how it is reported, and not the task."""

    def __init__(self, unit=1.0, offset=0.0, reward_unit=1.0, style="plain", length=25):
        self.unit, self.offset, self.reward_unit = unit, offset, reward_unit
        self.style, self.length = style, length
        dtype = np.float32 if style == "float32" else np.float64
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), dtype)
        self.action_space = spaces.Box(-1, 1, (2,))
        self.buffer = np.zeros(2)

    def _observe(self):
        self.position = self.position.astype(np.float32).astype(float)
        observation = self.position * self.unit + self.offset
        if self.style == "reused":
            self.buffer[:] = observation
            return self.buffer
        convert = {"list": list, "torch": torch.tensor}.get(self.style, np.asarray)
        return convert(observation)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        generator = np.random if self.style == "global" else self.np_random
        if self.style == "unseeded":
            generator = np.random.default_rng()
        self.position, self.time = generator.uniform(-1, 1, 2), 0
        return self._observe(), {}

    def step(self, action):
        self.position = self.position + 0.2 * action
        if self.style == "reused":
            action[:] = 99
        self.time += 1
        observation = self._observe()
        reward = -np.abs(self.position).sum() * self.reward_unit
        convert = {"list": lambda value: np.array([value]), "torch": torch.tensor}
        return (
            observation,
            convert.get(self.style, float)(reward),
            False,
            self.time == self.length,
            {},
        )


class Faulty(Walk):
    """Misbehaves at its own step `at`; with `in_worker`, only outside the first process."""

    first_process = os.getpid()

    def __init__(self, fault, at=40, in_worker=False, pause=0.0):
        super().__init__()
        self.fault, self.at, self.pause, self.steps = fault, at, pause, 0
        self.is_armed = not in_worker or os.getpid() != self.first_process

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        time.sleep(self.pause)
        if self.steps == self.at and self.is_armed:
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            observation = {"nan": np.array([0, np.nan]), "shape": np.zeros(1)}.get(
                self.fault, observation
            )
            reward = {"inf reward": np.inf, "no reward": None}.get(self.fault, reward)
        return observation, reward, *rest


class Falling(Walk):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, abs(self.position).max() > 1, truncated, info


class Worsening(Walk):
    """Its first episodes after a seed, which are evaluation's, pay the opposite of the others."""

    def reset(self, *, seed=None, options=None):
        self.reward_unit = 1 if seed is None else -1
        return super().reset(seed=seed)


class Shop(Walk):
    """It reports on itself, and has a level that scales its rewards."""

    def __init__(self, level=1.0, **arguments):
        super().__init__(**arguments)
        self.level, self.maps = level, []

    def load_map(self, name, bonus=0.0):
        self.maps.append(name)
        self.level += bonus
        return f"{name} {len(self.maps)}"

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"time": self.time, "cost": float(np.square(action).sum())}
        info["stats"] = {"level": self.level}
        if truncated:
            info["is_success"] = bool(abs(self.position).sum() < 0.3)
        return observation, reward * self.level, terminated, truncated, info


def harder(update):
    """A curriculum that changes the level in the middle of episodes."""
    if update.steps == 128:
        update.set_attr("level", 2.0)
    if update.steps == 256:
        update.log("mine/maps", len(update.call("load_map", "hills", bonus=0.5)))
        update.save("level-1")


class Doubled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Noisy(torch.nn.Module):
    """A user's network with the layers that break other trust regions."""

    def __init__(self, observation_space):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(spaces.flatdim(observation_space), 16),
            torch.nn.BatchNorm1d(16),
            torch.nn.Tanh(),
            torch.nn.Dropout(0.5),
        )
        self.unused = torch.nn.Parameter(torch.zeros(3))

    def forward(self, inputs):
        return self.layers(inputs)


for task in (Recall, Masked, Walk, Faulty, Falling, Worsening, Shop):
    gymnasium.register(f"{task.__name__}-v0", task)
gymnasium.register("Counter-v0", Counter, vector_entry_point=counters)
gymnasium.register("OnlyVector-v0", vector_entry_point=counters)
