"""A training step never waits for its device."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.trie import Trie
from semgen.training import device as device_module
from semgen.training.device import HOST, list_device_edges
from semgen.training.trainer import Optimization
from semgen.training.workers import WorkerGroup
from tests.support.training_data import SIDS, build_data

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
STAGES = [
    ("next_click", AUTOREGRESSIVE, False),
    ("next_click", MASKED, False),
    ("next_days", AUTOREGRESSIVE, False),
    ("next_days", AUTOREGRESSIVE, True),
    ("next_days", MASKED, True),
]
each_stage = pytest.mark.parametrize(("objective", "kind", "is_extension"), STAGES)


class TransferRecorder(TorchDispatchMode):
    """Lists the operators that would wait for a GPU, or be refused by it, as they mix devices."""

    def __init__(self):
        super().__init__()
        self.blocking, self.upload_count = [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        is_copy = operator in (torch.ops.aten._to_copy.default, torch.ops.aten.index_put_.default)
        if len({tensor.device for tensor in tensors if tensor.dim() or is_copy}) > 1:
            if (kwargs or {}).get("non_blocking"):
                self.upload_count += 1
            else:
                self.blocking.append(str(operator))
        return result


def build_stage(objective, kind, is_extension, device):
    torch.manual_seed(0)
    data = build_data(objective, WorkerGroup(torch.device(device)))
    task = data.build_task(kind, (6, 5, 4), None)
    return task.model, task.extension.stage if is_extension else task.stage


@each_stage
def test_a_step_reads_no_value_from_the_device(objective, kind, is_extension, monkeypatch):
    """A meta tensor has no values, so `item`, `nonzero`, `unique` and `cpu` raise."""
    model, stage = build_stage(objective, kind, is_extension, "meta")
    adamw = torch.optim.AdamW  # Its fused kernel has no meta version.
    monkeypatch.setattr(torch.optim, "AdamW", lambda *args, fused, **kwargs: adamw(*args, **kwargs))
    optimization = Optimization(model, stage, WorkerGroup(torch.device("meta")))
    with TransferRecorder() as recorder:
        loss, example_count = optimization.run_step()
    assert (loss.is_meta, recorder.blocking) == (True, [])
    assert recorder.upload_count > 0
    assert example_count > 0


def test_the_recorder_detects_a_blocking_copy():
    with TransferRecorder() as recorder:
        torch.ones(2).to("meta")
    assert recorder.blocking == ["aten._to_copy.default"]


@needs_cuda
@each_stage
def test_a_cuda_step_does_not_synchronize(objective, kind, is_extension):
    model, stage = build_stage(objective, kind, is_extension, "cuda")
    optimization = Optimization(model, stage, WorkerGroup(torch.device("cuda")))
    optimization.run_step()  # Libraries initialize themselves on their first call.
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [optimization.run_step()[0] for _ in range(5)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@each_stage
def test_bfloat16_gives_nearly_the_float32_gradient(
    objective, kind, is_extension, device, monkeypatch
):
    def compute_gradient(is_mixed):
        monkeypatch.setattr(device_module, "is_bfloat16_native", lambda _: is_mixed)
        model, stage = build_stage(objective, kind, is_extension, device)
        loss, _ = stage.compute_loss()
        loss.backward()
        assert loss.dtype == torch.float32
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        return torch.cat([gradient.flatten() for gradient in gradients])

    error = (
        compute_gradient(True) - (expected := compute_gradient(False))
    ).norm() / expected.norm()
    is_mixture = objective == "next_days" and not is_extension  # It stays in float32.
    assert error < 1e-4 if is_mixture else 1e-4 < error < 0.05


def test_device_edges_equal_the_tries():
    level, node = Trie.build(SIDS[::7].numpy()).levels[1], torch.tensor([4, 0, 4, 5])
    torch.testing.assert_close(list_device_edges(level, node, HOST), level.list_edges(node))


@pytest.mark.parametrize(
    ("device", "click_count", "expected"),
    [("cpu", 10**8, 1), ("cuda", 1000, 1), ("cuda", 1_600_000, 3), ("cuda", 10**8, 8)],
)
def test_the_batch_follows_the_device_and_the_log(device, click_count, expected):
    assert WorkerGroup(torch.device(device)).compute_batch_scale(click_count) == expected
