"""Selects how an operator runs: as tensors, as compiled tensors on a GPU, or as a CPU kernel."""

import logging
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch

log = logging.getLogger(__name__)

_MAX_GRAPHS = 64


@cache
def is_numba_installed() -> bool:
    """Return whether the CPU kernels can run."""
    return find_spec("numba") is not None


def uses_cpu_kernels(device: torch.device) -> bool:
    """Return whether operators on `device` run their fused CPU kernels."""
    return device.type == "cpu" and is_numba_installed()


class CompiledFunction[**P, R]:
    """`function` under `torch.compile`, or uncompiled on a host without a C compiler.

    One graph serves all sizes of its tensors. Each value of an integer argument gets its own.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        from torch._dynamo import config, exc

        self._compiled = self._compiled or torch.compile(self._function, dynamic=True)
        try:
            with config.patch(recompile_limit=_MAX_GRAPHS, specialize_int=True):
                return self._compiled(*args, **kwargs)
        except exc.TorchDynamoException as error:
            log.warning("torch.compile failed, so the search is slower: %s", error)
            self._compiled = self._function
            return self._function(*args, **kwargs)
