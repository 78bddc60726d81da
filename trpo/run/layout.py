"""Where a run's work goes: the device, the processes, the threads and the size of a chunk."""

import math
import multiprocessing
import re
import shutil
from dataclasses import dataclass

import torch
from torch import Tensor

from trpo.compute.machine import usable_cores, usable_memory
from trpo.compute.processes import can_send
from trpo.compute.ranks import Ranks
from trpo.environments.factory import EnvFactory
from trpo.errors import UsageError, say
from trpo.learning.agent import ESTIMATORS
from trpo.models.policy import Policy
from trpo.rollout.workers import share_out

MOST_SINGLE_ENVIRONMENTS = 2**16
# Below this, a worker's messages cost more than its steps save.
FEWEST_STEPS_PER_WORKER = 128
# Parameters times rows. Below this, launching a GPU's kernels takes longer than the CPU's sums.
SMALLEST_JOB_FOR_GPU = 2e8
CHUNK_BYTES = {"cpu": 3 * 2**20, "cuda": 2**31}
FEWEST_CHUNK_ROWS = 128
# A sequence's steps run one after another, so narrow chunks would be all overhead.
MEMORY_CHUNK_FACTOR = 4
# A Hessian-vector product's graph, as a multiple of a forward pass's.
GRAPH_FACTOR = 3


@dataclass(frozen=True)
class Layout:
    device: torch.device
    shares: list[range]
    """The environments of each of this rank's workers."""
    threads: int
    chunk_rows: int
    kept_rows: int
    acts_on_device: bool


def choose_layout(policy: Policy, factory: EnvFactory, backend: str, ranks: Ranks) -> Layout:
    settings = policy.settings
    if backend == "gymnasium" and settings.num_envs > MOST_SINGLE_ENVIRONMENTS:
        raise UsageError(f"num_envs can be at most {MOST_SINGLE_ENVIRONMENTS:,} with this backend")
    if settings.num_envs < ranks.count:
        raise UsageError(f"num_envs must be at least the number of ranks, {ranks.count}")
    device = _device(policy, ranks, factory.device or "")
    cores = max(1, usable_cores() // ranks.local_count)
    environments = share_out(range(settings.num_envs), ranks.count)[ranks.rank]
    workers = settings.workers
    if workers == "auto":
        # Other backends have threads of their own, and a pool's process may not start others.
        is_alone = backend != "gymnasium" or multiprocessing.current_process().daemon
        workers = 1 if is_alone else _workers(cores, len(environments), settings.segment_length)
    elif workers > 1 and factory.members:
        raise UsageError(f"{factory.name} is one vector environment; leave workers out")
    elif workers > settings.num_envs // ranks.count:
        raise UsageError(f"workers={workers} needs num_envs of at least {workers * ranks.count}")
    if workers > 1 and not can_send((factory, policy)):
        if settings.workers != "auto":
            raise UsageError(
                "this environment or network can't be pickled for workers; use workers=1"
            )
        workers = 1

    memory = usable_memory() // ranks.local_count
    _require_room(policy, len(environments), memory, "this machine")
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        _require_room(policy, len(environments), memory, str(device))
    row_bytes = _saved_bytes(policy, 3) - _saved_bytes(policy, 2)
    chunk_bytes = CHUNK_BYTES[device.type] * (MEMORY_CHUNK_FACTOR if policy.state_size else 1)
    is_nearer_to_gpu = bool(policy.encoder.images) or factory.device == str(device)
    return Layout(
        device,
        share_out(environments, workers),
        cores if settings.threads == "auto" else settings.threads,
        max(FEWEST_CHUNK_ROWS, 2 ** round(math.log2(chunk_bytes / row_bytes))),
        memory // 4 // (GRAPH_FACTOR * row_bytes),
        acts_on_device=device.type == "cuda" and workers == 1 and is_nearer_to_gpu,
    )


def _workers(cores: int, environments: int, segment_length: int) -> int:
    """The fewest workers that make the longest share as short as the cores allow."""
    most = min(cores, environments, environments * segment_length // FEWEST_STEPS_PER_WORKER)
    return math.ceil(environments / math.ceil(environments / max(1, most)))


def _device(policy: Policy, ranks: Ranks, simulator_device: str) -> torch.device:
    name = policy.settings.device
    if name in ("auto", "cuda") and simulator_device.startswith("cuda"):
        name = simulator_device
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UsageError(f"device can't be {name!r}; it must be auto, cpu, cuda or cuda:N")
    job = policy.settings.batch_size * sum(weight.numel() for weight in policy.parameters())
    is_large = job >= SMALLEST_JOB_FOR_GPU or policy.encoder.images
    if name == "cpu" or (name == "auto" and not is_large):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or ranks.local_rank % max(1, torch.cuda.device_count()))
    if not (problem := _gpu_problem(index)):
        return torch.device("cuda", index)
    if name != "auto":
        raise UsageError(f"device={name} needs a GPU, but {problem}; use device=cpu or device=auto")
    if torch.cuda.is_available() or shutil.which("nvidia-smi"):
        say(f"This run is on the CPU, because {problem}")
    return torch.device("cpu")


def _gpu_problem(index: int) -> str | None:
    if not torch.cuda.is_available():
        if not torch.version.cuda:
            return "this torch was built without CUDA"
        return f"no GPU is visible, or its driver is too old for CUDA {torch.version.cuda}"
    if index >= (count := torch.cuda.device_count()):
        return f"there is no cuda:{index}, the last being cuda:{count - 1}"
    try:
        torch.ones((), device=f"cuda:{index}").add_(1).item()
    except RuntimeError as error:
        return f"this torch can't run on the card ({str(error).splitlines()[0]})"
    return None


def _saved_bytes(policy: Policy, rows: int) -> int:
    """What the KL over `rows` observations keeps for its backward pass."""
    sizes = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    inputs = policy.encoder.blank(rows)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        outputs, _ = policy.network(inputs, None, torch.zeros(rows, policy.state_size))
        # With many actions, the distribution keeps far more than the network does.
        distribution = policy.distribution(outputs, None)
        kl = distribution.detach().kl(distribution)
    return sum(sizes.values()) + outputs.nbytes + kl.nbytes


def _require_room(policy: Policy, environments: int, available: int, where: str) -> None:
    settings = policy.settings
    stored = sum(values.nbytes for values in policy.encoder.reader.blank(1))
    floats = policy.encoder.vector_size + policy.state_size + 2 * policy.network.output.out_features
    # Observations are held up to three times on their way to the update; the rest is per step.
    batch = settings.segment_length * (environments * (3 * stored + 12 * floats + 200) + 1500)
    needs = {"batch_size": batch} | ESTIMATORS[settings.estimator].memory_needs(policy)
    if (total := sum(needs.values())) > available:
        raise UsageError(
            f"this run needs about {total / 2**30:,.1f} GiB of memory and {where} has "
            f"{available / 2**30:,.1f} GiB; lower {max(needs, key=needs.__getitem__)}"
        )
