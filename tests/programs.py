"""Environments with the habits of real programs. Commands reach them as `env=programs:Name-v0`."""

import ctypes
import fcntl
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import tasks
from gymnasium import spaces


class Days(gymnasium.Env):
    """Pays the number of its day. `habit` says how it comes by the day."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Discrete(2)
    seen, resets = [], []

    def __init__(self, habit):
        self.habit, self.day, self.generator = habit, -1, np.random.default_rng(42)
        if habit == "own np_random":
            self.np_random = self.generator

    def reset(self, *, seed=None, options=None):
        self.resets.append(seed)
        if self.habit != "own np_random":
            super().reset(seed=seed)
        if self.habit == "own seeded generator" and seed is not None:
            self.generator = np.random.default_rng(seed)
        if self.habit.startswith("own"):
            self.day = int(self.generator.integers(30))
        elif self.habit == "np_random":
            self.day = int(self.np_random.integers(30))
        else:
            self.day = 0 if seed is not None and "rewinds" in self.habit else (self.day + 1) % 30
        self.hour = 0
        return self._observe(), {}

    def _observe(self):
        noise = self.np_random.normal() if "noisy" in self.habit else 0
        return np.float32([0 if "unseen" in self.habit else self.day, noise])

    def step(self, action):
        self.hour += 1
        if ended := self.hour == 12:
            self.seen.append(self.day)
        return self._observe(), float(ended * self.day), ended, False, {}


class Licensed(tasks.Walk):
    """Only one can be open at a time."""

    def __init__(self):
        super().__init__()
        self.licence = open("licence", "w")  # noqa: SIM115
        fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.licence.close()


POOL = ThreadPoolExecutor(1)


class Busy(tasks.Walk):
    """Does `deed` at its step `at`, which by default no probe reaches."""

    def __init__(self, deed, at=400):
        super().__init__()
        self.deed, self.at, self.steps = deed, at, 0

    def step(self, action):
        self.steps += 1
        if self.deed == "threads":
            POOL.submit(int).result()
        if self.steps == self.at:
            getattr(self, self.deed, int)()
        return super().step(action)

    def children(self):
        program = subprocess.Popen(["sleep", "99"])
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(99,))
        fork.start()
        time.sleep(0.1)
        program.terminate(), fork.terminate()
        fork.join(20)
        assert program.wait(20) == fork.exitcode == -15

    def wander(self):
        os.chdir("/")

    def leave(self):
        sys.exit()

    def deadlock(self, library=ctypes.CDLL):
        Path("stuck").touch()
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):
            library(None).pthread_mutex_lock(mutex)

    def freeze(self):
        self.deadlock(ctypes.PyDLL)

    def close(self):
        if self.deed == "bad close":
            raise OSError("the link is down")


class Keyed(tasks.Walk):
    """Opens only with the token in the variable TOKEN."""

    def __init__(self, config):
        super().__init__()
        if config["token"] != "key " + os.environ["TOKEN"] or config.get("fails"):
            raise ValueError(f"refused {config}")


for program in (Days, Licensed, Busy, Keyed):
    gymnasium.register(f"{program.__name__}-v0", program)
