"""The type and range of every setting. configs/defaults.yaml holds their values and meanings.

A value here is for stored runs that are older than the setting: it is how those runs behaved.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Lt
from pydantic import BeforeValidator


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number; YAML reads yes, no, on and off as true and false")
    return value


def _as_typed(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("text; put it in quotes, or its digits may change")
    return value


Integer = Annotated[int, BeforeValidator(_not_boolean)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Text = Annotated[str, BeforeValidator(_as_typed)]
Count = Annotated[Integer, Gt(0)]
Natural = Annotated[Integer, Ge(0)]
Positive = Annotated[Number, Gt(0)]
NonNegative = Annotated[Number, Ge(0)]
Share = Annotated[Number, Ge(0), Le(1)]
PositiveShare = Annotated[Number, Gt(0), Le(1)]
LogStd = Annotated[Number, Ge(-20), Le(20)]
Activation = Literal["tanh", "relu", "elu", "silu"]
# An estimator's own settings are the group of its name.
EstimatorName = Literal["gae", "action_value"]


class Validated:
    """Tells pydantic, which checks settings at the edge, what to refuse."""

    __pydantic_config__: ClassVar = {
        "extra": "forbid",
        "allow_inf_nan": False,
        "coerce_numbers_to_str": True,
    }


@dataclass(frozen=True, kw_only=True)
class TrustRegionSettings(Validated):
    max_kl: Positive
    final_max_kl: Positive | None
    cg_iterations: Count
    cg_tolerance: Annotated[Number, Ge(0), Lt(1)]
    damping: NonNegative
    curvature_fraction: PositiveShare
    backtrack_factor: Annotated[Number, Gt(0), Lt(1)]
    max_backtracks: Natural


@dataclass(frozen=True, kw_only=True)
class PolicySettings(Validated):
    hidden_sizes: tuple[Count, ...]
    activation: Activation
    memory: Literal["none", "gru", "lstm"]
    memory_size: Annotated[Count, Le(2**13)]
    sequence_length: Count | None = None
    log_std: LogStd
    final_log_std: LogStd | None


@dataclass(frozen=True, kw_only=True)
class CriticSettings(Validated):
    hidden_sizes: tuple[Count, ...]
    activation: Activation
    layer_norm: bool
    epochs: Count
    minibatch_size: Count
    learning_rate: Positive


@dataclass(frozen=True, kw_only=True)
class ActionValueSettings(Validated):
    hidden_sizes: tuple[Count, ...]
    minibatches: Count
    minibatch_size: Count
    learning_rate: Positive
    replay_size: Count
    replayed_states: Natural = 0
    return_steps: Count
    target_rate: PositiveShare
    gae_share: Share


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(Validated):
    every: Count | None
    episodes: Natural
    max_steps: Count | None
    animation: bool


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Validated):
    every: Count | None


@dataclass(frozen=True, kw_only=True)
class Settings(Validated):
    env: str
    env_kwargs: dict[str, Any]
    wrappers: tuple[str | dict[str, Any], ...]
    network: str | None
    preset: Literal["auto", "none"]
    seed: Natural
    total_steps: Count
    stop_at_return: Number | None
    run_dir: Text | None
    resume: Text | None
    init_from: Text | None
    trust_code: bool
    num_envs: Annotated[Count, Le(2**20)]
    batch_size: Count
    workers: Annotated[Count, Le(2**10)] | Literal["auto"]
    threads: Annotated[Count, Le(2**12)] | Literal["auto"]
    backend: Literal["auto", "gymnasium", "native", "envpool"]
    device: str
    gamma: Share
    gae_lambda: Share
    entropy_bonus: NonNegative
    normalize_observations: bool
    clip_rewards: bool
    estimator: EstimatorName
    trust_region: TrustRegionSettings
    policy: PolicySettings
    critic: CriticSettings
    action_value: ActionValueSettings
    evaluation: EvaluationSettings
    checkpoint: CheckpointSettings

    @property
    def segment_length(self) -> int:
        """Steps that each environment takes per update."""
        return -(-self.batch_size // self.num_envs)
