"""The user's own vector environments, of arrays or of tensors."""

import json
import os
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support import ROOT, command, next_segment, saved_steps, scalars, summary, trainer
from tasks import Masked, counters

import trpo
from scripts.tensor_tasks import Masses
from trpo.learning.batch import Batch

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
    ),
]


class Tensors(gymnasium.vector.VectorWrapper):
    """Tensors in and out. With `hides_final`, it does not tell where an episode stopped."""

    def __init__(self, env, hides_final=False):
        super().__init__(env)
        self.hides_final = hides_final

    def reset(self, *, seed=None, options=None):
        options = options and {"reset_mask": options["reset_mask"].numpy()}
        observations, info = self.env.reset(seed=seed, options=options)
        return torch.tensor(observations), info

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        *arrays, info = self.env.step(actions.numpy())
        if self.hides_final:
            info.pop("final_obs", None)
        return *map(torch.tensor, arrays), info


@pytest.mark.parametrize("wrap", [lambda env: env, Tensors])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_time_out_goes_on_from_its_final_observation(mode, wrap):
    with trainer(lambda: wrap(counters(4, mode)), metrics={"wear": "sum"}) as one:
        segment = next_segment(one)
    assert isinstance(segment.observations[0], torch.Tensor) == (wrap is Tensors)
    batch = Batch.of(segment, torch.device("cpu"))
    reached = batch.observations[0][batch.next_rows, 0]
    assert torch.equal(reached[batch.valid], batch.rewards[batch.valid].float())
    assert set(reached[batch.truncated].tolist()) == {3}
    assert set(batch.signals["info.wear"][batch.truncated].tolist()) == {30}


def test_without_a_final_observation_it_goes_on_from_the_last_one_seen():
    with trainer(lambda: Tensors(counters(4, "SameStep"), hides_final=True)) as one:
        batch = Batch.of(next_segment(one), torch.device("cpu"))
    assert set(batch.observations[0][batch.next_rows[batch.truncated], 0].tolist()) == {2}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_masks_are_obeyed(mode, fit):
    def make():
        return Tensors(SyncVectorEnv([Masked] * 4, autoreset_mode=mode))

    policy = fit(make, evaluation={"episodes": 30}, total_steps=2048)
    assert summary(policy.run_dir)["eval_return_mean"] > -0.3


class OnlyOne(Masses):
    is_open = False

    def __init__(self, *arguments, **keywords):
        assert not OnlyOne.is_open, "a second simulator was made"
        OnlyOne.is_open = True
        super().__init__(*arguments, **keywords)

    def close_extras(self):
        OnlyOne.is_open = False


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [{"estimator": "action_value"}, {"policy": {"memory": "gru"}}, {"constraints": {"cost": 20}}],
)
def test_one_simulator_trains_evaluates_resumes_and_exports(settings, device):
    make = partial(OnlyOne, 32, axes=1, device=device)
    evaluation = {"every": 10_000, "episodes": 40}
    trpo.fit(make, total_steps=20_000, evaluation=evaluation, run_dir="run", **settings)
    policy = trpo.fit(make, resume="run", total_steps=25_000)
    assert (policy.settings.num_envs, OnlyOne.is_open) == (32, False)
    assert saved_steps("run") >= 25_000
    assert f"device {device}" in summary("run")["layout"]
    assert max(scalars("run", "episode/length")) <= 100
    if "constraints" in settings:
        assert summary("run")["eval_cost_mean"] < 20
        trpo.export_onnx(trpo.load("run", "best"), "policy.onnx")
    else:
        assert summary("run")["eval_return_mean"] > 45


@pytest.mark.slow
def test_the_commands_take_a_simulator_by_name():
    variables = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'scripts'}"}
    own = ["env=tensor_tasks:Masses-v0", "num_envs=256", "total_steps=10000", "run_dir=run"]
    assert "256 environments" in command("train", *own, variables=variables).stderr
    for episodes in (1, 7):
        own = ["run=run", f"episodes={episodes}", "trust_code=true"]
        scores = json.loads(command("evaluate", *own, variables=variables).stdout)
        assert scores["episodes"] == episodes


@pytest.mark.parametrize(
    "mode", ["sync", pytest.param("async", marks=pytest.mark.slow), "vector_entry_point"]
)
def test_gymnasiums_vectors_learn(mode):
    policy = trpo.fit(lambda: gymnasium.make_vec("CartPole-v1", 4, mode), total_steps=12_000)
    assert policy.settings.num_envs == 4
    assert summary(policy.run_dir)["eval_return_mean"] > 150


def test_an_instance_stays_open_and_sets_the_number_of_environments():
    env = gymnasium.make_vec("CartPole-v1", 3, "sync")
    with pytest.raises(trpo.UsageError, match="vector of 3 environments"):
        trpo.fit(env, num_envs=8)
    assert trpo.fit(env, total_steps=1000).settings.num_envs == 3
    assert not env.closed


def test_pettingzoo_agents_share_one_policy():
    import supersuit
    from pettingzoo import ParallelEnv

    class Meeting(ParallelEnv):
        """Two agents are paid for standing together."""

        metadata, render_mode, possible_agents = {"name": "meeting"}, None, ["a", "b"]
        seen, moves = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(3)

        def observation_space(self, agent):
            return self.seen

        def action_space(self, agent):
            return self.moves

        def look(self):
            return {"a": np.float32([self.gap]), "b": np.float32([-self.gap])}

        def reset(self, seed=None, options=None):
            self.agents, self.time, self.gap = ["a", "b"], 0, np.random.uniform(-4, 4)
            return self.look(), {"a": {}, "b": {}}

        def step(self, actions):
            self.gap, self.time = self.gap + (actions["b"] - actions["a"]) / 4, self.time + 1
            both, is_over = partial(dict.fromkeys, self.agents), self.time == 20
            self.agents = [] if is_over else self.agents
            infos = {agent: {"gap": abs(self.gap)} for agent in self.possible_agents}
            return self.look(), both(-abs(self.gap)), both(False), both(is_over), infos

    def make():
        vector = supersuit.pettingzoo_env_to_vec_env_v1(Meeting())
        return supersuit.concat_vec_envs_v1(vector, 4, base_class="gymnasium")

    policy = trpo.fit(make, total_steps=15_000, metrics={"gap": "last"})
    assert policy.settings.num_envs == 8
    assert summary(policy.run_dir)["eval_gap_mean"] < 0.5
    assert set(scalars(policy.run_dir, "episode/length")) == {20}
    with pytest.raises(trpo.UsageError, match="SuperSuit"):
        trpo.fit(Meeting)


def test_mjlab_trains_with_a_critic_that_sees_more():
    """mjlab pins its own MuJoCo, so this runs only where it has been installed."""
    pytest.importorskip("mjlab")
    from scripts.examples.mjlab_cartpole import train

    policy = train(num_envs=64, total_steps=20_000, evaluation={"max_steps": 100})
    assert policy.settings.policy.observation_keys == ("actor",)
    assert summary(policy.run_dir)["eval_return_mean"] > 0
