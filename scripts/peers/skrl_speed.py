"""skrl's TRPO and TRPO_RNN on the same work.

In its favour, it writes no logs or checkpoints, clips no gradients, scales no value targets, and
normalises observations with Gymnasium's wrapper, once a step, where its own scaler runs twice. The
reset that follows an episode's end is counted as a step.

Differences that its settings cannot remove:
- Its KL is written for Gaussians, so it cannot run discrete actions.
- It rebuilds the KL's graph for every Hessian product, and its CG stops early at a squared
  residual of 1e-10.
- It runs the critic at every collection step, and does not shuffle the critic's minibatches.
- Its line search halves the step, and wants half of the predicted improvement.
- It leaves the networks to the user. The GRU here is torch's fused layer, called once for each
  stretch of the segment in which no episode ends.
"""

import time
from itertools import pairwise
from typing import Any

import gymnasium
import torch
from gymnasium.spaces import Box
from skrl.agents.torch.trpo import TRPO, TRPO_RNN
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import DeterministicMixin, GaussianMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from torch import Tensor, nn

from peers.work import CG_ITERATIONS, DAMPING, MAX_KL, UnsupportedError, Work

Output = tuple[Tensor, dict[str, Any]]


def tanh_layers(*sizes: int) -> nn.Sequential:
    return nn.Sequential(
        *(part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.Tanh()))
    )


class Policy(GaussianMixin, Model):
    def __init__(self, work: Work, **spaces: Any) -> None:
        Model.__init__(self, device=work.device, **spaces)
        GaussianMixin.__init__(self, clip_actions=True, clip_log_std=False)
        dense_sizes = work.hidden_sizes[:-1] if work.recurrent else work.hidden_sizes
        self.body = tanh_layers(self.num_observations, *dense_sizes)
        self.head = nn.Linear(work.hidden_sizes[-1], self.num_actions)
        self.log_std = nn.Parameter(torch.zeros(self.num_actions))

    def compute(self, inputs: dict[str, Any], role: str = "") -> Output:
        return self.head(self.body(inputs["observations"])), {"log_std": self.log_std}


class RecurrentPolicy(Policy):
    def __init__(self, work: Work, **spaces: Any) -> None:
        super().__init__(work, **spaces)
        self.work = work
        self.gru = nn.GRU(work.hidden_sizes[-2], work.hidden_sizes[-1], batch_first=True)

    def get_specification(self) -> dict[str, Any]:
        size = (1, self.work.num_envs, self.gru.hidden_size)
        return {"rnn": {"sequence_length": self.work.segment_length, "sizes": [size]}}

    def compute(self, inputs: dict[str, Any], role: str = "") -> Output:
        features = self.body(inputs["observations"]).unflatten(0, (self.work.num_envs, -1))
        length = features.shape[1]
        state = inputs["rnn"][0][:, ::length].contiguous()  # as each sequence starts
        if "terminated" in inputs:
            ended = (inputs["terminated"] | inputs["truncated"]).view(-1, length)
            cuts = (ended[:, :-1].any(0).nonzero().flatten() + 1).tolist()
            stretches = []
            for first, stop in pairwise([0, *cuts, length]):
                stretch, state = self.gru(features[:, first:stop], state)
                stretches.append(stretch)
                state = state * ~ended[:, stop - 1, None]
            features = torch.cat(stretches, 1)
        else:  # collecting, when the agent resets the state
            features, state = self.gru(features, state)
        return self.head(features.flatten(0, 1)), {"log_std": self.log_std, "rnn": [state]}


class Critic(DeterministicMixin, Model):
    def __init__(self, work: Work, **spaces: Any) -> None:
        Model.__init__(self, device=work.device, **spaces)
        DeterministicMixin.__init__(self)
        self.body = tanh_layers(self.num_observations, *work.hidden_sizes)
        self.head = nn.Linear(work.hidden_sizes[-1], 1)

    def compute(self, inputs: dict[str, Any], role: str = "") -> Output:
        return self.head(self.body(inputs["observations"])), {}


def time_work(work: Work) -> float:
    set_seed(0)
    envs = gymnasium.make_vec(
        work.env,
        work.num_envs,
        vectorization_mode="sync",
        vector_kwargs={"copy": False},
        disable_env_checker=True,
    )
    spaces: dict[str, Any] = {
        "observation_space": envs.single_observation_space,
        "action_space": envs.single_action_space,
    }
    if not all(isinstance(space, Box) for space in spaces.values()):
        raise UnsupportedError("needs Box observations and actions")
    env = wrap_env(gymnasium.wrappers.vector.NormalizeObservation(envs), "gymnasium", False)
    agent_class, policy_class = (TRPO_RNN, RecurrentPolicy) if work.recurrent else (TRPO, Policy)
    agent = agent_class(
        models={"policy": policy_class(work, **spaces), "value": Critic(work, **spaces)},
        memory=RandomMemory(
            memory_size=work.segment_length, num_envs=work.num_envs, device=work.device
        ),
        device=work.device,
        cfg={
            "rollouts": work.segment_length,
            "learning_epochs": work.critic_epochs,
            "mini_batches": work.batch_size // work.minibatch_size,
            "conjugate_gradient_steps": CG_ITERATIONS,
            "damping": DAMPING,
            "max_kl_divergence": MAX_KL,
            "grad_norm_clip": 0,
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        },
        **spaces,
    )
    timesteps = work.updates * work.segment_length
    settings = {"timesteps": timesteps, "headless": True, "disable_progressbar": True}
    trainer = SequentialTrainer(
        env=env, agents=agent, cfg=settings | {"close_environment_at_exit": False}
    )
    env.reset()  # the trainer's own reset then returns this one's result
    start = time.perf_counter()
    trainer.train()
    return time.perf_counter() - start
