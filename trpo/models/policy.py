"""The policy: from raw observations to a distribution, and to actions ready for `env.step`."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trpo.distributions import Distribution, Joint
from trpo.environments.masks import MaskReader, mask_leaves
from trpo.environments.spaces import Array, Space, assemble
from trpo.models.encoder import Encoder
from trpo.models.heads import make_heads
from trpo.models.memory import MEMORIES
from trpo.models.networks import Custom, Network
from trpo.models.stored import StoredModule
from trpo.settings.schema import Settings


class Policy(StoredModule):
    run_dir: Path | None = None
    """The run that this policy came from."""
    groups: Tensor

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        masked: bool,
        settings: Settings,
        custom: Custom | None = None,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.settings = settings
        self.masked = masked
        self.mask_reader = MaskReader(action_space)
        self.encoder = Encoder(observation_space, settings.normalize_observations)
        observed = mask_leaves(observation_space)
        size = sum(self.encoder.reader.leaves[index].blank.size for index in observed)
        self.mask_leaves = observed if size == self.mask_reader.size else []
        self.register_buffer("groups", torch.from_numpy(self.mask_reader.groups), persistent=False)
        heads = make_heads(action_space, settings.policy)
        self.heads: Any = nn.ModuleList(heads)
        memory = MEMORIES.get(settings.policy.memory)
        self.network = Network(
            self.encoder,
            custom,
            settings.policy.hidden_sizes,
            settings.policy.activation,
            sum(head.output_size for head in heads),
            memory=partial(memory, size=settings.policy.memory_size) if memory else None,
        )
        self.state_size = self.network.memory.state_size if self.network.memory else 0
        self.generator = np.random.default_rng()
        self.eval()

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> Joint:
        return Joint(self._distributions(outputs, mask), outputs.ndim - 1)

    def _distributions(self, outputs: Tensor, mask: Tensor | None) -> list[Distribution]:
        heads = list(self.heads)
        if len(heads) == 1:
            return [heads[0].distribution(outputs, mask)]
        pieces = outputs.split([head.output_size for head in heads], -1)
        sizes = [head.mask_size for head in heads]
        masks = [None] * len(heads) if mask is None else mask.split(sizes, -1)
        return [
            head.distribution(piece, legal)
            for head, piece, legal in zip(heads, pieces, masks, strict=True)
        ]

    def legal(self, observations: Sequence[Tensor], mask: Tensor | None) -> Tensor | None:
        """`mask`, narrowed by any that the observations hold. One that allows nothing is void."""
        if not self.mask_leaves:
            return mask
        pieces = [
            self.encoder.parts[i].arrange_flat(observations[i]) != 0 for i in self.mask_leaves
        ]
        both = torch.cat(pieces, -1) if mask is None else torch.cat(pieces, -1) & mask
        groups, zeros = self.groups.expand_as(both), torch.zeros_like(both, dtype=torch.float32)
        is_void = zeros.scatter_add(-1, groups, both.float()).gather(-1, groups) == 0
        return both | (is_void if mask is None else is_void & mask)

    def forward(
        self,
        observations: Sequence[Tensor],
        mask: Tensor | None = None,
        state: Tensor | None = None,
        noise: Sequence[Tensor] | None = None,
    ) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        """Act once: raw samples, legal actions and the next state. No noise gives the mode.

        Observations, noise, samples and actions have one tensor for each leaf of their space.
        """
        outputs, state = self.network(self.encoder(observations), None, state)
        samples, actions, mask = [], [], self.legal(observations, mask)
        parts = zip(self.heads, self._distributions(outputs, mask), strict=True)
        for index, (head, distribution) in enumerate(parts):
            sample = distribution.mode() if noise is None else distribution.sample(noise[index])
            samples.append(sample)
            actions.append(head.to_environment(sample))
        return samples, actions, state

    def predict(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_mask: Any = None,
    ) -> tuple[Any, Array | None]:
        """The action for one raw observation or a batch, and the memory to pass in next time."""
        arrays, is_single = self.encoder.reader.read_rows(observation)
        rows = len(arrays[0])
        mask = memory = noise = None
        if action_mask is not None:
            self.mask_reader.check(masks := self.mask_reader.read(action_mask, rows))
            mask = torch.from_numpy(masks)
        elif self.masked and not self.mask_leaves:
            warnings.warn("this policy was trained with masks: pass action_mask=", stacklevel=2)
        if self.state_size:
            memory = torch.zeros(rows, self.state_size)
            if state is not None:
                memory.numpy()[:] = np.reshape(state, memory.shape)
            if episode_start is not None:
                memory.numpy()[np.broadcast_to(np.asarray(episode_start, bool), rows)] = 0
        if not deterministic:
            noise = [torch.from_numpy(head.noise(self.generator, rows)) for head in self.heads]
        with torch.inference_mode():
            tensors = [torch.from_numpy(array) for array in arrays]
            _, actions, memory = self(tensors, mask, memory, noise)
        action = assemble(self.action_space, map(Tensor.numpy, actions), 0 if is_single else None)
        return action, None if memory is None else memory.numpy()

    def stored(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "network": self.network, "heads": self.heads}
