"""The processes that train one model together. The driver alone is a group of one."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from semgen.training.device import select_device

log = logging.getLogger(__name__)

# The learning rates were chosen for the base batch, on logs of under this many clicks. A batch
# grows only in proportion to the log beyond that, so that an epoch keeps enough steps.
_CLICKS_PER_BASE_BATCH = 500_000
_MAX_BASE_BATCHES_PER_GPU = 8

# Draws a batch, and returns its mean loss and its number of examples.
LossFunction = Callable[[], tuple[Tensor, int]]


@dataclass(frozen=True)
class WorkerGroup:
    """Worker `rank` of `size`, each of which holds the clicks of different users.

    All workers must make the same calls of the methods that combine values, in the same order.
    These exchange host memory, so they don't wait for `device`.
    """

    device: torch.device = field(default_factory=select_device)
    rank: int = 0
    size: int = 1

    def gather_values[T](self, value: T) -> list[T]:
        """Return every worker's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def concatenate_tensors(self, tensor: Tensor) -> Tensor:
        """Return the concatenation of every worker's `tensor`, by rank."""
        # Pickling a view would send its whole storage.
        return torch.cat(self.gather_values(tensor.clone())) if self.size > 1 else tensor

    def sum_tensors(self, tensor: Tensor) -> Tensor:
        """Return the elementwise sum of every worker's `tensor`."""
        if self.size > 1:
            distributed.all_reduce(tensor := tensor.clone())
        return tensor

    def sum_numbers(self, number: float) -> float:
        """Return the sum of every worker's `number`."""
        return float(self.sum_tensors(torch.tensor(number, dtype=torch.float64)))

    def compute_mean(self, number: float) -> float:
        """Return the mean of every worker's `number`."""
        return self.sum_numbers(number) / self.size

    def compute_part(self, total: int) -> int:
        """Return this worker's part of `total`. The parts are as equal as possible."""
        return len(range(self.rank, total, self.size))

    def compute_batch_scale(self, click_count: int) -> int:
        """Return the number of base batches in one step of the whole group.

        `click_count` is the size of this worker's data.
        """
        capacity = self.sum_numbers(_MAX_BASE_BATCHES_PER_GPU if self.device.type == "cuda" else 1)
        return int(max(min(self.sum_numbers(click_count) // _CLICKS_PER_BASE_BATCH, capacity), 1))

    def share_gradients(
        self, compute_loss: LossFunction, parameters: Sequence[nn.Parameter]
    ) -> LossFunction:
        """Wrap `compute_loss`, so that backward averages the group's gradients of `parameters`."""
        if self.size == 1:
            return compute_loss
        return DistributedDataParallel(_LossModule(compute_loss, parameters))


class _LossModule(nn.Module):
    def __init__(self, compute_loss: LossFunction, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.compute_loss, self.optimized = compute_loss, nn.ParameterList(parameters)

    def forward(self) -> tuple[Tensor, int]:
        loss, example_count = self.compute_loss()
        # A batch may skip a parameter, and DDP's search for those would wait for the device.
        anchor = torch.stack([parameter.view(-1)[0] for parameter in self.optimized]).sum()
        return loss + 0 * anchor, example_count


@contextmanager
def join_group(
    device: torch.device, rank: int, size: int, address: tuple[str, int]
) -> Iterator[WorkerGroup]:
    """Yield the group of worker `rank` of `size`, on `device`. Rank 0 listens at `address`."""
    store = _open_store(rank, size, address)
    gpu_id = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else ""
    store.set(f"gpu/{rank}", gpu_id)
    backend = select_backend([store.get(f"gpu/{index}").decode() for index in range(size)])
    log.info("Worker %d of %d is on %s, with backend %s", rank, size, device, backend)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        yield WorkerGroup(device, rank, size)
    finally:  # Spark reuses the process, for tasks that may need the memory.
        distributed.destroy_process_group()
        torch.cuda.empty_cache()


def select_backend(gpu_ids: Sequence[str]) -> str:
    """Return the backend for workers on `gpu_ids`, where "" is a worker with no GPU.

    NCCL needs a different GPU for each worker, and Spark may give several tasks a share of one.
    """
    has_distinct_gpus = all(gpu_ids) and len(set(gpu_ids)) == len(gpu_ids)
    return "cpu:gloo,cuda:nccl" if has_distinct_gpus else "gloo"


def _open_store(rank: int, size: int, address: tuple[str, int]) -> distributed.TCPStore:
    if rank:
        return distributed.TCPStore(*address, size)
    # Without this socket, the store would listen on every interface.
    family, *_, bound_address = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(bound_address, family=family)
    return distributed.TCPStore(*address, size, is_master=True, master_listen_fd=listener.detach())
