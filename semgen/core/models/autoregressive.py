"""The built-in left-to-right backbone: a history encoder and a small head for each level."""

from __future__ import annotations

from typing import cast

from torch import Tensor, nn

from semgen.core.models.backbone import Histories
from semgen.core.models.encoder import Architecture, HistoryEncoder
from semgen.core.models.head import CodeHead, FactorizedBackbone, HeadFactors
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.models.properties import FORMAT_1_PROPERTIES, ModelProperties


class Autoregressive(nn.Module, FactorizedBackbone):
    """Implements `Backbone`, with the architecture `shape` and `properties`."""

    kind = AUTOREGRESSIVE

    def __init__(
        self, shape: Architecture, properties: ModelProperties = FORMAT_1_PROPERTIES
    ) -> None:
        super().__init__()
        self.shape, self.properties = shape, properties
        self.encoder = HistoryEncoder(shape)
        sizes = shape.codebook_sizes
        self.heads = nn.ModuleList(
            CodeHead(shape.width, sizes[:level], size) for level, size in enumerate(sizes)
        )

    @property
    def history_length(self) -> int:
        return self.shape.history_length

    def encode(self, histories: Histories) -> Tensor:
        """Return the context that `logits` reads for `histories`."""
        return self.encoder.encode_final_state(histories)

    def logits(self, context: Tensor, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """Implement `Backbone`: score `level` after `codes`, for each `user` of `context`."""
        return self.heads[level](context, user, codes[:, :level])

    def factorize_head(self, context: Tensor, level: int) -> HeadFactors:
        """Implement `FactorizedBackbone`."""
        return cast(CodeHead, self.heads[level]).factorize(context)
