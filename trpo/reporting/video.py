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

from trpo.environments.factory import EnvFactory
from trpo.environments.interface import Interface
from trpo.environments.registry import Env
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


class Renderer:
    """One environment that can be watched, in `mode` "rgb_array" or "human"."""

    def __init__(
        self, factory: EnvFactory, interface: Interface, mode: str, max_steps: int | None
    ) -> None:
        if not has_display():
            os.environ.setdefault("MUJOCO_GL", "egl")
        if factory.function is None:
            factory = replace(factory, kwargs=factory.kwargs | {"render_mode": mode})
        try:
            if factory.members or factory.is_vector_only:
                raise ValueError("it has only a vector environment")
            self.evaluator = Evaluator(factory, interface, 1, max_steps)
            self.env: Env = self.evaluator.pool.envs[0]
            self.env.reset(seed=0)
            if mode == "rgb_array" and np.ndim(self.frame()) != 3:
                raise ValueError("it gives no picture; make it with render_mode='rgb_array'")
        except Exception as error:
            hint = ""
            if "pygame" in str(error):
                hint = f"; {install_hint('video')}"
            elif "mujoco" in str(factory.spec and factory.spec.entry_point):
                hint = "; with no display, MuJoCo needs EGL (Debian: libegl1 and libgl1-mesa-dri)"
            raise UsageError(f"can't render {factory.name}: {error}{hint}") from error
        self.frames_per_second = float(self.env.metadata.get("render_fps") or 30)

    def frame(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.evaluator.close()


class _Gif:
    def __init__(self, renderer: Renderer, longest_side: int | None = None) -> None:
        self.pillow = import_extra("PIL.Image", "video")
        self.renderer, self.longest_side = renderer, longest_side
        self.stride = int(np.ceil(renderer.frames_per_second / MOST_GIF_FRAMES_PER_SECOND))
        self.steps = 0
        self.frames: list[Any] = []

    def capture(self) -> None:
        if self.steps % self.stride == 0:
            image = self.pillow.fromarray(np.asarray(self.renderer.frame(), np.uint8))
            if self.longest_side:
                image.thumbnail((self.longest_side, self.longest_side))
            self.frames.append(image.quantize(method=self.pillow.Quantize.FASTOCTREE))
        self.steps += 1

    def encode(self) -> bytes:
        first, *others = self.frames
        milliseconds = 1000 * self.stride / self.renderer.frames_per_second
        content = io.BytesIO()
        first.save(
            content, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0
        )
        return content.getvalue()


@contextmanager
def recording(renderer: Renderer, path: Path) -> Iterator[Callable[[], None]]:
    """A function that adds the renderer's current picture to the MP4 or GIF at `path`."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".gif":
            gif = _Gif(renderer)
            yield gif.capture
            draft.write_bytes(gif.encode())
            return
        first: Array = renderer.frame()
        writer = import_extra("imageio_ffmpeg", "video").write_frames(
            str(draft),
            (first.shape[1], first.shape[0]),
            fps=renderer.frames_per_second,
            macro_block_size=2,
            ffmpeg_log_level="error",
            output_params=["-f", "mp4", "-preset", "veryfast"],
        )
        with closing(writer):
            writer.send(None)
            yield lambda: writer.send(np.ascontiguousarray(renderer.frame(), np.uint8))


def require_frames(factory: EnvFactory, interface: Interface) -> None:
    """Refuse at the start of a run what `animate` would fail on later."""
    with closing(Renderer(factory, interface, "rgb_array", 1)) as renderer:
        _Gif(renderer)


def animate(policy: Policy, factory: EnvFactory) -> tuple[bytes, tuple[int, int]]:
    """One episode as a small GIF, and its size."""
    interface = Interface(policy.observation_space, policy.action_space, policy.masked)
    with closing(Renderer(factory, interface, "rgb_array", ANIMATION_STEPS)) as renderer:
        gif = _Gif(renderer, ANIMATION_SIDE)
        renderer.evaluator.play(policy, 1, policy.settings.seed, on_step=gif.capture)
    return gif.encode(), gif.frames[0].size
