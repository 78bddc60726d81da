"""Bringing the observation statistics up to date, within the trust region."""

from collections.abc import Callable, Sequence

import torch

from trpo.compute.resources import Resources
from trpo.distributions import Joint
from trpo.learning.batch import Batch
from trpo.learning.states import States
from trpo.models.networks import Network
from trpo.models.observation_statistics import ObservationNormalizer, Transform
from trpo.models.policy import Policy

# A change this small, in deviations, is tried on a sample of the batch first.
SLIGHT_CHANGE, SAMPLE_ROWS, SAMPLE_MARGIN = 0.05, 128, 10
HALVINGS = 12
Move = tuple[ObservationNormalizer, Transform, Transform]


def warm_normalizers(policy: Policy, batch: Batch, resources: Resources) -> None:
    """A new policy ignores its input, so this cannot move it: the batch stays on-policy."""
    _move(_measure(policy, batch, resources), 1)


@torch.no_grad()
def refresh_normalizers(
    policy: Policy, networks: Sequence[Network], batch: Batch, resources: Resources, max_kl: float
) -> float:
    """Move towards the new statistics as far as `max_kl` allows, and give the KL of that move."""
    if not (moves := _measure(policy, batch, resources)):
        return 0.0
    distances = [(normalizer, start.distance(goal)) for normalizer, start, goal in moves]
    if max((d.mean() if one.is_image else d.max()).item() for one, d in distances) < SLIGHT_CHANGE:
        kl_after = _kl_meter(policy, lambda: batch.sample(policy, SAMPLE_ROWS), moves, resources)
        if (kl := kl_after(1)) * SAMPLE_MARGIN <= max_kl:
            return kl
        _move(moves, 0)
    elif policy.encoder.vector_size:
        # The weights of a feature that has never varied are untrained, and would add noise.
        for network in networks:
            network.ignore(policy.encoder.dormant())

    kl_after = _kl_meter(policy, lambda: batch.visited(policy), moves, resources)
    for halvings in range(HALVINGS):
        if (kl := kl_after(0.5**halvings)) <= max_kl:
            return kl
    _move(moves, 0)
    return 0.0


def _measure(policy: Policy, batch: Batch, resources: Resources) -> list[Move]:
    return [
        (own, own.applied, own.measure(part.samples(batch.at_steps(values)), resources.ranks))
        for part, values in zip(policy.encoder.parts, batch.observations, strict=True)
        if (own := part.normalizer)
    ]


def _move(moves: list[Move], fraction: float) -> None:
    for normalizer, start, goal in moves:
        normalizer.use(start.towards(goal, fraction))


def _kl_meter(
    policy: Policy, encode: Callable[[], States], moves: list[Move], resources: Resources
) -> Callable[[float], float]:
    """A function that makes a fraction of the moves, and gives the KL from the present policy."""

    def evaluate() -> list[tuple[Joint, torch.Tensor]]:
        return [(c.evaluate(policy)[1], c.weights) for c in encode().chunks(resources.chunk_rows)]

    def kl_after(fraction: float) -> float:
        _move(moves, fraction)
        pairs = zip(before, evaluate(), strict=True)
        sums = [torch.stack((old.kl(new).dot(w), w.sum())) for (old, w), (new, _) in pairs]
        kl, weight = resources.ranks.sum(torch.stack(sums).sum(0)).tolist()
        return kl / weight if weight else 0.0

    before = evaluate()
    return kl_after
