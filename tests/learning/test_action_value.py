"""The action-value estimator, against values worked by hand and float64 differences."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from learning.test_update import in_float64
from support import advance, context, next_segment, trainer
from torch.testing import assert_close

from trpo.learning.batch import Batch
from trpo.learning.objective import BatchObjective
from trpo.learning.q_actions import BOUND_PENALTY
from trpo.learning.replay import Replay
from trpo.models.encoder import Encoder
from trpo.models.histogram import HistogramCritic
from trpo.models.networks import Network, trainable
from trpo.settings.layers import settings_from

CPU = torch.device("cpu")


class Countdown(gymnasium.Env):
    """Three steps, each paying 10 plus the action. The observation is the steps that are left."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return np.float32([3]), {}

    def step(self, action):
        self.left -= 1
        ends = self.left == 0
        # Cut short, the last state looks like the first, so the rewards never end.
        observation = np.float32([self.left or 3 * (not self.terminates)])
        endings = ends and self.terminates, ends and not self.terminates
        return observation, 10 + float(action[0]), *endings, {}


@pytest.mark.parametrize(("return_steps", "bins"), [(1, None), (1, 51), (2, 51)])
@pytest.mark.parametrize(
    ("terminates", "expected"), [(True, [10, 15, 17.5]), (False, [20, 20, 20])]
)
def test_q_reaches_values_worked_by_hand(terminates, expected, return_steps, bins):
    """The policy stays at a mean action of zero, and gamma is a half."""
    own = {"return_steps": return_steps, "hidden_sizes": [32], "minibatches": 40, "bins": bins}
    with trainer(
        lambda: Countdown(terminates),
        estimator="action_value",
        action_value=own,
        gamma=0.5,
        policy={"log_std": -0.7, "final_log_std": -1.9},
        trust_region={"max_kl": 1e-12},
    ) as one:
        advance(one, 30)
        inputs = one.policy.encoder([torch.tensor([[1.0], [2], [3]])])
        for action in (-0.5, 0.5):
            found = one.agent.estimator.target(inputs, torch.full((3, 1), action))
            assert (found - action).tolist() == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("outcomes", [[0.37], [-2, 3.1], [4.9], [0] * 99 + [-80]])
def test_a_histogram_critic_learns_the_mean_even_of_targets_beyond_its_bins(outcomes):
    torch.manual_seed(0)
    encoder = Encoder(spaces.Box(-1, 1, (1,)), settings_from())
    critic = HistogramCritic(Network(encoder, None, [8], "tanh", 1 + 51), CPU)
    targets, inputs = torch.tensor(outcomes).float(), [torch.ones(len(outcomes), 1)]
    for learning_rate in np.geomspace(0.3, 0.01, 500):
        critic.regress(inputs, None, targets, float(learning_rate))
    assert critic.standardized(inputs, None)[0].item() == pytest.approx(np.mean(outcomes), abs=0.01)


@pytest.mark.parametrize(("share", "replayed"), [(0, 0), (0.3, 0), (0, 200), (0.3, 200)])
def test_the_line_search_measures_the_surrogate_that_was_differentiated(share, replayed):
    with trainer(
        "Walk-v0",
        estimator="action_value",
        action_value={"gae_share": share, "minibatches": 8, "replayed_states": replayed},
        policy={"hidden_sizes": [4]},
        threads=1,
    ) as one:
        advance(one, 3)
        agent, policy, estimator = one.agent, one.policy, one.agent.estimator
        with torch.no_grad():
            # Some means stray beyond the bounds.
            policy.network.output.bias += torch.tensor([0.9, 0])
        batch = Batch.of(next_segment(one), CPU)
        features = policy.encoder.features(batch.observations)
        estimate = estimator.gae.advantages(batch, features, one.resources)
        advantages, steps, noises = estimate.standardized, batch.size, []
        draw = estimator.actions.noise
        estimator.actions.noise = lambda *a: noises.append(draw(*a)) or noises[-1]
        terms, finish = estimator.estimate(policy, batch, context(one))
        finish()
        objective = BatchObjective(policy, terms, one.resources)

    rows = [term.states.features.select(slice(len(term.states.weights)))[0] for term in terms]
    inputs = [torch.cat(rows).double()]
    assert len(inputs[0]) == steps + replayed
    noise = torch.cat(noises[-len(terms) :])
    q = copy.deepcopy(estimator.target).double()
    old = in_float64(policy)

    def gaussian(twin):
        return torch.distributions.Normal(twin.network(inputs)[0], twin.heads[0].log_std.exp())

    def reference(twin):
        new = gaussian(twin)
        taken = torch.cat((batch.samples[0].double(), torch.zeros(replayed, 2)))
        values = q(inputs, (new.loc + new.scale * noise).clamp(-1, 1))
        ratios = (new.log_prob(taken) - gaussian(old).log_prob(taken).detach()).sum(1).exp()
        excess = (new.loc.abs() - 1).relu().square().sum(1)
        assert excess.any()
        spread = estimate.moments.variance.sqrt()
        own = ((1 - share) * values / spread - BOUND_PENALTY * excess).mean()
        return own + share * (ratios[:steps] * advantages).mean()

    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(reference(old), trainable(old))])
    assert_close(objective.gradient().double(), gradient, atol=1e-5, rtol=1e-3)

    agent.flat += 0.02 * torch.randn_like(agent.flat)
    new = in_float64(policy)
    improvement = reference(new) - reference(old)
    kl = torch.distributions.kl_divergence(gaussian(old), gaussian(new)).sum(1).mean()
    assert objective.measure() == pytest.approx((improvement.item(), kl.item()), rel=1e-3)


def test_the_replay_samples_the_latest_steps_only():
    replay = Replay(size=6, margin=4, device=CPU)
    for numbers in torch.arange(24).split(4):
        replay.append({"number": numbers, "is_step": numbers % 4 != 3})
    drawn = replay.read("number", replay.sample(200, np.random.default_rng(0)))
    assert set(drawn.tolist()) == {18, 20, 21, 22}
    assert replay.span(14, 20)["number"].tolist() == list(range(14, 20))


class Menu(gymnasium.Env):
    """Two steps. Each choice pays its number, and the mask forbids the best in the second."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        self.is_second = False
        return 0, {}

    def step(self, action):
        assert not (self.is_second and action[1] == 2)
        ends, self.is_second = self.is_second, True
        return 1, float(action.sum()), ends, False, {"action_mask": np.int8([1, 1, 1, 1, 0])}


def test_discrete_q_and_its_gradient_against_values_worked_by_hand():
    """The policy stays uniform, so the second step is worth 1."""
    own = {"return_steps": 1, "hidden_sizes": [32], "minibatches": 40, "replayed_states": 0}
    limits = {"max_kl": 1e-12}
    with trainer(
        Menu, estimator="action_value", action_value=own, gamma=0.5, trust_region=limits
    ) as one:
        advance(one, 15)
        estimator, batch = one.agent.estimator, Batch.of(next_segment(one), CPU)
        actions = torch.cartesian_prod(torch.arange(2), torch.arange(3))
        found = estimator.target(
            one.policy.encoder([torch.zeros(6).long()]), one.policy.heads[0].indicators(actions)
        )
        assert found.tolist() == pytest.approx((actions.sum(1) + 0.5).tolist(), abs=0.1)

        spread = estimator.gae.advantages(
            batch, one.policy.encoder.features(batch.observations), one.resources
        ).moments.variance.sqrt()
        terms, finish = estimator.estimate(one.agent.policy, batch, context(one))
        finish()
        gradient = BatchObjective(one.agent.policy, terms, one.resources).gradient()
    # For each logit, the mean over both steps of π(a) · (Q(a) - mean Q).
    expected = [-1 / 4, 1 / 4, (-1 / 3 - 1 / 4) / 2, (0 + 1 / 4) / 2, (1 / 3 + 0) / 2]
    assert (gradient[-5:] * spread).tolist() == pytest.approx(expected, abs=0.02)
