"""From what the user gave to everything that a run needs, with nothing written yet."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from gymnasium import spaces

from trpo.compute.ranks import Ranks
from trpo.environments.factory import EnvFactory, Interface, find_spec
from trpo.environments.spaces import describe, leaves
from trpo.errors import UsageError
from trpo.models.encoder import Encoder
from trpo.models.networks import SMALLEST_NATURE_SIDE, Custom
from trpo.run.user_code import UserCode, require_trust
from trpo.settings import layers as config
from trpo.settings.layers import Layer, packaged
from trpo.settings.schema import Settings
from trpo.storage.checkpoint import Checkpoint
from trpo.storage.files import checkpoint_path, holds_run, locked, new_folder_name


@dataclass(frozen=True)
class Plan:
    settings: Settings
    folder: Path
    factory: EnvFactory
    interface: Interface
    custom: Custom | None
    origin: str
    """Where the settings came from, in words."""
    resumed: Checkpoint | None = None
    pretrained: Checkpoint | None = None
    """What `init_from` names."""


def make_plan(given: Layer, code: UserCode, ranks: Ranks, stack: ExitStack) -> Plan:
    """A resumed run's folder is locked here, until `stack` closes."""
    typed, given = given, config.with_file(given)
    asked = config.settings_from(given)
    if typed.get("config") and checkpoint_path(Path(typed["config"]).parent).exists():
        # A run's own config.yaml is part of a stored run, and can't vouch for the code it names.
        require_trust(asked, typed)
    given = given | {"trust_code": asked.trust_code}
    if "env" in given and code.env is None:
        module, colon, _ = asked.env.rpartition(":")
        given["env"] = module + colon + find_spec(asked.env).id

    folder = ranks.on_first(lambda: _folder_to_resume(asked))
    if folder is None:
        path = asked.init_from
        plan = new_plan(
            given, code, ranks.on_first(lambda: Checkpoint.read(path)) if path else None
        )
        folder = ranks.on_first(lambda: _new_folder(plan.settings))
    else:
        plan = _resumed_plan(ranks.on_first(lambda: _open(folder, stack)), given, code)
    return replace(plan, folder=folder, settings=replace(plan.settings, run_dir=str(folder)))


def _folder_to_resume(asked: Settings) -> Path | None:
    own = None if asked.run_dir is None else Path(asked.run_dir).expanduser()
    if asked.resume == "auto":
        if own is None:
            raise UsageError("resume=auto needs run_dir=, the folder to start or continue")
        return own if checkpoint_path(own).is_file() else None
    if asked.resume is None:
        return None
    folder = Path(asked.resume).expanduser()
    if not checkpoint_path(folder).is_file():
        raise UsageError(f"there is no run to resume at {folder}; resume= takes a run's folder")
    if own is not None and own.resolve() != folder.resolve():
        raise UsageError(
            "a run resumes in its own folder; leave run_dir out, or copy the run first"
        )
    return folder


def _open(folder: Path, stack: ExitStack) -> Checkpoint:
    stack.enter_context(locked(folder))
    return Checkpoint.read(folder)


def _new_folder(settings: Settings) -> Path:
    if settings.run_dir is None:
        return new_folder_name(settings.env)
    require_unused(folder := Path(settings.run_dir).expanduser())
    return folder


def require_unused(folder: Path) -> None:
    if holds_run(folder):
        raise UsageError(
            f"{folder} already holds a run; continue it with resume=auto, or choose another run_dir"
        )


def _resumed_plan(resumed: Checkpoint, given: Layer, code: UserCode) -> Plan:
    settings = config.resumed_settings(resumed.settings, given)
    require_trust(settings, given)
    factory = code.factory(settings)
    require_same_spaces(resumed.interface, interface := factory.probe())
    origin = f"resumed at step {resumed.progress.steps:,}"
    return Plan(settings, Path(), factory, interface, code.custom(settings), origin, resumed)


def require_same_spaces(stored: Interface, present: Interface) -> None:
    for role in ("observation", "action"):
        old, new = (getattr(interface, f"{role}_space") for interface in (stored, present))
        # An observation's bounds mean nothing to the policy, and may depend on env_kwargs.
        essentials = [
            [
                (leaf.path, describe(leaf.space) | ({} if role == "action" else _NO_BOUNDS))
                for leaf in leaves(space, role)
            ]
            for space in (old, new)
        ]
        if essentials[0] != essentials[1]:
            raise UsageError(f"the run's {role} space is {old}, but this environment's is {new}")


_NO_BOUNDS = {"low": None, "high": None}


def new_plan(given: Layer, code: UserCode, pretrained: Checkpoint | None = None) -> Plan:
    if pretrained:
        given = config.with_architecture(pretrained.settings, given)
    asked = config.settings_from(given)
    has_preset = code.env is None and asked.preset == "auto"
    env_id = find_spec(asked.env).id if has_preset else ""
    presets = [f"env/{env_id}", f"{asked.estimator}/{env_id}"]
    factory = code.factory(config.settings_from(packaged(presets[0]), given))
    interface = factory.probe()
    if pretrained:
        require_same_spaces(pretrained.interface, interface)

    names = [f"spaces/{kind}" for kind in _kinds(factory, interface)]
    names += [f"{asked.estimator}/defaults", presets[0]]
    names += ["spaces/network"] * (asked.network is not None)
    names += ["spaces/memory"] * (asked.policy.memory != "none")
    names.append(presets[1])
    settings = config.new_settings([packaged(name) for name in names], given)
    applied = " and ".join(f"{name}.yaml" for name in presets if packaged(name))
    origin = f"preset {applied}" if applied else "no preset, defaults chosen from the spaces"
    return Plan(
        settings, Path(), factory, interface, code.custom(settings), origin, pretrained=pretrained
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
