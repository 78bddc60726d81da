"""From what the user gave to everything that a run needs, with nothing written yet."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gymnasium import spaces

from trpo.compute.ranks import Ranks
from trpo.environments.factory import EnvFactory
from trpo.environments.interface import Interface, unwrapped
from trpo.environments.masks import MaskReader, mask_leaves
from trpo.environments.observations import ObservationReader
from trpo.environments.registry import find_spec
from trpo.environments.spaces import leaves
from trpo.errors import UsageError
from trpo.models.encoder import Encoder
from trpo.models.networks import SMALLEST_NATURE_SIDE, Custom
from trpo.rollout.findings import Findings
from trpo.rollout.probe import Needs, probe, probe_for_evaluation
from trpo.rollout.survey import ENDLESS_STEPS, MOST_STEPS
from trpo.run import folders
from trpo.run.recipe import Task, recipe
from trpo.run.user_code import UserCode, require_trust
from trpo.settings import layers
from trpo.settings.files import read_settings, with_file
from trpo.settings.layers import packaged
from trpo.settings.schema import Settings
from trpo.settings.trees import Layer, dotted, merge
from trpo.storage.checkpoint import Checkpoint
from trpo.storage.files import has_checkpoint

# For memory in a lone environment, whose share of a batch would be too long a sequence.
SEQUENCE_LENGTH = 64


@dataclass(frozen=True)
class Plan:
    settings: Settings
    findings: Findings
    evaluated_in: EnvFactory
    custom: Custom | None
    origin: str
    """Where the settings came from, in words."""
    folder: Path = Path()
    """Absolute, since an environment may change the working folder."""
    resumed: Checkpoint | None = None
    pretrained: Checkpoint | None = None
    """What `init_from` names."""
    has_given_noise: bool = False

    @property
    def factory(self) -> EnvFactory:
        return self.findings.factory

    @property
    def interface(self) -> Interface:
        return self.findings.interface

    @property
    def shares_environment(self) -> bool:
        """Whether evaluation has to borrow the one environment that there is."""
        ours, theirs = self.factory.instance, self.evaluated_in.instance
        return ours is not None and unwrapped(ours) is unwrapped(theirs)


def with_trusted_file(typed: Layer) -> Layer:
    asked = layers.settings_from(given := with_file(typed))
    if typed.get("config") and has_checkpoint(Path(typed["config"]).parent):
        # A run's own config.yaml is part of a stored run, and can't vouch for the code it names.
        require_trust(asked, typed)
        given = merge(layers.lacking(read_settings(Path(typed["config"]).expanduser())), given)
    return given | {"trust_code": asked.trust_code}


def make_plan(given: Layer, code: UserCode, ranks: Ranks, stack: ExitStack) -> Plan:
    """A resumed run's folder is locked here, until `stack` closes."""
    given, home = with_trusted_file(given), Path.cwd()
    asked = layers.settings_from(given)

    # Files are read before any of the user's code runs.
    folder, start = ranks.on_first(lambda: folders.to_resume(asked)), asked.init_from
    stored = home / (folder or "")
    resumed = ranks.on_first(lambda: folders.reopen(stored, stack)) if folder else None
    pretrained = ranks.on_first(lambda: Checkpoint.read(start)) if start and not folder else None
    if "env" in given and code.env is None:
        module, colon, _ = asked.env.rpartition(":")
        given["env"] = module + colon + find_spec(asked.env).id
    if resumed:
        plan = _resumed_plan(resumed, given, code, stack, ranks.count)
    else:
        plan = new_plan(given, code, stack, pretrained, ranks.count)
    folder = folder or ranks.on_first(lambda: folders.for_new_run(plan.settings, home))
    settings = replace(plan.settings, run_dir=str(folder))
    return replace(plan, folder=home / folder, settings=settings)


def _probe(
    settings: Settings, code: UserCode, stack: ExitStack, ranks: int, budget: int = 0
) -> Findings:
    own, has_costs = settings.evaluation, bool(settings.constraints)
    lends_copies = own.episodes > 0 and not own.has_own_environment
    # The evaluation's metric need not come in training, if that has another environment.
    named = {*settings.metrics, *settings.constraints}
    needs = Needs(
        copies=settings.num_envs > 1 or lends_copies,
        members=max(1, settings.num_envs // ranks),
        budget=budget,
        keys=[k for k in settings.required_keys if k in named or not own.has_own_environment],
        steps_to_end=has_costs * min(ENDLESS_STEPS, max(MOST_STEPS, settings.total_steps // 8)),
    )
    return probe(code.factory(settings), stack, needs)


def _evaluation_factory(
    settings: Settings, findings: Findings, code: UserCode, stack: ExitStack
) -> EnvFactory:
    own = settings.evaluation
    if own.has_own_environment and own.episodes:
        keys = [key for key in settings.required_keys if key in (own.metric, *settings.constraints)]
        needs = Needs(members=own.episodes, keys=keys)
        factory = code.evaluation_factory(settings)
        return probe_for_evaluation(factory, findings.interface, stack, needs)
    spare = findings.spare
    return findings.factory if spare is None else replace(findings.factory, instance=spare)


def _require_copies(findings: Findings, settings: Settings, ranks: int) -> None:
    if (members := findings.factory.members) and members * ranks != settings.num_envs:
        raise UsageError(
            f"{settings.env} is a vector of {members:,} environments, so num_envs can't be "
            f"{settings.num_envs:,}; its size sets num_envs"
        )
    if findings.only_one and settings.num_envs > 1:
        raise UsageError(
            f"a second copy of {settings.env} could not be made ({findings.only_one}); "
            "num_envs=1 trains and evaluates in one"
        )


def _resumed_plan(
    resumed: Checkpoint, given: Layer, code: UserCode, stack: ExitStack, ranks: int
) -> Plan:
    settings = layers.resumed_settings(resumed.settings, given)
    require_trust(settings, given)
    findings = _probe(settings, code, stack, ranks)
    resumed.interface.require_same(findings.interface)
    _require_copies(findings, settings, ranks)
    masked = resumed.interface.masked or findings.interface.masked
    findings = replace(findings, interface=findings.interface._replace(masked=masked))
    origin = f"resumed at step {resumed.progress.steps:,}"
    evaluated_in = _evaluation_factory(settings, findings, code, stack)
    return Plan(settings, findings, evaluated_in, code.custom(settings), origin, resumed=resumed)


def new_plan(
    given: Layer,
    code: UserCode,
    stack: ExitStack,
    pretrained: Checkpoint | None = None,
    ranks: int = 1,
) -> Plan:
    if pretrained:
        given = layers.with_architecture(pretrained.settings, given)
    asked = layers.settings_from(given)
    has_preset = code.env is None and asked.preset == "auto"
    env_id = find_spec(asked.env).id if has_preset else ""
    presets = [f"env/{env_id}", f"{asked.estimator}/{env_id}"]
    asked = layers.settings_from(*map(packaged, presets), given)
    layers.require_metrics(asked)
    wants_survey = asked.recipe == "auto" or bool(packaged(f"{asked.estimator}/safe"))
    findings = _probe(asked, code, stack, ranks, asked.total_steps * wants_survey)
    _require_trainable(findings)
    if pretrained:
        pretrained.interface.require_same(findings.interface)

    task, (actions, *images) = _task(findings, asked), _kinds(findings, asked)
    names = [f"spaces/{actions}", f"{asked.estimator}/defaults"]
    names += [f"{asked.estimator}/safe"] * task.is_safe
    names += [*(f"spaces/{kind}" for kind in images), f"{asked.estimator}/{actions}", *presets]
    names += ["spaces/network"] * (asked.network is not None)
    names += ["spaces/memory"] * (asked.policy.memory != "none")
    names += [f"constraints/{actions}"] * bool(asked.constraints)
    inherited = [packaged(name) for name in names]
    if members := findings.factory.members:
        inherited.append({"num_envs": members * ranks})
    is_lone = findings.factory.is_sequential or findings.only_one
    if is_lone and not findings.copy_failed and asked.backend in ("auto", "gymnasium"):
        length = SEQUENCE_LENGTH if asked.policy.memory != "none" else None
        inherited.append({"num_envs": ranks, "policy": {"sequence_length": length}})
    can_stagger = findings.factory.choose_backend(asked.backend) == "gymnasium" and not is_lone
    if not can_stagger:
        if asked.stagger_steps:
            raise UsageError("stagger_steps needs independent copies, on backend=gymnasium")
        inherited.append({"stagger_steps": 0})
    if layers.settings_from(*inherited, given).recipe == "auto":
        # It replaces what follows from the kind of action alone.
        inherited.insert(1, recipe(task, merge(*inherited[1:], given)))
    settings = layers.new_settings(inherited, given)
    _require_copies(findings, settings, ranks)
    evaluated_in = _evaluation_factory(settings, findings, code, stack)

    applied = " and ".join(f"{name}.yaml" for name in presets if packaged(name))
    origin = f"preset {applied}" if applied else "no preset, defaults chosen for the task"
    plan = Plan(settings, findings, evaluated_in, code.custom(settings), origin)
    has_given_noise = "policy.log_std" in dict(dotted(given))
    return replace(plan, pretrained=pretrained, has_given_noise=has_given_noise)


def _require_trainable(findings: Findings) -> None:
    if wrapper := findings.statistics_wrapper:
        raise UsageError(
            f"the wrapper {wrapper} keeps running statistics, which would differ in each copy, "
            "falsify the scores and be missing from the saved policy; remove it, since trpo "
            "normalises observations and returns itself"
        )
    observations, actions, _ = findings.interface
    found = [ObservationReader(observations).leaves[index] for index in mask_leaves(observations)]
    size, needed = sum(one.blank.size for one in found), MaskReader(actions).size
    if found and needed and size != needed:
        raise UsageError(
            f"{found[0].leaf.name} has {size} entries, but a mask for {actions} needs {needed}: "
            "one for each value of each discrete entry. Rename it if it is no mask"
        )


def _task(findings: Findings, settings: Settings) -> Task:
    encoder = Encoder(findings.interface.observation_space, settings)
    inputs = sum(encoder.widths) + sum(map(math.prod, encoder.image_shapes))
    actions = [leaf.space for leaf in leaves(findings.interface.action_space, "action")]
    real = sum(math.prod(space.shape) for space in actions if isinstance(space, spaces.Box))
    is_vector, has_costs = bool(findings.factory.members), bool(settings.constraints)
    return Task(inputs, real, findings.survey, settings.total_steps, is_vector, has_costs)


def _kinds(findings: Findings, settings: Settings) -> list[str]:
    """Which files of configs/spaces apply: one for the actions, and then any for images."""
    factory, interface = findings.factory, findings.interface
    actions = leaves(interface.action_space, "action")
    has_box = any(isinstance(leaf.space, spaces.Box) for leaf in actions)
    kinds = ["continuous" if has_box else "discrete"]
    if shapes := Encoder(interface.observation_space, settings).image_shapes:
        is_screen = any(min(shape[1:]) >= SMALLEST_NATURE_SIDE for shape in shapes)
        kinds.append("screen" if is_screen else "grid")
    return kinds + ["atari"] * factory.is_atari
