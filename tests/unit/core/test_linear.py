"""The oneDNN linear layers equal `nn.Linear`, with and without torch's private operators."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from semgen.core.models.linear import (
    Linear,
    PackedLinear,
    is_onednn_usable,
    pack_linear,
    round_row_count,
)

HAS_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
OPERATORS = ("_linear_pointwise", "_reorder_linear_weight")


def raise_schema_error(*args):
    raise RuntimeError("the schema has changed")


def compute_zeros(input, *args):
    return input.new_zeros(len(input), 2)


# Each maps an operator to its replacement, or to None if it is removed.
OPERATOR_CHANGES = {
    "unchanged": {},
    "linear-removed": {"_linear_pointwise": None},
    "reorder-removed": {"_reorder_linear_weight": None},
    "linear-raises": {"_linear_pointwise": raise_schema_error},
    "reorder-raises": {"_reorder_linear_weight": raise_schema_error},
    "wrong-output": {"_linear_pointwise": compute_zeros},
}


@pytest.fixture(params=OPERATOR_CHANGES)
def expects_onednn(request, monkeypatch):
    """Apply one of `OPERATOR_CHANGES`, and yield whether the layers must still use oneDNN."""
    changes = OPERATOR_CHANGES[request.param]
    if changes:
        operators = {name: getattr(torch.ops.mkldnn, name, None) for name in OPERATORS} | changes
        remaining = {name: operator for name, operator in operators.items() if operator}
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**remaining))
    is_onednn_usable.cache_clear()
    yield HAS_ONEDNN and not changes
    is_onednn_usable.cache_clear()


def run_layer(layer, input):
    """Return the output of `layer`, and whether it called the oneDNN operator."""
    is_onednn_usable()  # Keeps the probe out of the profile.
    with torch.inference_mode(), torch.profiler.profile() as profile:
        output = layer(input)
    return output, any(event.name == "mkldnn::_linear_pointwise" for event in profile.events())


@pytest.mark.parametrize("bias", [True, False])
def test_linear_equals_torch(expects_onednn, bias):
    layer, reference = Linear(12, 7, bias), nn.Linear(12, 7, bias)
    reference.load_state_dict(layer.state_dict())
    for shape, is_large in (((127, 12), False), ((128, 12), True), ((3, 67, 12), True)):
        input = torch.randn(shape)
        output, used_onednn = run_layer(layer, input)
        torch.testing.assert_close(output, reference(input))
        assert used_onednn == (expects_onednn and is_large)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("activation", ["none", "relu"])
def test_packed_linear_equals_torch(expects_onednn, bias, activation):
    reference, input = nn.Linear(12, 7, bias), torch.randn(8, 3, 12)
    layer = pack_linear(reference)
    assert isinstance(layer, PackedLinear)
    assert layer.weight.is_mkldnn == expects_onednn
    layer.activation = activation
    output, used_onednn = run_layer(layer, input)
    expected = reference(input).relu() if activation == "relu" else reference(input)
    torch.testing.assert_close(output, expected)
    assert used_onednn == expects_onednn


def test_failed_probe_warns_once(expects_onednn, caplog):
    assert [is_onednn_usable(), is_onednn_usable()] == [expects_onednn] * 2
    assert caplog.text.count("fall back to plain torch") == int(HAS_ONEDNN and not expects_onednn)


def test_bfloat16_layer_is_not_packed():
    layer = nn.Linear(4, 4, dtype=torch.bfloat16)
    assert pack_linear(layer) is layer


@pytest.mark.parametrize(
    ("row_count", "significant_bits", "expected"),
    [(1, 5, 8), (8, 5, 8), (257, 5, 272), (1025, 5, 1088), (129, 3, 160), (1025, 3, 1280)],
)
def test_row_count_is_rounded_up(row_count, significant_bits, expected):
    assert round_row_count(row_count, significant_bits) == expected
