"""The base of every module that runs at each environment step."""

from typing import Any, Self

import torch
from torch import nn


class Module(nn.Module):
    """Remembers its parameters, buffers and submodules as plain attributes.

    torch finds them through `__getattr__`, and for a small network that is a fifth of acting.
    Swapping tensors behind `setattr`, as `torch.func.functional_call` does, goes unnoticed.
    """

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        # Tracing lends the module stand-ins, which must not outlive it.
        if not torch.compiler.is_compiling():
            self.__dict__[name] = value
        return value

    def _forget(self) -> None:
        for name in (*self._parameters, *self._buffers, *self._modules):
            self.__dict__.pop(name, None)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._forget()

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """Moving or casting replaces tensors."""
        super()._apply(*arguments, **options)
        self._forget()
        return self
