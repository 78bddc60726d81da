"""Atari's preprocessing: one set of values, for single and vector environments alike."""

import inspect
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from trpo.errors import import_extra

Env = gymnasium.Env[Any, Any]
# Under the names of ale-py's vector environment.
PREPROCESSING: dict[str, Any] = {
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


def has_vector(spec: EnvSpec, given: dict[str, Any]) -> bool:
    """Whether ale-py's vector environment can play this game with these arguments."""
    known = inspect.signature(import_extra("ale_py", "atari").AtariVectorEnv).parameters
    return spec.vector_entry_point is not None and set(given) <= set(known)


def arguments(spec: EnvSpec, given: dict[str, Any], backend: str) -> dict[str, Any]:
    """A vector environment's arguments."""
    sticky = "repeat_action_probability"
    names = ENVPOOL_NAMES if backend == "envpool" else {}
    values = PREPROCESSING | {sticky: spec.kwargs[sticky]} | given
    return {names.get(key, key): value for key, value in values.items()}


def make_single(spec: EnvSpec, given: dict[str, Any], is_preprocessed_later: bool) -> Env:
    import_extra("cv2", "atari")
    if is_preprocessed_later:
        return gymnasium.make(spec, disable_env_checker=True, **{"frameskip": 1} | given)
    own = PREPROCESSING | given
    others = {key: value for key, value in given.items() if key not in PREPROCESSING}
    env = gymnasium.make(spec, disable_env_checker=True, frameskip=1, **others)
    size = (own["img_width"], own["img_height"])
    env = wrappers.AtariPreprocessing(env, own["noop_max"], own["frameskip"], size)
    env = _Lives(env, own["episodic_life"], own["use_fire_reset"])
    env = wrappers.ClipReward(env, -1, 1) if own["reward_clipping"] else env
    return wrappers.FrameStackObservation(env, own["stack_num"], padding_type="zero")


class _Lives(gymnasium.Wrapper[Any, Any, Any, Any]):
    """May end an episode, though not the game, at each lost life, and press FIRE to begin one."""

    def __init__(self, env: Env, ends_with_life: bool, fires: bool) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self.game = game
        self.ends_with_life, self.game_goes_on = ends_with_life, False
        self.fires = fires and "FIRE" in game.get_action_meanings()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self.game_goes_on and seed is None:
            observation, *_, info = self.env.step(0)
        else:
            observation, info = self.env.reset(seed=seed, options=options)
        if self.fires:
            observation, *_, info = self.env.step(self.game.get_action_meanings().index("FIRE"))
        self.game_goes_on = False
        return observation, info

    def step(self, action: Any) -> Any:
        lives = self.game.ale.lives()
        observation, reward, terminated, truncated, info = self.env.step(action)
        has_lost_life = self.ends_with_life and self.game.ale.lives() < lives
        self.game_goes_on = has_lost_life and not (terminated or truncated)
        return observation, reward, terminated or has_lost_life, truncated, info
