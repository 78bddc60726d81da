"""Pictures of a policy at play: a video file, a window, or an animation for TensorBoard."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trpo.environments.factory import Env, Interface, Recipe
from trpo.environments.pools import SinglePool
from trpo.environments.spaces import Array
from trpo.errors import UsageError, import_extra, install_hint
from trpo.models.policy import Policy
from trpo.rollout.evaluation import Evaluator
from trpo.storage.files import replacing

ANIMATION_STEPS = 1000
ANIMATION_SIDE = 320
# Browsers slow down any GIF that is faster.
MOST_GIF_FRAMES_PER_SECOND = 25


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


class Stage:
    """One environment that can be watched, in `mode` "rgb_array" or "human"."""

    def __init__(
        self, recipe: Recipe, interface: Interface, mode: str, max_steps: int | None
    ) -> None:
        if not has_display():
            os.environ.setdefault("MUJOCO_GL", "egl")
        if recipe.function is None:
            recipe = replace(recipe, kwargs=recipe.kwargs | {"render_mode": mode})
        try:
            self.evaluator = Evaluator(recipe, interface, 1, max_steps)
            if not isinstance(self.evaluator.pool, SinglePool):
                raise ValueError("it has only a vector environment")
            self.env: Env = self.evaluator.pool.envs[0]
            self.env.reset(seed=0)
            if mode == "rgb_array" and np.ndim(self.frame()) != 3:
                raise ValueError("it gives no picture; make it with render_mode='rgb_array'")
        except Exception as error:
            hint = ""
            if "pygame" in str(error):
                hint = f"; {install_hint('video')}"
            elif "mujoco" in str(recipe.spec and recipe.spec.entry_point):
                hint = "; with no display, MuJoCo needs EGL (Debian: libegl1 and libgl1-mesa-dri)"
            raise UsageError(f"can't render {recipe.name}: {error}{hint}") from error
        self.frames_per_second = float(self.env.metadata.get("render_fps") or 30)

    def frame(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.evaluator.close()


class _Gif:
    def __init__(self, stage: Stage, longest_side: int | None = None) -> None:
        self.pillow = import_extra("PIL.Image", "video")
        self.stage, self.longest_side = stage, longest_side
        self.stride = int(np.ceil(stage.frames_per_second / MOST_GIF_FRAMES_PER_SECOND))
        self.steps = 0
        self.frames: list[Any] = []

    def capture(self) -> None:
        if self.steps % self.stride == 0:
            image = self.pillow.fromarray(np.asarray(self.stage.frame(), np.uint8))
            if self.longest_side:
                image.thumbnail((self.longest_side, self.longest_side))
            self.frames.append(image.quantize(method=self.pillow.Quantize.FASTOCTREE))
        self.steps += 1

    def encode(self) -> bytes:
        first, *others = self.frames
        milliseconds = 1000 * self.stride / self.stage.frames_per_second
        content = io.BytesIO()
        first.save(
            content, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0
        )
        return content.getvalue()


@contextmanager
def recording(stage: Stage, path: Path) -> Iterator[Callable[[], None]]:
    """A function that adds the stage's current picture to the MP4 or GIF at `path`."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".gif":
            gif = _Gif(stage)
            yield gif.capture
            draft.write_bytes(gif.encode())
            return
        first: Array = stage.frame()
        writer = import_extra("imageio_ffmpeg", "video").write_frames(
            str(draft),
            (first.shape[1], first.shape[0]),
            fps=stage.frames_per_second,
            macro_block_size=2,
            ffmpeg_log_level="error",
            output_params=["-f", "mp4", "-preset", "veryfast"],
        )
        with closing(writer):
            writer.send(None)
            yield lambda: writer.send(np.ascontiguousarray(stage.frame(), np.uint8))


def require_frames(recipe: Recipe, interface: Interface) -> None:
    """Refuse at the start of a run what `animate` would fail on later."""
    with closing(Stage(recipe, interface, "rgb_array", 1)) as stage:
        _Gif(stage)


def animate(policy: Policy, recipe: Recipe) -> tuple[bytes, tuple[int, int]]:
    """One episode as a small GIF, and its size."""
    interface = Interface(policy.observation_space, policy.action_space, policy.masked)
    with closing(Stage(recipe, interface, "rgb_array", ANIMATION_STEPS)) as stage:
        gif = _Gif(stage, ANIMATION_SIDE)
        stage.evaluator.play(policy, 1, policy.settings.seed, on_step=gif.capture)
    return gif.encode(), gif.frames[0].size
