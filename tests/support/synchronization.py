"""Runs a search on fake CUDA tensors, and counts how often the host would wait for the device."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

_HOST_READS = ("tolist", "item", "__bool__", "__int__")


class FakeCuda:
    """Fake tensors have no values, so each read by the host takes the next of `answers`.

    An operator whose output shape depends on values raises.
    """

    def __init__(self, answers):
        self.answers, self.synchronization_count = iter(answers), 0

    def read_value(self):
        self.synchronization_count += 1
        return next(self.answers)

    def convert(self, value):
        """Return a deep copy of `value` whose tensors are fake, and on CUDA."""
        memo, pending, visited = {}, [value], set()
        while pending:
            if id(part := pending.pop()) in visited:
                continue
            visited.add(id(part))
            if isinstance(part, torch.Tensor):
                memo[id(part)] = torch.empty(part.shape, dtype=part.dtype, device="cuda")
            elif isinstance(part, list | tuple):
                pending += part
            elif isinstance(part, dict):
                pending += part.values()
            elif hasattr(part, "__dict__") and not isinstance(part, type):
                pending += vars(part).values()
        return copy.deepcopy(value, memo)


@contextmanager
def use_fake_cuda(answers):
    """Yield a `FakeCuda` with `answers`, inside which CUDA tensors need no GPU."""
    cuda = FakeCuda(answers)
    with FakeTensorMode(), torch.inference_mode(), pytest.MonkeyPatch.context() as patch:
        for name in _HOST_READS:
            patch.setattr(FakeTensor, name, lambda tensor: cuda.read_value())
        yield cuda
