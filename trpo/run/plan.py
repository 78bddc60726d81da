"""From what the user gave to everything that a run needs, with nothing written yet."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gymnasium import spaces

from trpo.compute.ranks import Ranks
from trpo.environments.factory import EnvFactory
from trpo.environments.interface import Interface
from trpo.environments.masks import MaskReader, mask_leaves
from trpo.environments.observations import ObservationReader
from trpo.environments.registry import find_spec
from trpo.environments.spaces import leaves
from trpo.errors import UsageError
from trpo.models.encoder import Encoder
from trpo.models.networks import SMALLEST_NATURE_SIDE, Custom
from trpo.rollout.probe import Findings, probe
from trpo.run import folders
from trpo.run.user_code import UserCode, require_trust
from trpo.settings import layers
from trpo.settings.files import with_file
from trpo.settings.layers import packaged
from trpo.settings.schema import Settings
from trpo.settings.trees import Layer, dotted
from trpo.storage.checkpoint import Checkpoint
from trpo.storage.files import has_checkpoint

# For memory in a lone environment, whose share of a batch would be too long a sequence.
SEQUENCE_LENGTH = 64


@dataclass(frozen=True)
class Plan:
    settings: Settings
    findings: Findings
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


def make_plan(given: Layer, code: UserCode, ranks: Ranks, stack: ExitStack) -> Plan:
    """A resumed run's folder is locked here, until `stack` closes."""
    typed, given, home = given, with_file(given), Path.cwd()
    asked = layers.settings_from(given)
    if typed.get("config") and has_checkpoint(Path(typed["config"]).parent):
        # A run's own config.yaml is part of a stored run, and can't vouch for the code it names.
        require_trust(asked, typed)
    given = given | {"trust_code": asked.trust_code}

    # Files are read before any of the user's code runs.
    folder, start = ranks.on_first(lambda: folders.to_resume(asked)), asked.init_from
    stored = home / (folder or "")
    resumed = ranks.on_first(lambda: folders.reopen(stored, stack)) if folder else None
    pretrained = ranks.on_first(lambda: Checkpoint.read(start)) if start and not folder else None
    if "env" in given and code.env is None:
        module, colon, _ = asked.env.rpartition(":")
        given["env"] = module + colon + find_spec(asked.env).id
    if resumed:
        plan = _resumed_plan(resumed, given, code, stack)
    else:
        plan = new_plan(given, code, stack, pretrained, ranks.count)
    folder = folder or ranks.on_first(lambda: folders.for_new_run(plan.settings, home))
    settings = replace(plan.settings, run_dir=str(folder))
    return replace(plan, folder=home / folder, settings=settings)


def _probe(settings: Settings, code: UserCode, stack: ExitStack) -> Findings:
    needs_copies = settings.num_envs > 1 or settings.evaluation.episodes > 0
    seeks_end = bool(packaged(f"{settings.estimator}/endless"))
    return probe(code.factory(settings), stack, needs_copies, seeks_end)


def _require_copies(findings: Findings, settings: Settings) -> None:
    if findings.only_one and settings.num_envs > 1:
        raise UsageError(
            f"a second copy of {settings.env} could not be made ({findings.only_one}); "
            "num_envs=1 trains and evaluates in one"
        )


def _resumed_plan(resumed: Checkpoint, given: Layer, code: UserCode, stack: ExitStack) -> Plan:
    settings = layers.resumed_settings(resumed.settings, given)
    require_trust(settings, given)
    findings = _probe(settings, code, stack)
    resumed.interface.require_same(findings.interface)
    _require_copies(findings, settings)
    masked = resumed.interface.masked or findings.interface.masked
    findings = replace(findings, interface=findings.interface._replace(masked=masked))
    origin = f"resumed at step {resumed.progress.steps:,}"
    return Plan(settings, findings, code.custom(settings), origin, resumed=resumed)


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
    findings = _probe(layers.settings_from(packaged(presets[0]), given), code, stack)
    _require_trainable(findings)
    if pretrained:
        pretrained.interface.require_same(findings.interface)

    kinds = _kinds(findings.factory, findings.interface)
    names = [f"spaces/{kind}" for kind in kinds]
    own = ["defaults", "endless" if findings.is_endless else "", kinds[0]]
    names += [*(f"{asked.estimator}/{name}" for name in own), presets[0]]
    names += ["spaces/network"] * (asked.network is not None)
    names += ["spaces/memory"] * (asked.policy.memory != "none")
    inherited = [packaged(name) for name in (*names, presets[1])]
    is_lone = findings.factory.is_sequential or findings.only_one
    if is_lone and not findings.copy_failed and asked.backend in ("auto", "gymnasium"):
        length = SEQUENCE_LENGTH if asked.policy.memory != "none" else None
        inherited.append({"num_envs": ranks, "policy": {"sequence_length": length}})
    settings = layers.new_settings(inherited, given)
    _require_copies(findings, settings)

    applied = " and ".join(f"{name}.yaml" for name in presets if packaged(name))
    origin = f"preset {applied}" if applied else "no preset, defaults chosen from the spaces"
    plan = Plan(settings, findings, code.custom(settings), origin, pretrained=pretrained)
    return replace(plan, has_given_noise="policy.log_std" in dict(dotted(given)))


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


def _kinds(factory: EnvFactory, interface: Interface) -> list[str]:
    """Which files of configs/spaces apply."""
    actions = leaves(interface.action_space, "action")
    has_box = any(isinstance(leaf.space, spaces.Box) for leaf in actions)
    kinds = ["continuous" if has_box else "discrete"]
    if shapes := Encoder(interface.observation_space, normalize=False).image_shapes:
        is_screen = any(min(shape[1:]) >= SMALLEST_NATURE_SIDE for shape in shapes)
        kinds.append("screen" if is_screen else "grid")
    return kinds + ["atari"] * factory.is_atari
