"""Trust Region Policy Optimization.

    policy = trpo.fit("CartPole-v1")
    action, state = policy.predict(observation)

Imports are inside the functions, so that `--help` and wrong settings need not wait for torch.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from trpo.errors import RunError, UsageError

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.vector import VectorEnv

    from trpo.models.networks import Custom
    from trpo.models.policy import Policy
    from trpo.run.callbacks import Callback

    Environment = str | Callable[..., Any] | Env[Any, Any] | VectorEnv[Any, Any, Any] | None
    Callbacks = Callback | Sequence[Callback] | None

__all__ = ["RunError", "UsageError", "export_onnx", "fit", "load"]


@overload
def fit(
    env: "Environment" = ..., *, callback: "Callbacks" = ..., seeds: None = ..., **settings: Any
) -> "Policy": ...
@overload
def fit(
    env: "Environment" = ..., *, callback: "Callbacks" = ..., seeds: Iterable[int], **settings: Any
) -> "list[Policy]": ...
def fit(env: "Environment" = None, *, callback: "Callbacks" = None, **settings: Any) -> Any:
    """Train on a Gymnasium ID, or on what a function returns, and give the policy that ships.

    `settings` are those of `python -m trpo.train`, with groups as dictionaries. `network` and
    `wrappers` may be Python objects. Each `callback` is given an `Update` after each update. The
    run is written to `policy.run_dir`. With `seeds`, the result is a list of policies.
    """
    from dataclasses import replace

    from trpo.run.seeds import train_seeds
    from trpo.run.user_code import UserCode, is_environment
    from trpo.settings.trees import nested

    if not (env is None or isinstance(env, str) or is_environment(env) or callable(env)):
        raise UsageError("env must be a Gymnasium ID, an environment, or a function that makes one")
    callbacks = (
        callback if isinstance(callback, list | tuple) else [callback] * (callback is not None)
    )
    if isinstance(named := settings.get("callbacks"), list | tuple):
        callbacks = [*callbacks, *filter(callable, named)]
        settings["callbacks"] = [one for one in named if not callable(one)]
    for one in callbacks:
        if not callable(one):
            raise UsageError(f"callback must be a function that takes an update, not {one!r:.80}")
    if isinstance(settings.get("seeds"), range):
        settings["seeds"] = list(settings["seeds"])
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
    code, given = UserCode.split(nested(given) | ({} if env is None else {"env": env}))
    results = train_seeds(given, replace(code, callbacks=callbacks))  # type: ignore[arg-type]
    return results[0].policy or [
        load(one.folder, network=code.network, trust_code=True) for one in results
    ]


def load(
    run: str | Path,
    checkpoint: str = "auto",
    *,
    network: "Custom | str | None" = None,
    trust_code: bool = False,
) -> "Policy":
    """The policy of a stored run, on the CPU. It needs no environment.

    `auto` is the final policy, unless the run found its best clearly better. The others are
    `latest`, `best` and any that a callback saved.
    A run with its own network needs that `network` again, or `trust_code` to import it by name.
    """
    from trpo.run.user_code import stored_policy
    from trpo.storage.checkpoint import Checkpoint

    policy = stored_policy(Checkpoint.read(run, checkpoint), network, trust_code)
    policy.run_dir = Path(run)
    return policy


def export_onnx(policy: "Policy", output: str | Path) -> None:
    """Write `policy` as one ONNX file, from raw observations to ready actions."""
    from trpo.storage.onnx import write_onnx

    write_onnx(policy, str(output))
