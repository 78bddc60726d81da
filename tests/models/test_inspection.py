"""`value`, `probabilities` and `log_prob`, and networks that read only part of an observation."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from scipy import stats
from tasks import Cue, Walk

import trpo
from trpo.models.tables import LookupLinear, table_sizes


def test_value_is_the_discounted_return_and_survives_loading(fit):
    settings = {"env_kwargs": {"terminates": True}, "gamma": 0.5, "total_steps": 12_800}
    policy = fit("Counter-v0", rest_when_solved=False, **settings)
    values = policy.value([[0], [1], [2]])
    assert values == pytest.approx([1 + 2 / 2 + 3 / 4, 2 + 3 / 2, 3], abs=0.02)
    assert trpo.load(policy.run_dir).value([1]) == pytest.approx(values[1])


def test_log_prob_is_the_density_of_what_predict_samples(fit):
    space = spaces.Box(np.float32([-100, 0]), np.float32([300, 2]))
    actions = [np.float32([0, 1]), np.float32([99, 0.5])]
    cue = (spaces.Discrete(2), [0, 1], space, actions)
    policy = fit(lambda: Cue(*cue), policy={"log_std": -3})
    samples, _ = policy.predict(np.zeros(20_000, int), deterministic=False)
    wanted = stats.norm(samples.mean(0), samples.std(0)).logpdf(samples[:5]).sum(1)
    assert policy.log_prob(np.zeros(5, int), samples[:5]) == pytest.approx(wanted, abs=0.15)
    with pytest.raises(trpo.UsageError, match="no discrete actions"):
        policy.probabilities(0)


def test_probabilities_are_the_marginals_of_log_prob(fit):
    parts = [spaces.MultiDiscrete([2, 3], start=[5, -1]), spaces.MultiBinary(1)]
    space = spaces.Tuple([spaces.Discrete(2, start=3), *parts])
    right = [(3, np.array([5, 1]), np.int8([0])), (4, np.array([6, 0]), np.int8([1]))]
    policy = fit(lambda: Cue(spaces.Discrete(2), [0, 1], space, right))
    mask, marginals = np.array([1, 1, 1, 1, 0, 1, 1, 1, 1]), np.zeros(9)
    for a, b, c, d in itertools.product(range(2), range(2), range(3), range(2)):
        action = (3 + a, [5 + b, c - 1], [d])
        marginals[[a, 2 + b, 4 + c, 7 + d]] += np.exp(policy.log_prob(1, action, action_mask=mask))
    assert policy.probabilities(1, action_mask=mask) == pytest.approx(marginals, abs=1e-6)
    assert marginals[4] == 0
    assert policy.log_prob(1, (9, [5, 0], [0])) == -np.inf


def test_memory_changes_what_is_inspected(fit):
    policy = fit("Recall-v0", policy={"memory": "gru"}, total_steps=4096)
    _, state = policy.predict([[0], [200]])
    for _ in range(3):
        _, state = policy.predict([[100], [100]], state)
    chances = policy.probabilities([[100], [100]], state=state)
    assert chances.argmax(1).tolist() == [0, 1]
    log_probs = policy.log_prob([[100], [100]], [0, 1], state=state)
    assert np.exp(log_probs) == pytest.approx(chances.diagonal())
    assert policy.value([[100], [100]], state=state).min() > 0.6


def privileged():
    space = spaces.Dict(actor=Walk().observation_space, extra=spaces.Box(0, 99))
    env = Walk()
    return TransformObservation(env, lambda x: {"actor": x, "extra": [env.time]}, space)


@pytest.mark.parametrize("estimator", ["gae", "action_value"])
def test_the_policy_needs_only_its_own_keys(estimator, fit):
    policy = fit(privileged, policy={"observation_keys": ["actor"]}, estimator=estimator)
    rows = np.float32([[0.5, -0.5], [0.1, 0.9]])
    actions, _ = policy.predict({"actor": rows})
    whole = [{"actor": rows, "extra": np.full((2, 1), time)} for time in (1, 20)]
    tensors = [torch.from_numpy(values) for values in whole[1].values()]
    assert policy(tensors)[1][0].detach().numpy() == pytest.approx(actions)
    assert (policy.value(whole[0]) != policy.value(whole[1])).all()
    trpo.export_onnx(trpo.load(policy.run_dir), "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation.actor": rows})
    assert exported == pytest.approx(actions, abs=1e-5)
    with pytest.raises(trpo.UsageError, match="its keys are actor, extra"):
        fit(privileged, critic={"observation_keys": ["state"]})


def test_a_lookup_is_the_product_with_one_hot_rows():
    layer, inputs = LookupLinear([1, 5, 1, 3], 4).double(), torch.tensor([[0.5, 4, -2, 1]]).double()
    dense = torch.tensor([[0.5, 0, 0, 0, 0, 1, -2, 0, 1, 0]]).double()
    torch.testing.assert_close(layer(inputs), dense @ layer.weight.T + layer.bias)


def test_a_million_states_keep_apart_in_small_tables(fit):
    sizes = table_sizes(10**6, 4096)
    assert len(np.unique(np.arange(10**6)[:, None] % sizes @ [4096, 1])) == 10**6
    space, cues = spaces.Discrete(10**6, start=-5), [999_990, 999_990 - sizes[0]]
    policy = fit(lambda: Cue(space, cues, spaces.Discrete(2), [1, 0]), largest_table=4096)
    assert sum(weight.numel() for weight in policy.parameters()) < 300_000
    assert policy.predict(cues)[0].tolist() == [1, 0]
    trpo.export_onnx(policy, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": np.array(cues)})[0].tolist() == [1, 0]
