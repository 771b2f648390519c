import pytest
import torch

from semgen.core import kernels

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", "cpu_tensors", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """Run the test with the CPU kernels, and with the tensor operators on each device."""
    if request.param == "cpu_tensors":
        monkeypatch.setattr(kernels, "is_numba_installed", lambda: False)
    return request.param.removesuffix("_tensors")


@pytest.fixture
def short_slices(monkeypatch):
    """Give a table to each ReGen cell of over 2 leaves, so that a small catalog has many."""
    monkeypatch.setattr("semgen.core.regen.cell_index._MAX_SLICE_LENGTH", 2)
