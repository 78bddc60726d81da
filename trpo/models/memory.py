"""Recurrent layers from plain operations, since cuDNN's have no second derivative."""

from typing import Any

import torch
from torch import Tensor, nn

from trpo.models.stored import StoredModule


class Memory(StoredModule):
    gates: int
    state_parts: int

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.state_size = self.state_parts * size
        self.from_input = nn.Linear(input_size, self.gates * size)
        self.from_state = nn.ParameterList([nn.Linear(size, self.gates * size, bias=False).weight])
        for weight in (self.from_input.weight, *self.from_state):
            for block in weight.detach().split(size):
                nn.init.orthogonal_(block)
        nn.init.zeros_(self.from_input.bias)
        # The first gate decides what is kept. Time scales of 2 to 32 steps let cues last from the
        # start, before anything has been learned.
        self.from_input.bias.detach()[:size] = torch.linspace(0, 3.5, size)

    def step(self, drive: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the next state, from this step's projected input."""
        raise NotImplementedError

    def forward(self, inputs: Tensor, state: Tensor, keep: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run from `state` over time-major rows, and return the outputs and the last state.

        `keep` is [time, sequence, 1], zero where an episode starts; None means a single step.
        """
        drives, weight = self.from_input(inputs), self.from_state[0].t()
        if keep is None:
            return self.step(drives, weight, state)
        outputs = []
        for drive, kept in zip(drives.unflatten(0, keep.shape[:2]), keep, strict=True):
            output, state = self.step(drive, weight, state * kept)
            outputs.append(output)
        return torch.cat(outputs), state

    def stored(self) -> dict[str, Any]:
        return {"from_input": self.from_input, "from_state.weight": self.from_state[0]}


class GRU(Memory):
    gates, state_parts = 3, 1

    def step(self, drive: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gate_drive, candidate_drive = drive.split(2 * self.size, -1)
        gate_echo, candidate_echo = (state @ weight).split(2 * self.size, -1)
        retain, reset = (gate_drive + gate_echo).sigmoid().split(self.size, -1)
        candidate = torch.tanh(candidate_drive + reset * candidate_echo)
        state = candidate + retain * (state - candidate)
        return state, state


class LSTM(Memory):
    gates, state_parts = 4, 2

    def step(self, drive: Tensor, weight: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.split(self.size, -1)
        gates, candidate = (drive + hidden @ weight).split(3 * self.size, -1)
        retain, admit, emit = gates.sigmoid().split(self.size, -1)
        cell = retain * cell + admit * torch.tanh(candidate)
        hidden = emit * torch.tanh(cell)
        return hidden, torch.cat((hidden, cell), -1)


MEMORIES: dict[str, type[Memory]] = {"gru": GRU, "lstm": LSTM}
