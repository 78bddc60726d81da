"""Making a run's environment for the first time, to find out what kind of program it is."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from trpo.compute.seeding import seed_global_generators
from trpo.environments.factory import EnvFactory
from trpo.environments.faults import Fault, reset
from trpo.environments.interface import Interface, is_vector, unwrapped
from trpo.environments.tensors import device_of
from trpo.errors import FAILURES, RunError, UsageError
from trpo.rollout.findings import Findings
from trpo.rollout.independence import examine, running_normalizer
from trpo.rollout.survey import RandomPlayer, Survey, require_keys, survey


class Needs(NamedTuple):
    """What a run asks of its environment."""

    copies: bool = True
    members: int = 1
    """For an ID that has only a vector environment."""
    budget: int = 0
    """The run's steps, if the task is to be surveyed."""
    keys: Sequence[str] = ()
    steps_to_end: int = 0
    """An episode must end within these, unless there is a time limit."""


def probe(factory: EnvFactory, stack: ExitStack, needs: Needs) -> Findings:
    """An environment of which there is only one stays open until `stack` closes."""
    make, needs_copies = factory.make, needs.copies
    if factory.is_vector_only:
        make = partial(
            factory.make_vector, factory.choose_backend("native"), [0] * needs.members, 1
        )
    with ExitStack() as opened:
        seed_global_generators("probe")
        opened.callback(factory.release, env := make())
        interface, observation = _start(factory, env)
        findings = Findings(factory, interface, statistics_wrapper=running_normalizer(env))
        findings = replace(findings, unseen_keys=tuple(needs.keys))
        if is_vector(env):
            findings = _hold_vector(
                findings, env, observation, make if needs_copies else None, opened
            )
            if findings.factory.members:
                stack.push(opened.pop_all())
            return findings
        if factory.is_atari:
            return findings
        other = None
        if needs_copies:
            try:
                seed_global_generators("probe")
                other = factory.make()
                if unwrapped(other) is unwrapped(env):
                    # It is the caller's own object, and so is not for us to close.
                    opened.pop_all()
                    findings, other = replace(findings, only_one="its copies are one object"), None
                else:
                    opened.callback(factory.release, other)
                    _start(factory, other)
            except (UsageError, RunError) as error:
                findings, other = replace(findings, only_one=str(error), copy_failed=True), None

        # Training will meet any fault again, and can then say where it was and save the run.
        with suppress(Fault):
            findings = examine(findings, env, other)
            findings = _survey(findings, env, needs)
        if change := findings.interface.change(Interface.of(env)):
            raise UsageError(f"the spaces of {factory.name} change as it runs: {change}")
        if findings.only_one or not needs_copies:
            stack.push(opened.pop_all())
            findings = replace(findings, factory=replace(findings.factory, instance=env))
        return findings


def probe_for_evaluation(
    factory: EnvFactory, interface: Interface, stack: ExitStack, needs: Needs
) -> EnvFactory:
    """How to make an environment that a policy trained elsewhere is to play in."""
    findings = probe(factory, stack, needs)
    if change := interface.change(findings.interface):
        raise UsageError(f"can't evaluate in {factory.name}: {change}")
    return findings.factory


def _hold_vector(
    findings: Findings,
    env: Any,
    observation: Any,
    make: Callable[[], Any] | None,
    opened: ExitStack,
) -> Findings:
    """A simulator of tensors is taken to allow no second one in its process."""
    factory, spare = findings.factory, None
    device = device_of(findings.interface.observation_space, observation)
    if make and not device:
        with suppress(UsageError, RunError):
            if unwrapped(other := make()) is unwrapped(env):
                # It is the caller's own object, and so is not for us to close.
                opened.pop_all()
            else:
                opened.callback(factory.release, other)
                _start(factory, other)
                spare = other
    if spare is not None and factory.is_vector_only:
        return findings
    members = int(getattr(env, "num_envs", None) or env.unwrapped.num_envs)
    # Isaac Lab and mjlab have their own name for a time limit.
    limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    limit = limit or getattr(unwrapped(env), "max_episode_length", None)
    held = replace(factory, instance=env, members=members, device=device)
    return replace(findings, factory=held, spare=spare, survey=Survey(limit and int(limit)))


def _survey(findings: Findings, env: Any, needs: Needs) -> Findings:
    task = findings.factory, findings.interface, env
    if needs.budget:
        findings = replace(findings, survey=survey(*task, needs.budget))
    if needs.keys:
        has_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        player = RandomPlayer(*task, findings.survey.action_range)
        unseen = require_keys(player, needs.keys, 0 if has_limit else needs.steps_to_end)
        findings = replace(findings, unseen_keys=tuple(unseen))
    return findings


def _start(factory: EnvFactory, env: Any) -> tuple[Interface, Any]:
    try:
        observation, _ = reset(env, seed=0)
    except FAILURES as error:
        raise RunError(f"{factory.name} failed on reset: {Fault.of(None, error)}") from error
    return Interface.of(env), observation
