"""Atari's preprocessing: one set of values, for single and vector environments alike."""

from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from trpo.errors import import_extra

# Under the names of ale-py's vector environment.
PREPROCESSING = {
    "frameskip": 4,
    "stack_num": 4,
    "img_height": 84,
    "img_width": 84,
    "noop_max": 30,
    "episodic_life": False,
    "use_fire_reset": False,
    "reward_clipping": False,
}
ENVPOOL_NAMES = {"frameskip": "frame_skip", "reward_clipping": "reward_clip"}


def arguments(spec: EnvSpec, given: dict[str, Any], backend: str) -> dict[str, Any]:
    """A vector environment's arguments."""
    sticky = "repeat_action_probability"
    names = ENVPOOL_NAMES if backend == "envpool" else {}
    values = PREPROCESSING | {sticky: spec.kwargs[sticky]} | given
    return {names.get(key, key): value for key, value in values.items()}


def make_single(spec: EnvSpec, given: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    import_extra("cv2", "atari")
    own = PREPROCESSING | given
    others = {key: value for key, value in given.items() if key not in PREPROCESSING}
    env = gymnasium.make(spec, disable_env_checker=True, frameskip=1, **others)
    size = (own["img_width"], own["img_height"])
    env = wrappers.AtariPreprocessing(env, own["noop_max"], own["frameskip"], size)
    return wrappers.FrameStackObservation(env, own["stack_num"])
