"""What an estimator is: it turns a batch into the surrogate that the policy step maximises."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.errors import RunError
from trpo.learning.batch import Batch
from trpo.learning.replay import Replay
from trpo.learning.states import Rows, States
from trpo.models.policy import Policy
from trpo.models.stored import StoredModule

# From a new policy at some rows to each row's part of the surrogate L.
Gains = Callable[[Joint], Tensor]
# From the old policy at some rows to the gains there.
GainsAt = Callable[[Joint, Rows], Gains]


class Context(NamedTuple):
    """What an update is given besides its batch."""

    resources: Resources
    seeds: Callable[[str], int]
    """From the name of a purpose to its seed in this update."""
    progress: float
    """The share of the budget that is spent."""
    rest: str | None = None
    """Why the batch is only to be measured, if it is."""
    episode_length: float = 1.0


class Term(NamedTuple):
    """One sum in the surrogate."""

    states: States
    gains: GainsAt


class Estimate(NamedTuple):
    terms: list[Term]
    """The first is over the batch's own steps."""
    finish: Callable[[], dict[str, float]]
    """Waits for the critics, which learn while the policy steps, and gives their statistics."""


class Estimator(StoredModule):
    """It is built from a policy on the CPU, the user's network if there is one, and a device."""

    replay: Replay | None = None
    """Experience that it keeps, and that is saved beside its tensors."""

    def estimate(self, policy: Policy, batch: Batch, context: Context) -> Estimate:
        raise NotImplementedError

    @staticmethod
    def memory_needs(policy: Policy) -> dict[str, int]:
        """The bytes that it will keep, by the setting that governs them."""
        return {}


def finite_loss(loss: Tensor, group: str) -> float:
    if not math.isfinite(value := loss.item()):
        raise RunError(f"the critic diverged; lower {group}.learning_rate")
    return value
