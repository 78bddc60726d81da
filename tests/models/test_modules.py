"""A policy that a user holds behaves as any torch module does."""

import copy

import pytest
import tasks
import torch
from reporting.test_outputs import everything, samples
from torch import nn
from torch.func import functional_call, stack_module_state, vmap
from torch.testing import assert_close

import trpo
from trpo.models import acceleration

CASES = {
    "vector": ("Pendulum-v1", {}),
    "every space": (everything, {}),
    "memory": ("CartPole-v1", {"policy": {"memory": "lstm"}}),
    "own network": ("Pendulum-v1", {"network": tasks.Noisy, "policy": {"hidden_sizes": [64]}}),
}


@pytest.fixture(params=[(case, loaded) for case in CASES for loaded in (False, True)], ids=str)
def policy(request, fit):
    (env, settings), is_loaded = CASES[request.param[0]], request.param[1]
    trained = fit(env, total_steps=256, **settings)
    return trpo.load(trained.run_dir, network=settings.get("network")) if is_loaded else trained


def inputs_for(policy, rows):
    arrays, _ = policy.encoder.reader.read_rows(
        samples(policy.observation_space, rows), policy.read_leaves
    )
    return [torch.from_numpy(array) for array in arrays], torch.randn(rows, policy.state_size)


def test_hooks_and_function_transforms(policy):
    observations, state = inputs_for(policy, 1024)
    containers = nn.ModuleList | nn.ParameterList
    called = set(policy.modules()) - {m for m in policy.modules() if isinstance(m, containers)}
    fired = set()
    hooks = [m.register_forward_hook(lambda module, *_: fired.add(module)) for m in called]
    expected = policy(observations, None, state)[1]
    assert called - fired <= {*policy.heads, *(p.normalizer for p in policy.encoder.parts)}
    for hook in hooks:
        hook.remove()

    def act(observations, state):
        return policy(observations, None, state)[1]

    assert_close(vmap(act)(observations, state), expected)
    grids = [values.unflatten(0, (512, 2)) for values in (*observations, state)]
    assert_close([action.flatten(0, 1) for action in act(grids[:-1], grids[-1])], expected)
    single = act([values[3] for values in observations], state[3])
    assert_close(single, [action[3] for action in expected])

    other, inputs = copy.deepcopy(policy.network), (policy.encoder(observations), None, state)
    for weight in other.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    swapped = functional_call(policy.network, dict(other.named_parameters()), inputs)[0]
    assert_close(swapped, other(*inputs)[0])
    stacked = stack_module_state([policy.network, other])
    ensemble = vmap(lambda tensors: functional_call(policy.network, tensors, inputs)[0])(stacked)
    assert_close(ensemble, torch.stack([policy.network(*inputs)[0], swapped]))

    deep = policy.network(policy.encoder(grids[:-1]), None, grids[-1])[0]
    weights = [policy.network.hidden[0].weight]
    flat = policy.network(*inputs)[0]
    assert_close(*(torch.autograd.grad(each.square().mean(), weights) for each in (deep, flat)))


def test_the_quick_layers_stay_out_of_reach(fit):
    def kinds(policy):
        return {type(part).__module__ for part in policy.modules()}

    seen = []
    policy = fit(everything, callback=lambda update: seen.append(kinds(update.policy)))
    assert acceleration.__name__ not in set.union(kinds(policy), *seen)
    assert acceleration.__name__ in kinds(acceleration.accelerated(policy))
    own = fit("Pendulum-v1", network=tasks.Noisy)
    assert acceleration.accelerated(own).network.extractor is own.network.extractor
    assert type(own.network.extractor.layers[0]) is nn.Linear
