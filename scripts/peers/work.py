"""What a speed measurement asks of every trainer."""

from dataclasses import dataclass

CG_ITERATIONS = 10
DAMPING = 0.1
MAX_KL = 0.01
PREDICT_SIZES = (1, 64, 1024)


@dataclass(frozen=True)
class Work:
    """Training with separate policy and critic networks and CG on the whole batch."""

    env: str
    updates: int
    num_envs: int = 16
    batch_size: int = 2048
    hidden_sizes: tuple[int, ...] = (64, 64)
    critic_epochs: int = 5
    minibatch_size: int = 256
    device: str = "cpu"
    # Atari frames, Nature CNNs and ReLU, in place of normalised vectors and tanh.
    images: bool = False
    # A board, read by two 3 × 3 convolutions of 16 channels, and ReLU.
    grid: bool = False
    # The policy's last hidden layer is a GRU, trained on each environment's whole segment.
    recurrent: bool = False

    @property
    def steps(self) -> int:
        return self.updates * self.batch_size

    @property
    def segment_length(self) -> int:
        return self.batch_size // self.num_envs


class UnsupportedError(Exception):
    """The library cannot do this work."""
