"""The surrogate, the KL and their derivatives for one update.

Each is a weighted sum over rows, so it adds up over terms, chunks, threads and ranks.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trpo.compute.resources import Resources
from trpo.curvature import Product, flat_gradient, hessian_vector_product
from trpo.distributions import Joint
from trpo.learning.estimator import Gains, GainsAt, Term
from trpo.learning.states import Chunk
from trpo.models.networks import trainable
from trpo.models.policy import Policy

Graph = tuple[Tensor, Joint]


class Bonus(NamedTuple):
    """The weights of the terms that keep a policy exploring."""

    entropy: float = 0.0
    log_barrier: float = 0.0

    def added_to(self, gains: Gains, weights: Tensor, new: Joint) -> Tensor:
        total = gains(new)
        for weight, term in ((self.entropy, new.entropy), (self.log_barrier, new.log_barrier)):
            total = total.addcmul(weights, term(), value=weight) if weight else total
        return total


NO_BONUS = Bonus()


class _Old(NamedTuple):
    """The old policy at one chunk."""

    chunk: Chunk
    distribution: Joint
    gains: list[Gains]
    """The surrogate's, and then each cost's."""
    values: list[Tensor]
    graph: Graph | None


class BatchObjective:
    """Make it at the old policy: it records that policy, and the gradient there."""

    def __init__(
        self,
        policy: Policy,
        terms: Sequence[Term],
        resources: Resources,
        bonus: Bonus = NO_BONUS,
        curvature_fraction: float = 1.0,
        seed: int = 0,
        costs: Sequence[GainsAt] = (),
    ) -> None:
        """`costs` are surrogates over the first term's states."""
        self.policy, self.terms, self.resources = policy, terms, resources
        self.bonus, self.fraction, self.seed = bonus, curvature_fraction, seed
        self.parameters, self.costs = trainable(policy), costs
        # The gradient's forward pass serves the curvature too, when both cover the same rows.
        rows = sum(len(term.states.weights) for term in terms)
        self.shares_graphs = curvature_fraction == 1 and rows <= resources.kept_rows
        self.old: list[_Old] = []
        total: Tensor | None = None
        chunks = [(term, one) for term in terms for one in term.states.chunks(resources.chunk_rows)]
        for old, part in resources.threads.map(lambda pair: self._start(*pair), chunks):
            self.old.append(old)
            total = part if total is None else total.add_(part)
        assert total is not None
        gradients, self.entropy = resources.ranks.sum(total).split(len(total) - 1)
        self._gradients = gradients.view(1 + len(costs), -1)

    def _start(self, term: Term, chunk: Chunk) -> tuple[_Old, Tensor]:
        """A chunk's record of the old policy, and its share of the gradient and the entropy."""
        _, distribution = graph = chunk.evaluate(self.policy)
        old = distribution.detach()
        own = term.gains(old, chunk.rows)
        gains: list[Gains] = [partial(self.bonus.added_to, own, chunk.weights)]
        gains += [c(old, chunk.rows) if term is self.terms[0] else _no_gains for c in self.costs]
        values, keeps = [one(distribution) for one in gains], self.shares_graphs or len(gains) > 1
        gradients = [flat_gradient(one.sum(), self.parameters, keep_graph=keeps) for one in values]
        totals = torch.cat((*gradients, old.entropy().dot(chunk.weights)[None]))
        values = [one.detach() for one in values]
        return _Old(chunk, old, gains, values, graph if self.shares_graphs else None), totals

    def gradient(self) -> Tensor:
        return self._gradients[0]

    def cost_gradients(self) -> Tensor:
        return self._gradients[1:]

    def curvature(self) -> Product:
        """Products with the KL's Hessian over `curvature_fraction` of the rows."""
        resources, parts = self.resources, [(old.chunk, old.graph) for old in self.old]
        scale: Tensor | float = 1.0
        if self.fraction < 1:
            draw = resources.chunk_rows, self.fraction, np.random.default_rng(self.seed)
            parts = [
                (one, None) for term in self.terms for one in term.states.sampled_chunks(*draw)
            ]
            whole = torch.stack([term.states.weights.sum() for term in self.terms]).sum()
            picked = torch.stack([chunk.weights.sum() for chunk, _ in parts]).sum()
            scale = (whole / picked).nan_to_num(0, 0)

        def build(part: tuple[Chunk, Graph | None]) -> Product:
            chunk, graph = part
            outputs, distribution = graph or chunk.evaluate(self.policy)
            kl = distribution.detach().kl(distribution).dot(chunk.weights * scale)
            # The KL is least at the old policy, so it is stationary in the distribution's inputs.
            inputs = [outputs, *trainable(self.policy.heads)]
            return hessian_vector_product(kl, self.parameters, stationary_in=inputs)

        # Graphs that would not fit in memory are built again for each product.
        kept = max(1, resources.kept_rows // resources.chunk_rows)
        products = list(resources.threads.map(build, parts[:kept]))
        products += [partial(lambda part, vector: build(part)(vector), one) for one in parts[kept:]]
        return lambda vector: self._sum(lambda product: product(vector), products)

    def measure(self) -> list[float]:
        return self._sum(self._measure, self.old).tolist()

    @torch.no_grad()
    def _measure(self, old: _Old) -> Tensor:
        _, new = old.chunk.evaluate(self.policy)
        pairs = zip(old.gains, old.values, strict=True)
        improvement, *changes = [(gains(new) - value).sum() for gains, value in pairs]
        return torch.stack((improvement, old.distribution.kl(new).dot(old.chunk.weights), *changes))

    def _sum[Item](self, function: Callable[[Item], Tensor], items: Sequence[Item]) -> Tensor:
        total = reduce(Tensor.add_, self.resources.threads.map(function, items))
        return self.resources.ranks.sum(total)


def _no_gains(new: Joint) -> Tensor:
    return torch.zeros_like(new.entropy())
