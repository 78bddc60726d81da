"""Tianshou's TRPO on the same work.

In its favour, its collector and update are called in a plain loop with no trainer, logs or
checkpoints, values are computed in one piece, torch's checks of distribution arguments are off,
and an update on a throwaway model has compiled its Numba functions before the clock starts.

Differences that its settings cannot remove:
- Its critic takes one step on the whole batch for each epoch, not one for each minibatch: the same
  rows with fewer optimiser steps.
- Its CG always has 10 iterations and damping 0.1, and stops early at a squared residual of 1e-10.
"""

import time
import warnings
from functools import partial
from typing import Any

import gymnasium
import torch
from gymnasium.spaces import Box, Discrete
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, ProbabilisticActorPolicy
from tianshou.algorithm.modelfree.trpo import TRPO
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, CollectStats, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.net.discrete import DiscreteActor
from tianshou.utils.torch_utils import policy_within_training_step
from torch.distributions import Distribution, Independent, Normal

from peers.work import MAX_KL, UnsupportedError, Work


def make_algorithm(work: Work, observations: Any, actions: Any) -> TRPO:
    if not isinstance(observations, Box) or not isinstance(actions, Box | Discrete):
        raise UnsupportedError("needs Box observations, and Box or Discrete actions")
    body = partial(
        Net,
        state_shape=observations.shape,
        hidden_sizes=work.hidden_sizes,
        activation=torch.nn.Tanh,
    )
    policy: ProbabilisticActorPolicy
    if isinstance(actions, Discrete):
        logits = DiscreteActor(
            preprocess_net=body(), action_shape=int(actions.n), softmax_output=False
        )
        policy = DiscreteActorPolicy(actor=logits, action_space=actions)
    else:
        policy = ProbabilisticActorPolicy(
            actor=ContinuousActorProbabilistic(
                preprocess_net=body(), action_shape=actions.shape, unbounded=True
            ),
            dist_fn=lambda mean_and_std: Independent(Normal(*mean_and_std), 1),
            action_space=actions,
        )
    return TRPO(
        policy=policy,
        critic=ContinuousCritic(preprocess_net=body()),
        optim=AdamOptimizerFactory(lr=1e-3),
        max_kl=MAX_KL,
        optim_critic_iters=work.critic_epochs,
        max_batchsize=work.batch_size,
    )


def train(work: Work) -> float:
    torch.manual_seed(0)
    make_env = partial(gymnasium.make, work.env, disable_env_checker=True)
    envs = VectorEnvNormObs(DummyVectorEnv([make_env] * work.num_envs))
    envs.seed(0)
    algorithm = make_algorithm(work, envs.observation_space[0], envs.action_space[0])
    buffer = VectorReplayBuffer(work.batch_size, work.num_envs)
    collector = Collector[CollectStats](algorithm, envs, buffer)
    collector.reset()
    start = time.perf_counter()
    with policy_within_training_step(algorithm.policy):
        for _ in range(work.updates):
            collector.collect(n_step=work.batch_size)
            algorithm.update(buffer, batch_size=None, repeat=1)
            collector.reset_buffer(keep_statistics=True)
    return time.perf_counter() - start


def time_work(work: Work) -> float:
    Distribution.set_default_validate_args(False)
    warnings.simplefilter("ignore")  # it warns at every backtrack
    train(Work(work.env, updates=1, num_envs=2, batch_size=16))
    return train(work)
