"""The surrogate, the KL and their derivatives for one batch.

Each is a weighted sum over rows, so it adds up over chunks, threads and ranks.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from trpo.compute.resources import Resources
from trpo.curvature import Product, flat_gradient, hessian_vector_product
from trpo.distributions import Joint
from trpo.learning.batch import Batch, Chunk
from trpo.models.encoder import Features, take
from trpo.models.networks import trainable
from trpo.models.policy import Policy

Item = TypeVar("Item")
# From the policy at some rows, and its likelihood ratios there, to each row's surrogate.
Surrogate = Callable[[Joint, Tensor, Tensor | slice], Tensor]


class _Old(NamedTuple):
    chunk: Chunk
    distribution: Joint
    log_probs: Tensor
    gains: Tensor
    graph: tuple[Tensor, Joint] | None


class BatchObjective:
    """Make it at the old policy: it records that policy, and the gradient there."""

    def __init__(
        self,
        policy: Policy,
        batch: Batch,
        features: Features,
        weights: Tensor,
        surrogate: Surrogate,
        resources: Resources,
        generator: np.random.Generator,
    ) -> None:
        self.policy, self.batch, self.features = policy, batch, features
        self.weights, self.surrogate = weights, surrogate
        self.resources, self.generator = resources, generator
        self.parameters = trainable(policy)
        self.old: list[_Old] = []
        chunks = batch.chunks(resources.chunk_rows)
        self.fraction = policy.settings.trust_region.curvature_fraction
        # The gradient's forward pass serves the curvature too, when both cover the same rows.
        self.shares_graphs = self.fraction == 1 and batch.size <= resources.kept_rows
        total: Tensor | None = None
        for old, part in resources.threads.map(self._start, chunks):
            self.old.append(old)
            total = part if total is None else total.add_(part)
        assert total is not None
        self._gradient, entropy = resources.ranks.sum(total).split(len(total) - 1)
        self.entropy = entropy[0]

    def _start(self, chunk: Chunk) -> tuple[_Old, Tensor]:
        """A chunk's record of the old policy, and its share of the gradient and the entropy."""
        _, distribution = graph = self._forward(chunk)
        old = distribution.detach()
        log_probs = self._log_probs(distribution, chunk)
        gains = self._gains(distribution, log_probs - log_probs.detach(), chunk)
        weights = take(self.weights, chunk.rows)
        gradient = flat_gradient(gains.dot(weights), self.parameters, keep_graph=self.shares_graphs)
        totals = torch.cat((gradient, old.entropy().dot(weights)[None]))
        kept = graph if self.shares_graphs else None
        return _Old(chunk, old, log_probs.detach(), gains.detach(), kept), totals

    def gradient(self) -> Tensor:
        return self._gradient

    def curvature(self) -> Product:
        """Products with the KL's Hessian over `curvature_fraction` of the batch."""
        resources, weights = self.resources, self.weights
        parts = [(old.chunk, old.graph) for old in self.old]
        if self.fraction < 1:
            chunks = self.batch.sampled_chunks(resources.chunk_rows, self.fraction, self.generator)
            picked = torch.stack([take(weights, chunk.rows).sum() for chunk in chunks]).sum()
            weights = weights * (weights.sum() / picked).nan_to_num(0, 0)
            parts = [(chunk, None) for chunk in chunks]

        def build(part: tuple[Chunk, tuple[Tensor, Joint] | None]) -> Product:
            chunk, graph = part
            outputs, distribution = graph or self._forward(chunk)
            kl = distribution.detach().kl(distribution).dot(take(weights, chunk.rows))
            # The KL is least at the old policy, so it is stationary in the distribution's inputs.
            inputs = [outputs, *trainable(self.policy.registered)]
            return hessian_vector_product(kl, self.parameters, stationary_in=inputs)

        # Graphs that would not fit in memory are built again for each product.
        kept = max(1, resources.kept_rows // resources.chunk_rows)
        products = list(resources.threads.map(build, parts[:kept]))
        products += [partial(lambda part, vector: build(part)(vector), one) for one in parts[kept:]]
        return lambda vector: self._sum(lambda product: product(vector), products)

    def measure(self) -> tuple[float, float]:
        improvement, kl = self._sum(self._measure, self.old).tolist()
        return improvement, kl

    def _measure(self, old: _Old) -> Tensor:
        with torch.no_grad():
            _, new = self._forward(old.chunk)
            gains = self._gains(new, self._log_probs(new, old.chunk) - old.log_probs, old.chunk)
            rows = torch.stack((gains - old.gains, old.distribution.kl(new)))
            return rows.mv(take(self.weights, old.chunk.rows))

    def _forward(self, chunk: Chunk) -> tuple[Tensor, Joint]:
        inputs = self.features.select(chunk.rows)
        outputs, _ = self.policy.network.forward(inputs, None, chunk.state, chunk.keep)
        masks = None if self.batch.masks is None else take(self.batch.masks, chunk.rows)
        return outputs, self.policy.distribution(outputs, masks)

    def _log_probs(self, distribution: Joint, chunk: Chunk) -> Tensor:
        return distribution.log_prob([take(samples, chunk.rows) for samples in self.batch.samples])

    def _gains(self, distribution: Joint, log_ratios: Tensor, chunk: Chunk) -> Tensor:
        gains = self.surrogate(distribution, log_ratios.exp(), chunk.rows)
        bonus = self.policy.settings.entropy_bonus
        return gains + bonus * distribution.entropy() if bonus else gains

    def _sum(self, function: Callable[[Item], Tensor], items: Sequence[Item]) -> Tensor:
        total = reduce(Tensor.add_, self.resources.threads.map(function, items))
        return self.resources.ranks.sum(total)
