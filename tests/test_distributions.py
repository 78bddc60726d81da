import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, tensor
from torch.testing import assert_close

from trpo.curvature import hessian_vector_product
from trpo.distributions import Bernoulli, Categorical, Gaussian, Joint


def test_huge_logits():
    logits = tensor([1000.0, 1001.0, 999.0])
    log_probs = Categorical(logits).log_probs
    assert log_probs.exp().tolist() == pytest.approx([0.2447, 0.6652, 0.0900], abs=5e-5)
    assert (logits.double() - log_probs).tolist() == pytest.approx([1001.4076] * 3, abs=5e-5)
    assert Categorical(-logits).log_probs.exp().tolist() == pytest.approx(
        [0.245, 0.090, 0.665], abs=5e-4
    )


@pytest.mark.parametrize("shift", [-4096.0, 3.0, 65536.0])
def test_shifting_logits_changes_nothing(shift):
    logits = tensor([[0.5, -1.0, 2.0]])
    plain, shifted = Categorical(logits), Categorical(logits + shift)
    assert torch.equal(plain.log_probs, shifted.log_probs)
    assert plain.kl(shifted) == 0


def test_an_improbable_action_keeps_its_gradient():
    logits = tensor([0.0, 800.0], requires_grad=True)
    log_prob = Categorical(logits).log_prob(tensor(0))
    (-log_prob).backward()
    assert log_prob == -800
    assert logits.grad.tolist() == [-1, 1]


def test_the_kl_hessian_in_the_logits():
    logits = torch.randn(5, dtype=torch.float64)
    p = logits.softmax(0)
    hessian = torch.autograd.functional.hessian(
        lambda new: Categorical(logits).kl(Categorical(new)), logits
    )
    assert_close(hessian, p.diag() - p.outer(p))


def test_kl_runs_from_old_to_new():
    old, new = Categorical(tensor([0.5, 0.5]).log()), Categorical(tensor([0.9, 0.1]).log())
    assert old.kl(new).item() == pytest.approx(0.5 * math.log(5 / 9) + 0.5 * math.log(5))


def test_kl_where_probabilities_underflow():
    assert Categorical(tensor([0.0, -100.0])).kl(
        Categorical(tensor([0.0, -110.0]))
    ).item() == pytest.approx(0, abs=1e-30)
    assert Bernoulli(tensor([16.0])).kl(Bernoulli(tensor([17.0]))).item() == pytest.approx(
        4.14e-8, abs=1e-7
    )
    certain, open_minded = Categorical(tensor([0.0, -1e8])), Categorical(tensor([0.1, 0.9]).log())
    assert certain.kl(open_minded).item() == pytest.approx(math.log(10))


LOGITS = st.lists(
    st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=3, max_size=3
)


@given(LOGITS, LOGITS, st.sampled_from([Categorical, Bernoulli]))
def test_everything_is_finite_for_any_logits(old, new, kind):
    logits = tensor(new, requires_grad=True)
    for value in (kind(tensor(old)).kl(kind(logits)), kind(logits).entropy()):
        (gradient,) = torch.autograd.grad(value.sum(), logits, retain_graph=True)
        product = hessian_vector_product(value.sum(), [logits])(tensor([10.0, -20.0, 5.0]))
        assert all(each.isfinite().all() for each in (value, gradient, product))
        assert (value >= -1e-6).all()


@pytest.mark.parametrize("by_infinity", [False, True])
def test_masked_actions_vanish(by_infinity):
    def masked(logits):
        mask = tensor([True, False, True])
        return (
            Categorical(logits.masked_fill(~mask, -math.inf))
            if by_infinity
            else Categorical(logits, mask)
        )

    old, new = torch.randn(3), torch.randn(3, requires_grad=True)
    kl = masked(old).kl(masked(new))
    assert_close(kl, Categorical(old[::2]).kl(Categorical(new[::2])))
    assert hessian_vector_product(kl, [new])(torch.ones(3)).isfinite().all()
    assert masked(old).sample(tensor([0.0, 1e9, 0.0])) != 1


def test_against_torch_in_float64():
    a, b, c, d = torch.randn(4, 7, 3, dtype=torch.float64)

    def normal(mean, log_std):
        return distributions.Independent(distributions.Normal(mean, log_std.exp()), 1)

    def bits(logits):
        return distributions.Independent(distributions.Bernoulli(logits=logits), 1)

    cases = [
        (Categorical, lambda x: distributions.Categorical(logits=x), (a,), (b,)),
        (Bernoulli, bits, (a,), (b,)),
        (Gaussian, normal, (a, c[0]), (b, d[0])),
    ]
    for ours, theirs, old, new in cases:
        joint, reference = Joint([ours(*old)]), theirs(*old)
        action = reference.sample()
        assert_close(
            joint.log_prob([action.long() if ours is Bernoulli else action]),
            reference.log_prob(action),
        )
        assert_close(joint.entropy(), reference.entropy())
        assert_close(
            joint.kl(Joint([ours(*new)])), distributions.kl_divergence(reference, theirs(*new))
        )


def test_the_log_barrier_is_the_mean_log_probability_of_the_legal_choices():
    logits = tensor([[1.0, 5.0, 3.0]]).log()
    parts = [
        Categorical(logits, tensor([[True, False, True]])),
        Bernoulli(logits[:, 1:], tensor([[[True, True], [False, True]]])),
        Gaussian(logits, torch.zeros(3)),
    ]
    expected = [math.log(1 / 4 * 3 / 4) / 2, math.log(1 / 6 * 5 / 6) / 2, 0]
    assert [Joint([part]).log_barrier().item() for part in parts] == pytest.approx(expected)
    assert Joint(parts).log_barrier().item() == pytest.approx(sum(expected))


def test_the_log_barrier_pulls_on_a_choice_that_the_entropy_has_lost():
    logits = tensor([0.0, -200.0, 7.0], requires_grad=True)
    mask = tensor([True, True, False])
    (barrier,) = torch.autograd.grad(Categorical(logits, mask).log_barrier(), logits)
    (entropy,) = torch.autograd.grad(Categorical(logits, mask).entropy(), logits)
    assert (barrier.tolist(), entropy[1].item()) == ([-0.5, 0.5, 0.0], 0)


@pytest.mark.parametrize("log_std", [-18.0, 0.0, 10.0])
def test_a_gaussian_is_no_distance_from_itself(log_std):
    gaussian = Gaussian(torch.randn(4, 2), torch.full((2,), log_std))
    assert gaussian.kl(gaussian).tolist() == [0] * 4


def test_samples_follow_the_probabilities():
    noise = torch.from_numpy(np.random.default_rng(0).gumbel(size=(100_000, 3)))
    samples = Categorical(tensor([0.2, 0.7, 0.1]).log()).sample(noise)
    assert (samples.bincount() / len(samples)).tolist() == pytest.approx([0.2, 0.7, 0.1], abs=0.005)
    ones = Bernoulli(tensor(1.0)).sample(noise[:, :2]).double().mean()
    assert ones.item() == pytest.approx(1 / (1 + math.exp(-1)), abs=0.005)
