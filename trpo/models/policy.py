"""The policy: from raw observations to a distribution, and to actions ready for `env.step`."""

import math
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
from trpo.environments.observations import as_array
from trpo.environments.spaces import Array, Space, assemble
from trpo.errors import UsageError
from trpo.models.encoder import Encoder
from trpo.models.heads import make_heads
from trpo.models.memory import MEMORIES
from trpo.models.networks import Custom, Network
from trpo.models.stored import StoredModule
from trpo.models.value import ValueFunction
from trpo.settings.schema import Settings


class Policy(StoredModule):
    run_dir: Path | None = None
    """The run that this policy came from."""
    value_function: ValueFunction | None = None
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
        self.encoder = Encoder(observation_space, settings)
        observed = mask_leaves(observation_space)
        size = sum(self.encoder.reader.leaves[index].blank.size for index in observed)
        self.mask_leaves = observed if size == self.mask_reader.size else []
        keys = settings.policy.observation_keys
        self.read_leaves = sorted({*self.encoder.leaves_under(keys), *self.mask_leaves})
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
            keys=keys,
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
        observations, memory, is_single = self._read(observation, state, episode_start)
        rows = len(observations[0])
        mask, noise = self._read_mask(action_mask, rows), None
        if not deterministic:
            noise = [torch.from_numpy(head.noise(self.generator, rows)) for head in self.heads]
        with torch.inference_mode():
            _, actions, memory = self(observations, mask, memory, noise)
        action = assemble(self.action_space, map(Tensor.numpy, actions), 0 if is_single else None)
        return action, None if memory is None else memory.numpy()

    @torch.inference_mode()
    def value(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        action_mask: Any = None,
    ) -> Any:
        """V: the discounted return that the critic expects, in the reward's units."""
        if (critic := self.value_function) is None:
            raise UsageError("this policy has no critic; take one from trpo.fit or trpo.load")
        rows, memory, is_single = self._read(observation, state, episode_start, critic.read_leaves)
        return critic(self.encoder(rows), memory).numpy()[0 if is_single else ...]

    @torch.inference_mode()
    def probabilities(
        self,
        observation: Any,
        state: Array | None = None,
        episode_start: Any = None,
        action_mask: Any = None,
    ) -> Array:
        """Of each value of each discrete entry of the action, in the order of a flat mask."""
        if not self.mask_reader.size:
            raise UsageError(f"{self.action_space} has no discrete actions; use log_prob")
        parts, _, is_single = self._inspect(observation, state, episode_start, action_mask)
        pieces = [head.probabilities(part) for head, part in parts if head.mask_size]
        return torch.cat(pieces, 1).numpy()[0 if is_single else ...]

    @torch.inference_mode()
    def log_prob(
        self,
        observation: Any,
        action: Any,
        state: Array | None = None,
        episode_start: Any = None,
        action_mask: Any = None,
    ) -> Any:
        """log π(action | observation), which for a Box is a density in the action's own units."""
        parts, rows, is_single = self._inspect(observation, state, episode_start, action_mask)
        total = torch.zeros(rows)
        for head, part in parts:
            values, shape = as_array(head.leaf.pick(action)), (rows, *head.shape)[is_single:]
            if values.size != math.prod(shape):
                raise UsageError(f"{head.leaf.name} has shape {values.shape}, not {shape}")
            total += head.log_prob(part, torch.from_numpy(values.astype(float).reshape(rows, -1)))
        return total.numpy()[0 if is_single else ...]

    def _inspect(
        self, observation: Any, state: Array | None, episode_start: Any, action_mask: Any
    ) -> tuple[list[tuple[Any, Distribution]], int, bool]:
        observations, memory, is_single = self._read(observation, state, episode_start)
        outputs, _ = self.network(self.encoder(observations), None, memory)
        mask = self.legal(observations, self._read_mask(action_mask, len(outputs)))
        parts = zip(self.heads, self._distributions(outputs, mask), strict=True)
        return list(parts), len(outputs), is_single

    def _read(
        self, observation: Any, state: Array | None, episode_start: Any, leaves: Sequence[int] = ()
    ) -> tuple[list[Tensor], Tensor | None, bool]:
        """Rows of observations and of memory, and whether a single one was given."""
        arrays, is_single = self.encoder.reader.read_rows(observation, leaves or self.read_leaves)
        rows, memory = len(arrays[0]), None
        if self.state_size:
            memory = torch.zeros(rows, self.state_size)
            if state is not None:
                memory.numpy()[:] = np.reshape(state, memory.shape)
            if episode_start is not None:
                memory.numpy()[np.broadcast_to(np.asarray(episode_start, bool), rows)] = 0
        return [torch.from_numpy(array) for array in arrays], memory, is_single

    def _read_mask(self, action_mask: Any, rows: int) -> Tensor | None:
        if action_mask is not None:
            self.mask_reader.check(masks := self.mask_reader.read(action_mask, rows))
            return torch.from_numpy(masks)
        if self.masked and not self.mask_leaves:
            warnings.warn("this policy was trained with masks: pass action_mask=", stacklevel=3)
        return None

    def stored(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "network": self.network, "heads": self.heads}
