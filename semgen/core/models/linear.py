"""Linear layers that use oneDNN for inference on x86 CPUs.

torch computes float32 products with MKL, which is up to 3× slower than oneDNN on AMD CPUs. Its
oneDNN operators are private, so only this module calls them, and it falls back to plain torch if
they are missing or have changed.
"""

import logging
from functools import cache
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

log = logging.getLogger(__name__)

Activation = Literal["none", "relu"]

_MIN_ROW_COUNT = 128  # Below this, `Linear` uses plain torch.
_PACKING_ROW_COUNT = 1024  # the row count that a packed weight's layout is optimized for


class Linear(nn.Linear):
    """A trainable layer, which uses oneDNN for large CPU inputs while gradients are disabled."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer to the last dimension of `input`."""
        return apply_linear(input, self.weight, self.bias)


def apply_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `functional.linear`, through oneDNN for a large CPU `input` that needs no gradient."""
    row_count = input.numel() // weight.shape[1]
    if not input.is_cpu or row_count < _MIN_ROW_COUNT or torch.is_grad_enabled():
        return functional.linear(input, weight, bias)
    rows = input.reshape(row_count, weight.shape[1])
    if padding := round_row_count(row_count, significant_bits=3) - row_count:
        rows = functional.pad(rows, (0, 0, 0, padding))
    if rows.dtype == torch.float32 and is_onednn_usable():
        output = _apply_onednn_linear(rows, weight, bias, "none")
    else:
        output = functional.linear(rows, weight, bias)
    return output[:row_count].view(*input.shape[:-1], len(weight))


class PackedLinear(nn.Module):
    """A float32 CPU `layer` for inference, with its weight converted once to oneDNN's layout.

    `activation` is fused with the product. Callers round row counts with `round_row_count`.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = _pack_onednn_weight(layer.weight) if is_onednn_usable() else layer.weight
        self.bias = layer.bias
        self.activation: Activation = "none"

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer and its activation to the last dimension of `input`."""
        if self.weight.is_mkldnn:
            return _apply_onednn_linear(input, self.weight, self.bias, self.activation)
        output = functional.linear(input, self.weight, self.bias)
        return output.relu_() if self.activation == "relu" else output


def pack_linear(layer: nn.Linear) -> nn.Module:
    """Prepare `layer` for inference. Only float32 on a CPU gains from packing."""
    is_packable = layer.weight.is_cpu and layer.weight.dtype == torch.float32
    return PackedLinear(layer) if is_packable else layer


def build_frozen_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Wrap `weight` [outputs, inputs] and `bias` [outputs] in a layer, without copying them."""
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def round_row_count(row_count: int, significant_bits: int = 5) -> int:
    """Round `row_count` up to a multiple of 8 that has at most `significant_bits`.

    oneDNN compiles a kernel for each shape, so inputs are padded to a few distinct sizes.
    """
    step = max(1 << row_count.bit_length() >> significant_bits, 8)
    return row_count + -row_count % step


@cache
def is_onednn_usable() -> bool:
    """Return whether this is an x86 build whose oneDNN operators pass a one-time probe call."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    try:
        _probe_onednn_operators()
    except Exception as error:  # A private operator can change in any way.
        log.warning(
            "The oneDNN operators of torch %s are unusable (%s: %s). Linear layers fall back to "
            "plain torch, which is slower on some CPUs.",
            torch.__version__,
            type(error).__name__,
            error,
        )
        return False
    return True


def _probe_onednn_operators() -> None:
    """Raise unless both operators exist and compute a known product. It draws no random numbers."""
    rows, weight, bias = (
        torch.tensor(values, dtype=torch.float32, device="cpu")
        for values in ([[1, 2, 3]], [[1, 0, 2], [0, -3, 1]], [1, -1])
    )
    outputs = (
        _apply_onednn_linear(rows, weight, bias, "none").tolist(),
        _apply_onednn_linear(rows, _pack_onednn_weight(weight), bias, "relu").tolist(),
    )
    if outputs != (expected := ([[8, -4]], [[8, 0]])):
        raise ArithmeticError(f"the probe returned {outputs}, expected {expected}")


def _pack_onednn_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _PACKING_ROW_COUNT)


def _apply_onednn_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation
) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, activation, [], "")
