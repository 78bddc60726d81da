"""Trust Region Policy Optimization.

    policy = trpo.fit("CartPole-v1")
    action, state = policy.predict(observation)

Imports are inside the functions, so that `--help` and wrong settings need not wait for torch.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trpo.errors import RunError, UsageError

if TYPE_CHECKING:
    from gymnasium import Env

    from trpo.models.networks import Custom
    from trpo.models.policy import Policy
    from trpo.run.training import Callback

__all__ = ["RunError", "UsageError", "export_onnx", "fit", "load"]


def fit(
    env: "str | Callable[..., Any] | Env[Any, Any] | None" = None,
    *,
    callback: "Callback | None" = None,
    **settings: Any,
) -> "Policy":
    """Train on a Gymnasium ID, or on what a function returns, and give the policy that ships.

    `settings` are those of `python -m trpo.train`, with groups as dictionaries. `network` and
    `wrappers` may be Python objects. `callback` is given an `Update` after each update. The run
    is written to `policy.run_dir`.
    """
    import gymnasium

    from trpo.run.training import train
    from trpo.run.user_code import UserCode
    from trpo.settings.trees import nested

    if not (env is None or isinstance(env, str | gymnasium.Env) or callable(env)):
        raise UsageError("env must be a Gymnasium ID, an environment, or a function that makes one")
    if callback is not None and not callable(callback):
        raise UsageError(f"callback must be a function that takes an update, not {callback!r:.80}")
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in settings.items()}
    code, given = UserCode.split(nested(given) | ({} if env is None else {"env": env}))
    policy, _ = train(given, code, callback)
    return policy


def load(
    run: str | Path,
    checkpoint: Literal["auto", "latest", "best"] = "auto",
    *,
    network: "Custom | str | None" = None,
    trust_code: bool = False,
) -> "Policy":
    """The policy of a stored run, on the CPU. It needs no environment.

    `auto` is the final policy, unless the run found its best clearly better.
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
