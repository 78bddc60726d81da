"""An environment's `np_random` as plain data, so that an episode can begin again from it."""

from typing import Any

import numpy as np

GeneratorState = dict[str, Any]


def generator_state(env: Any) -> GeneratorState:
    generator = getattr(env, "np_random", None)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state  # type: ignore[return-value]
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else {}  # type: ignore[union-attr]


def set_generator_state(env: Any, state: GeneratorState) -> None:
    """In place, since the environment may have handed its generator on."""
    if generator_state(env).get("bit_generator") == state.get("bit_generator", ""):
        if isinstance(env.np_random, np.random.Generator):
            env.np_random.bit_generator.state = state
        else:
            env.np_random.set_state(state)
