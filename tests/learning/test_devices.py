"""The update on a GPU and, where there is none, on tensors that only pretend to be elsewhere."""

import pytest
import torch
from compute.test_ranks import WALK, torchrun
from learning.test_update import CASES as UPDATE_CASES
from support import advance, assert_same_run, context, next_segment, saved_steps, scalars, trainer
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import trpo
from trpo.curvature import conjugate_gradient
from trpo.learning.agent import Agent
from trpo.models.policy import Policy
from trpo.settings.trees import merge

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ACTION_VALUE = {"estimator": "action_value", "action_value": {"minibatches": 2, "gae_share": 0.5}}
CASES = UPDATE_CASES | {
    "action value": ("Walk-v0", ACTION_VALUE),
    "replayed states": ("Walk-v0", merge(ACTION_VALUE, {"action_value": {"replayed_states": 40}})),
    "discrete action value": ("Masked-v0", ACTION_VALUE),
    "thin curvature": ("Walk-v0", {"trust_region": {"curvature_fraction": 0.5}}),
}


def twin_on(one, device, settings):
    policy = one.policy
    custom = settings.get("network")
    blank = Policy(
        policy.observation_space, policy.action_space, policy.masked, policy.settings, custom
    )
    twin = Agent(blank, custom, torch.device(device))
    twin.load_state_dict({name: t.to(device) for name, t in one.agent.state_dict().items()})
    if twin.estimator.replay:
        twin.estimator.replay.append(one.replay.span(0, one.replay.end))
    return twin


class OnlyMeta(TorchDispatchMode):
    """Lets an update run on the meta device, and fails on any operation that mixes in the CPU.

    Meta tensors hold no data, so whatever the host reads from one is made up.
    """

    def __init__(self):
        super().__init__()
        self.reads = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operation.__name__.split(".")[0]
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        if not any(tensor.is_meta for tensor in tensors):
            return operation(*args, **kwargs)
        if name == "_local_scalar_dense":
            self.reads += 1
            return (
                torch.ones((), dtype=args[0].dtype).item() / 1000
                if args[0].is_floating_point()
                else 1
            )
        if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
            return torch.full(args[0].shape, 1e-3)
        strays = [tensor for tensor in tensors if not tensor.is_meta and tensor.ndim]
        assert name == "copy_" or not strays, f"{operation} was given a CPU tensor"
        if name == "index" and args[1][0] is not None and args[1][0].dtype == torch.bool:
            return args[0]
        return None if name == "_fused_adam_" else operation(*args, **kwargs)


@pytest.mark.parametrize("case", CASES)
def test_no_tensor_is_made_on_the_wrong_device(case, monkeypatch):
    env, settings = CASES[case]
    monkeypatch.setattr(torch.Tensor, "tolist", lambda tensor: [each.item() for each in tensor])
    with trainer(env, threads=1, batch_size=16, critic={"epochs": 1}, **settings) as one:
        advance(one)
        segment = next_segment(one)
        with OnlyMeta():
            step, _ = twin_on(one, "meta", settings).update(segment, context(one))
    assert step.rejection is None


def test_conjugate_gradient_never_makes_the_host_wait():
    with OnlyMeta() as mode:
        conjugate_gradient(lambda v: 2 * v, torch.ones(5, device="meta"), 10, tolerance=0.1)
    assert mode.reads == 0


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_takes_the_cpus_update(case):
    env, settings = CASES[case]
    with trainer(env, threads=1, **settings) as one:
        advance(one, 2)
        segment, twin = next_segment(one), twin_on(one, "cuda", settings)
        steps = [agent.update(segment, context(one))[0] for agent in (one.agent, twin)]
    assert steps[0].rejection is steps[1].rejection is None
    assert steps[1].kl == pytest.approx(steps[0].kl, rel=1e-2)
    assert_close(
        twin.state_dict(), one.agent.state_dict(), check_device=False, atol=2e-3, rtol=2e-3
    )


@needs_gpu
def test_conjugate_gradient_stops_on_a_gpu_without_a_sync():
    root = torch.randn(30, 30, dtype=torch.float64)
    a, b = root @ root.T + torch.eye(30), root[0]
    on_gpu = a.cuda().mv, b.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = conjugate_gradient(*on_gpu, 25, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(tuple(result), tuple(conjugate_gradient(a.mv, b, 25, 0.1)), check_device=False)


@needs_gpu
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("case", ["lstm, image, masks", "action value"])
def test_a_gpu_run_resumes_exactly_and_moves_between_devices(case, workers, fit):
    env, settings = CASES[case]
    settings = settings | {"device": "cuda", "workers": workers, "evaluation": {"episodes": 2}}
    fit(env, run_dir="whole", **settings)
    fit(env, run_dir="broken", callback=lambda update: update.stop(), **settings)
    trpo.fit(resume="broken")
    assert_same_run("whole", "broken")
    for steps, device in [(640, "cpu"), (768, "cuda")]:
        trpo.fit(resume="broken", total_steps=steps, device=device)
    assert saved_steps("broken") == 768
    assert (
        0
        < max(scalars("broken", "trust_region/kl"))
        <= max(scalars("broken", "trust_region/max_kl"))
    )


@needs_gpu
@pytest.mark.parametrize(
    ("env", "kwargs", "device"),
    [("CartPole-v1", {}, "cpu"), ("Recall-v0", {"image": True}, "cuda")],
)
def test_auto_picks_the_gpu_for_large_jobs_only(env, kwargs, device, fit, capsys):
    policy = fit(env, env_kwargs=kwargs, device="auto")
    assert f"device {device}" in capsys.readouterr().err
    assert policy.network.output.weight.is_cpu


@needs_gpu
def test_two_ranks_on_gpus_take_the_step_of_one_cpu(fit):
    fit("tasks:Walk-v0", total_steps=128, run_dir="one")
    torchrun("-m", "trpo.train", *WALK, "device=cuda", "total_steps=128", "run_dir=two")
    assert_same_run("one", "two", tolerance=1e-3, section="agent.policy")
