"""Registers MinAtar's games when it is imported."""

import minatar.gym

minatar.gym.register_envs()
