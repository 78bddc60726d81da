"""The recipe: settings that follow from the spaces, the budget and a little random play.

It never sees an environment's name. docs/method.md gives the reason for each rule.
"""

import math
from typing import NamedTuple

from trpo.rollout.survey import Survey
from trpo.settings.trees import Layer, dotted, nested

# A setting that adapts, schedules or stands in for another is left out when that one is given.
SERVES = {
    "max_gamma": "gamma",
    "max_gae_lambda": "gae_lambda",
    "log_barrier": "entropy_bonus",
    "final_log_barrier": "log_barrier",
    "trust_region.final_max_kl": "trust_region.max_kl",
    "trust_region.relative_damping": "trust_region.damping",
    "policy.min_log_std": "policy.log_std",
    "policy.final_min_log_std": "policy.log_std",
    "policy.final_sticky_noise": "policy.sticky_noise",
    "critic.final_learning_rate": "critic.learning_rate",
    "critic.refresh_targets": "critic.epochs",
}
SEGMENT_LENGTH = 128
# The episode's length that is assumed when neither a time limit nor random play shows one.
LONG_EPISODE = 100_000
# An episode of random play should draw fresh noise at least this often.
DRAWS_IN_AN_EPISODE = 15
# With more real actions than this, lasting noise has cost more than it found.
MOST_STICKY_ACTIONS = 6
CURVATURE_ROWS, CRITIC_ROWS = 4096, 40_000


class Task(NamedTuple):
    inputs: int
    """The numbers that a network reads."""
    real_actions: int
    survey: Survey
    total_steps: int
    is_vector: bool = False
    has_constraints: bool = False

    @property
    def is_safe(self) -> bool:
        """Whether it is continuous control that nothing was seen to end in failure.

        The danger there is to settle early on a poor habit, such as a slow gait.
        """
        return self.survey.is_endless and self.real_actions > 0


def recipe(task: Task, chosen: Layer) -> Layer:
    """`chosen` holds the settings that will be laid over these."""
    named = dict(dotted(chosen))
    values = _collection(task, named.get("num_envs"), named.get("batch_size"))
    batch_size = named.get("batch_size") or values["batch_size"]
    values |= (
        _horizon(task) | _step(task, batch_size) | _critic(task, batch_size) | _stickiness(task)
    )
    values |= _records(task, batch_size, named.get("num_envs") or values["num_envs"])
    return nested({key: value for key, value in values.items() if SERVES.get(key) not in named})


def _collection(task: Task, num_envs: int | None, batch_size: int | None) -> Layer:
    budget, survey = task.total_steps, task.survey
    # Four times the budget buys twice the updates, each twice as large.
    # A constraint needs its cost measured well in every batch, and so doubles it sooner.
    doublings = int(math.log2(budget / 1e6) / 2 + task.has_constraints)
    usual = 1024 * 2 ** min(4, max(0, doublings))
    length = survey.episode_length or LONG_EPISODE
    if num_envs is None:
        num_envs = usual // SEGMENT_LENGTH
        if not survey.has_ended:
            # Each copy must get through its episode more than once.
            num_envs = max(1, min(num_envs, budget // (2 * length)))
    # Many copies take 8 to 32 steps each, as the budget allows a hundred updates.
    wide = min(32 * num_envs, max(8 * num_envs, budget // 100))
    is_long = length * num_envs > (batch_size or max(usual, wide))
    return {
        "num_envs": num_envs,
        "batch_size": max(usual, wide),
        "stagger_steps": min(length, budget // (2 * num_envs)) * is_long,
    }


def _records(task: Task, batch_size: int, num_envs: int) -> Layer:
    """Evaluations and checkpoints keep to a small share of the run, however wide it is."""
    every = max(100_000, 25 * batch_size)
    # Every member of the user's vector plays in each evaluation.
    played = num_envs * (task.survey.episode_length or 1000) * task.is_vector
    return {"evaluation.every": max(every, 5 * played), "checkpoint.every": every}


def _horizon(task: Task) -> Layer:
    """Each noisy action adds variance to a trace, so more of them call for a shorter one."""
    count = task.real_actions
    # A failure may have its cause far back.
    gamma = round(1 - min(max(count / 1200, 0.005), 0.01), 4)
    return {
        "gamma": 0.99 if task.is_safe else gamma,
        "gae_lambda": round(1 - min(max(count / 50, 0.05), 0.25), 2),
        "max_gamma": 0.999,
        "max_gae_lambda": 0.99,
    }


def _step(task: Task, batch_size: int) -> Layer:
    values: Layer = {
        "rest_when_solved": True,
        "rest_without_reward": True,
        "trust_region.max_kl": 0.03 if task.is_safe else 0.04,
        "trust_region.final_max_kl": 0.003,
        "trust_region.curvature_fraction": min(1.0, CURVATURE_ROWS / batch_size),
    }
    if not task.real_actions:
        exploring = {"log_barrier": 0.02, "final_log_barrier": 0.0}
        return values | exploring | {"trust_region.damping": 0.03}
    return values | {
        # Many inputs leave many directions that one batch says little about.
        "trust_region.damping": round(min(max(task.inputs / 1024, 0.1), 0.4), 2),
        "trust_region.relative_damping": True,
        "policy.log_std": round(0.5 / task.real_actions - 0.5, 2),
        "policy.final_min_log_std" if task.is_safe else "policy.min_log_std": -1.6,
        "policy.action_range": task.survey.action_range,
    }


def _stickiness(task: Task) -> Layer:
    """Noise that lasts shows what a slow system does, and only knocks a quick one over."""
    # A constraint's cost must be measured on the policy's own play.
    if task.is_safe or task.has_constraints or not task.survey.mean_length:
        return {}
    if task.real_actions > MOST_STICKY_ACTIONS:
        return {}
    chance = min(max(1 - DRAWS_IN_AN_EPISODE / task.survey.mean_length, 0.0), 0.5)
    return {"policy.sticky_noise": round(chance, 1), "policy.final_sticky_noise": 0.0}


def _critic(task: Task, batch_size: int) -> Layer:
    # A small critic fits so quickly that it would make a safe task's first habit look final.
    is_gentle = task.is_safe and task.inputs <= 8
    if task.inputs > 128:
        width, rate, rows = 256, 0.0005, 256
    elif task.inputs > 8:
        width, rate, rows = 128, 0.002, 128
    else:
        width, rate, rows = (64, 0.001, 128) if is_gentle else (64, 0.004, 256)
    return {
        "critic.hidden_sizes": [width, width],
        "critic.activation": "relu",
        "critic.layer_norm": True,
        "critic.epochs": min(5, max(1, round(CRITIC_ROWS / batch_size))),
        "critic.minibatch_size": max(rows, batch_size // 32),
        "critic.learning_rate": rate,
        "critic.final_learning_rate": rate / 10,
        # With many inputs, a critic that chases its own values memorises the batch.
        "critic.refresh_targets": task.inputs <= 64 and not is_gentle,
        "critic.forgetting": 0.1,
    }
