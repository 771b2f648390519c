"""The training device, and the operations that use it without making the host wait for it.

A training step builds every index whose length depends on the data on the host, and uploads it.
So the host prepares the next step while a GPU computes the current one.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from semgen.core.ragged import compute_offsets, take
from semgen.core.trie import Level

HOST = torch.device("cpu")


def select_device() -> torch.device:
    """Return the device of training on the driver: its GPU, if it has one."""
    return torch.device("cuda") if torch.cuda.is_available() else HOST


def is_bfloat16_native(device: torch.device) -> bool:
    """Return whether `device` is a GPU with bfloat16 matrix units."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def use_mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Compute the block's matrix products in bfloat16, if `device` supports it natively."""
    if not is_bfloat16_native(device):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16)


def upload[T](value: T, device: torch.device) -> T:
    """Copy the tensors of `value`, a tensor or a dataclass, tuple or dict of them, to `device`.

    The copy is asynchronous. A plain `to` would wait for all the work queued on a GPU.
    """
    return value if device == HOST else _upload_tensors(value, device)


def _upload_tensors(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        source = value.contiguous().pin_memory() if device.type == "cuda" else value
        return source.to(device, non_blocking=True)
    if isinstance(value, tuple):
        return tuple(_upload_tensors(member, device) for member in value)
    if is_dataclass(value) and not isinstance(value, type):
        members = {field.name: getattr(value, field.name) for field in fields(value)}
        return replace(value, **_upload_tensors(members, device))
    return {name: _upload_tensors(member, device) for name, member in value.items()}


def list_device_edges(level: Level, node: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return `level.list_edges(node)` on `device`, for `level` and `node` on the host.

    Only the nodes' ranges are uploaded. The edges are up to a codebook's size times as many.
    """
    first_child, child_counts = level.get_child_range(node)
    offsets = compute_offsets(child_counts)
    edge_count = int(offsets[-1])
    row = torch.repeat_interleave(upload(child_counts.long(), device), output_size=edge_count)
    shift = upload(first_child - offsets[:-1], device)
    return row, torch.arange(edge_count, device=device) + take(shift, row)
