"""The type and range of every setting. configs/defaults.yaml holds their values and meanings.

A value here is for stored runs that are older than the setting: it is how those runs behaved.
"""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, Len, Lt
from pydantic import BeforeValidator

from trpo.settings.trees import flattened, merge

RETURN, LENGTH, SUCCESS = "return", "length", "is_success"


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
Reduction = Literal["sum", "mean", "last", "max", "min"]
Wrappers = tuple[str | dict[str, Any], ...]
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
    relative_damping: bool = False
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
    min_log_std: LogStd | None = None
    final_min_log_std: LogStd | None = None
    final_max_log_std: LogStd | None = None
    sticky_noise: Annotated[Number, Ge(0), Lt(1)] = 0.0
    final_sticky_noise: Annotated[Number, Ge(0), Lt(1)] | None = None
    action_range: Positive | None = None
    observation_keys: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class CriticSettings(Validated):
    hidden_sizes: tuple[Count, ...]
    activation: Activation
    layer_norm: bool
    epochs: Count
    minibatch_size: Count
    learning_rate: Positive
    final_learning_rate: Positive | None = None
    refresh_targets: bool = False
    forgetting: Share = 0.0
    observation_keys: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class ActionValueSettings(Validated):
    hidden_sizes: tuple[Count, ...]
    bins: Annotated[Count, Ge(11), Le(1001)] | None = None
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
    deterministic: bool = True
    metric: str = RETURN
    env: str | None = None
    env_kwargs: dict[str, Any] | None = None
    wrappers: Wrappers | None = None

    @property
    def has_own_environment(self) -> bool:
        return (self.env, self.env_kwargs or None, self.wrappers) != (None, None, None)


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Validated):
    every: Count | None


@dataclass(frozen=True, kw_only=True)
class Settings(Validated):
    env: str
    env_kwargs: dict[str, Any]
    wrappers: Wrappers
    network: str | None
    preset: Literal["auto", "none"]
    recipe: Literal["auto", "none"] = "none"
    metrics: Annotated[dict[str, Reduction], BeforeValidator(flattened)] = field(
        default_factory=dict
    )
    constraints: Annotated[dict[str, Number], BeforeValidator(flattened)] = field(
        default_factory=dict
    )
    callbacks: tuple[str, ...] = ()
    trackers: tuple[Literal["wandb", "mlflow"], ...] = ()
    seed: Natural
    seeds: Annotated[tuple[Natural, ...], Len(1, 10_000)] | None = None
    total_steps: Count
    stop_at_return: Number | None
    run_dir: Text | None
    resume: Text | None
    init_from: Text | None
    trust_code: bool
    num_envs: Annotated[Count, Le(2**20)]
    batch_size: Count
    stagger_steps: Natural = 0
    workers: Annotated[Count, Le(2**10)] | Literal["auto"]
    threads: Annotated[Count, Le(2**12)] | Literal["auto"]
    backend: Literal["auto", "gymnasium", "native", "envpool"]
    device: str
    gamma: Share
    gae_lambda: Share
    max_gamma: Share | None = None
    max_gae_lambda: Share | None = None
    entropy_bonus: NonNegative
    final_entropy_bonus: NonNegative | None = None
    log_barrier: NonNegative = 0.0
    final_log_barrier: NonNegative | None = None
    rest_when_solved: bool = False
    rest_without_reward: bool = False
    normalize_observations: bool
    largest_table: Annotated[Count, Ge(64)] | None = None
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

    @property
    def for_evaluation(self) -> "Settings":
        """These settings, with the environment that the run is evaluated in."""
        own = self.evaluation
        return replace(
            self,
            env=own.env or self.env,
            env_kwargs=merge(self.env_kwargs, own.env_kwargs or {}),
            wrappers=self.wrappers if own.wrappers is None else own.wrappers,
            evaluation=replace(own, env=None, env_kwargs=None, wrappers=None),
        )

    @property
    def reductions(self) -> dict[str, Reduction]:
        """Every key of `info` that is read, and how an episode's values of it become one."""
        always: dict[str, Reduction] = {SUCCESS: "last"}
        return always | self.metrics | dict.fromkeys(self.constraints, "sum")

    @property
    def required_keys(self) -> list[str]:
        """Those that the environment must give."""
        named = {*self.metrics, *self.constraints, self.evaluation.metric}
        return [key for key in self.reductions if key in named]
