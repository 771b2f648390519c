"""The built-in masked backbone: a history encoder, and heads that read every fixed code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import cast

from torch import Tensor, nn

from semgen.core.models.backbone import UNKNOWN, Histories
from semgen.core.models.encoder import Architecture, HistoryEncoder
from semgen.core.models.head import CodeHead
from semgen.core.models.kinds import MASKED
from semgen.core.models.linear import apply_linear
from semgen.core.models.properties import FORMAT_1_PROPERTIES, ModelProperties
from semgen.core.ragged import find_nonzero, take


class FactorizedMaskedBackbone(ABC):
    """A built-in masked backbone, whose logits are a linear layer over a hidden vector."""

    @abstractmethod
    def compute_hidden(self, context: Tensor, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """Return the hidden vectors [R, width] at `level`, of `context[user]` given `codes`."""

    @abstractmethod
    def get_output_layer(self, level: int) -> tuple[Tensor, Tensor | None]:
        """Return the weight [codebook, width] and the bias of the logits at `level`."""

    def compute_level_logits(
        self, context: Tensor, user: Tensor, codes: Tensor, level: int
    ) -> Tensor:
        """Return the logits [R, codebook] at `level`, from `context[user]` and partial `codes`."""
        hidden = self.compute_hidden(context, user, codes, level)
        return apply_linear(hidden, *self.get_output_layer(level))

    def logits(self, context: Tensor, user: Tensor, codes: Tensor) -> Tensor:
        """Implement `MaskedBackbone`. A GPU scores the fixed `codes` too, and never waits."""
        sizes = [len(self.get_output_layer(level)[0]) for level in range(codes.shape[1])]
        logits = context.new_zeros(len(user), len(sizes), max(sizes))
        for level, size in enumerate(sizes):
            output = logits.select(1, level).narrow(1, 0, size)
            if not codes.is_cpu:
                output.copy_(self.compute_level_logits(context, user, codes, level))
            elif len(rows := find_nonzero(codes[:, level] == UNKNOWN)):
                inputs = take(user, rows), take(codes, rows)
                output.index_copy_(0, rows, self.compute_level_logits(context, *inputs, level))
        return logits


class Masked(nn.Module, FactorizedMaskedBackbone):
    """Implements `MaskedBackbone`, with the architecture `shape` and `properties`.

    The encoder doesn't attend to the target, so one encoding serves every state and round.
    """

    kind = MASKED

    def __init__(
        self, shape: Architecture, properties: ModelProperties = FORMAT_1_PROPERTIES
    ) -> None:
        super().__init__()
        self.shape, self.properties = shape, properties
        self.encoder = HistoryEncoder(shape)
        sizes_with_mask = tuple(size + 1 for size in shape.codebook_sizes)
        self.heads = nn.ModuleList(
            CodeHead(shape.width, sizes_with_mask, size) for size in shape.codebook_sizes
        )

    @property
    def history_length(self) -> int:
        return self.shape.history_length

    def encode(self, histories: Histories) -> Tensor:
        """Return the context that `logits` reads for `histories`."""
        return self.encoder.encode_final_state(histories)

    def compute_hidden(self, context: Tensor, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """Implement `FactorizedMaskedBackbone`."""
        # Shift the codes, so that `UNKNOWN` is row 0 of the head's embeddings.
        return cast(CodeHead, self.heads[level]).compute_hidden(context, user, codes - UNKNOWN)

    def get_output_layer(self, level: int) -> tuple[Tensor, Tensor | None]:
        """Implement `FactorizedMaskedBackbone`."""
        layer = cast(CodeHead, self.heads[level]).out
        return layer.weight, layer.bias
