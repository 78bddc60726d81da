"""The update on real batches, against dense float64 references."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import tasks
import torch
from gymnasium import spaces
from support import advance, context, next_segment, trainer
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from trpo.compute.threads import Threads
from trpo.learning.batch import Batch
from trpo.learning.objective import BatchObjective, Bonus
from trpo.models.networks import trainable


def mixture():
    space = spaces.Tuple(
        [spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)], seed=0
    )
    return tasks.Cue(spaces.Discrete(2), [0, 1], space, [space.sample(), space.sample()])


def tiny(**policy):
    return {"policy": {"hidden_sizes": [4], "memory_size": 3} | policy}


CASES = {
    "categorical": ("CartPole-v1", tiny()),
    "gaussian": ("Walk-v0", tiny()),
    "scheduled noise": ("Walk-v0", tiny(final_log_std=-1)),
    "mixture": (mixture, tiny(activation="elu")),
    "masks": ("Masked-v0", tiny()),
    "own network": ("Walk-v0", {"network": tasks.Noisy}),
    "gru": ("CartPole-v1", tiny(memory="gru")),
    "lstm, image, masks": (
        "Recall-v0",
        tiny(memory="lstm") | {"env_kwargs": {"image": True, "masked": True}},
    ),
    "reset steps": ("CartPole-v1", tiny(memory="gru") | {"backend": "native"}),
}


def objective_for(one, segment, fraction=1.0, **resources):
    """The update's objective. The critics are left as they are."""
    resources = replace(one.resources, background=lambda task: task, **resources)
    batch = Batch.of(segment, one.agent.device)
    terms, _ = copy.deepcopy(one.agent.estimator).estimate(
        one.agent.policy, batch, context(one)._replace(resources=resources)
    )
    return BatchObjective(one.agent.policy, terms, resources, curvature_fraction=fraction)


def stepwise(policy, segment):
    """The distribution at each step, in float64, taking one step at a time as acting does."""
    state, distributions = torch.tensor(segment.states[0]).double(), []
    for time, goes_on in enumerate(segment.valid & ~segment.terminated & ~segment.truncated):
        inputs = policy.encoder([torch.tensor(values[time]) for values in segment.observations])
        outputs, state = policy.network([values.double() for values in inputs], None, state)
        state = state * torch.tensor(goes_on)[:, None]
        mask = None if segment.masks is None else torch.tensor(segment.masks[time])
        distributions.append(policy.distribution(outputs, mask))
    return distributions


def in_float64(policy):
    twin = copy.deepcopy(policy)
    twin.heads.double()
    twin.network.double()
    return twin


@pytest.mark.parametrize("case", CASES)
def test_trainings_products_are_the_kls_dense_hessian(case):
    env, settings = CASES[case]
    with trainer(env, batch_size=48, trust_region={"curvature_fraction": 1}, **settings) as one:
        advance(one, 3)
        segment = next_segment(one)
        product = objective_for(one, segment).curvature()
    twin = in_float64(one.policy)
    kls = torch.stack([each.detach().kl(each) for each in stepwise(twin, segment)])
    parameters = trainable(twin)
    options = {"create_graph": True, "materialize_grads": True}
    gradient = parameters_to_vector(
        [
            g.contiguous()
            for g in torch.autograd.grad(kls[segment.valid].mean(), parameters, **options)
        ]
    )
    # Every row for a small network; an even spread of them for the convolutional one.
    for index in range(0, len(gradient), 1 + len(gradient) // 150):
        row = torch.autograd.grad(
            gradient[index], parameters, retain_graph=True, materialize_grads=True
        )
        unit = torch.zeros(len(gradient)).index_fill(0, torch.tensor(index), 1)
        assert_close(
            product(unit),
            torch.cat([piece.flatten() for piece in row]).float(),
            atol=2e-6,
            rtol=1e-4,
        )


@pytest.mark.parametrize("case", CASES)
def test_the_update_starts_from_the_policy_that_acted(case, monkeypatch):
    env, settings = CASES[case]
    with trainer(env, **settings) as one:
        advance(one, 3)
        acted, distributions = [], one.acting._distributions
        monkeypatch.setattr(
            one.acting, "_distributions", lambda *a: acted.append(a) or distributions(*a)
        )
        segment = next_segment(one)
        monkeypatch.undo()
        (old,) = objective_for(one, segment).old
    outputs = torch.cat([outputs for outputs, _ in acted])
    batch = Batch.of(segment, outputs.device)
    assert_close(
        old.distribution.log_prob(batch.samples),
        one.policy.distribution(outputs, batch.masks).log_prob(batch.samples),
    )


@pytest.mark.parametrize("case", ["gaussian", "lstm, image, masks"])
def test_chunks_threads_and_rebuilt_graphs_change_nothing(case):
    env, settings = CASES[case]
    with trainer(env, trust_region={"curvature_fraction": 1}, **settings) as one:
        advance(one, 2)
        segment, vector, threads = next_segment(one), torch.randn_like(one.agent.flat), Threads(3)
        variants = [
            {},
            {"chunk_rows": 40, "threads": Threads(1)},
            {"chunk_rows": 40, "kept_rows": 40, "threads": threads},
        ]
        objectives = [objective_for(one, segment, **variant) for variant in variants]
        results = [[each.gradient(), each.curvature()(vector)] for each in objectives]
        one.agent.flat.add_(0.01 * vector)
        for result, objective in zip(results, objectives, strict=True):
            result.append(torch.tensor(objective.measure()))
        threads.close()
    assert_close(results[0], results[1])
    assert_close(results[1], results[2], atol=0, rtol=0)


@pytest.mark.parametrize("case", ["gaussian", "gru"])
def test_curvature_fraction_thins_only_the_curvature(case):
    env, settings = CASES[case]
    results = []
    with trainer(env, batch_size=1024, num_envs=32, **settings) as one:
        advance(one, 2)
        segment, vector = next_segment(one), torch.randn_like(one.agent.flat)
        for fraction in (1.0, 0.5):
            objective = objective_for(one, segment, fraction)
            results.append((objective, objective.curvature()(vector)))
        one.agent.flat.add_(0.01 * vector)
        (whole, whole_product), (thin, thin_product) = results
        assert torch.equal(whole.gradient(), thin.gradient())
        assert whole.measure() == thin.measure()
        assert 0 < (whole_product - thin_product).norm() < 0.4 * whole_product.norm()


@pytest.mark.parametrize("case", CASES)
def test_the_logged_kl_is_the_real_one(case):
    env, settings = CASES[case]
    # A floor would move the noise after the step.
    policy = settings.get("policy", {}) | {"min_log_std": None, "final_min_log_std": None}
    with trainer(env, **settings | {"policy": policy}) as one:
        advance(one, 2)
        segment, old = next_segment(one), in_float64(one.policy)
        progress = 256 / one.policy.settings.total_steps
        step, statistics = one.agent.update(segment, context(one, progress))
    new = in_float64(one.policy)
    new.encoder = old.encoder
    pairs = zip(stepwise(old, segment), stepwise(new, segment), strict=True)
    kl = torch.stack([before.kl(after) for before, after in pairs])[segment.valid].mean().item()
    assert step.kl == pytest.approx(kl, rel=1e-3)
    assert 0 < step.kl <= statistics["trust_region/max_kl"] <= 0.04


def test_warming_up_the_statistics_does_not_move_the_policy():
    with trainer("Walk-v0", env_kwargs={"unit": 1e6, "offset": 1e9}) as one:
        observations = np.random.default_rng(0).normal(1e9, 1e6, (9, 2))
        assert not one.policy.predict(observations)[0].any()
        first, second = advance(one), advance(one)
        assert one.policy.encoder.parts[0].normalizer.samples == 256
    assert first["policy/normalization_drift"] == 0
    assert 0 < second["policy/normalization_drift"] < 0.01


@pytest.mark.parametrize(
    "settings", [{"env_kwargs": {"reward_unit": 0}}, {"batch_size": 1, "num_envs": 1}]
)
def test_constant_advantages_skip_the_step(settings, fit, capsys):
    policy = fit("Walk-v0", total_steps=3, rest_without_reward=False, **settings)
    assert not policy.network.output.weight.any()
    assert "the gradient is zero" in capsys.readouterr().err


@pytest.mark.parametrize(("terminates", "value"), [(False, 2.0), (True, 1.0)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminates, value, monkeypatch):
    kwargs = {"length": 1, "terminates": terminates, "truncates": True}
    with trainer("Counter-v0", env_kwargs=kwargs, gamma=0.5, normalize_observations=False) as one:
        # V is twice the time, so 2 at the final observation and 0 after the reset.
        monkeypatch.setattr(
            one.agent.estimator.critic, "forward", lambda inputs, _: 2.0 * inputs[0][:, 0].double()
        )
        batch = Batch.of(next_segment(one), one.agent.device)
        estimate = one.agent.estimator.advantages(
            batch, one.policy.encoder.features(batch.observations), one.resources
        )
    assert estimate.returns.tolist() == [value] * 128


def test_the_bonus_adds_its_terms_to_the_gradient():
    """A new policy is uniform, where both terms are flat, so its bias is moved first."""
    with trainer("CartPole-v1", **tiny()) as one:
        policy, batch = one.agent.policy, Batch.of(next_segment(one), one.agent.device)
        terms, _ = one.agent.estimator.estimate(policy, batch, context(one)._replace(rest="test"))
        policy.network.output.bias.data.copy_(torch.tensor([1.0, 3.0]).log())
        plain, entropy, barrier = (
            BatchObjective(policy, terms, one.resources, bonus).gradient()[-2:]
            for bonus in (Bonus(), Bonus(entropy=2.0), Bonus(log_barrier=2.0))
        )
    slope = 2 * 3 / 16 * np.log(3)
    assert (entropy - plain).tolist() == pytest.approx([slope, -slope], abs=1e-5)
    assert (barrier - plain).tolist() == pytest.approx([0.5, -0.5], abs=1e-5)
