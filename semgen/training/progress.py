"""Keeps training responsive on a busy machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_CORES_PER_THREAD = 4


@contextmanager
def limit_threads() -> Iterator[None]:
    """Give torch at most a quarter of the cores.

    Its threads spin while they wait for each other after every small operation, so one that
    shares its core with the JVM stalls them all.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(min(thread_count, (os.cpu_count() or 1) // _CORES_PER_THREAD), 1))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
