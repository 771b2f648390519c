"""A cached kernel is compiled again when a definition that it imports changes."""

from collections import namedtuple

import pytest

KERNEL_SOURCE = """
from semgen.core.kernel_math import compile_kernel

@compile_kernel
def read_column():
    return COLUMN
"""


@pytest.fixture
def load_kernel(tmp_path):
    """Return a function that defines the kernel from one unchanged file, with given globals."""
    pytest.importorskip("numba")
    path = tmp_path / "kernel.py"
    path.write_text(KERNEL_SOURCE)

    def load(**imported):
        namespace = {"__name__": __name__, **imported}
        exec(compile(KERNEL_SOURCE, path, "exec"), namespace)
        return namespace["read_column"]

    return load


def test_only_a_changed_constant_invalidates_the_cache(load_kernel):
    kernels = [load_kernel(COLUMN=column) for column in (1, 2, 1)]
    assert [kernel() for kernel in kernels] == [1, 2, 1]
    assert [len(kernel.stats.cache_hits) for kernel in kernels] == [0, 0, 1]


def test_reordered_tuple_fields_invalidate_the_cache(load_kernel):
    for fields in (["start", "end"], ["end", "start"]):
        kernel = load_kernel(COLUMN=1, Range=namedtuple("Range", fields))
        assert (kernel(), len(kernel.stats.cache_hits)) == (1, 0)
