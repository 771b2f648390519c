"""The next-days backbones: P(item) = gate · P_trie(item) + P_pointer(item).

P_trie is a product of softmaxes over the legal codes. A code's logit in it is the log of the
forecast share of the items that match the code, plus the user's preference for it. This module
gives the three parts, and each search combines them into its logits.
"""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor, nn

from semgen.core.models.backbone import UNKNOWN
from semgen.core.models.encoder import CodeEmbedding
from semgen.core.models.head import GATE_GAIN, FactorizedBackbone, HeadFactors
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.models.linear import Linear, apply_linear
from semgen.core.models.masked import FactorizedMaskedBackbone
from semgen.core.models.next_days.clicks import AgedClicks
from semgen.core.models.next_days.encoder import NextDaysArchitecture, PooledEncoder
from semgen.core.models.next_days.forecast import Forecaster, ItemInputs
from semgen.core.models.next_days.pointer import Pointer, PointerLogits
from semgen.core.models.properties import ModelProperties
from semgen.core.ragged import Ragged, take


class PreferenceHead(nn.Module):
    """Known codes scale the user's state. With no bias, it can't store a code's popularity."""

    def __init__(self, width: int, known_sizes: tuple[int, ...], coarser_rows: int) -> None:
        super().__init__()
        self.user = Linear(width, width, bias=False)
        nn.init.zeros_(self.user.weight)
        if known_sizes:
            self.gate = CodeEmbedding(known_sizes, width, std=0.1)
            # Finer codes are seldom known in training, so they start without an effect.
            nn.init.zeros_(self.gate.weight[coarser_rows:])

    def forward(self, state: Tensor, user: Tensor, known_codes: Tensor) -> Tensor:
        """`state` [users, width], `user` [R], `known_codes` [R, known] -> [R, width]."""
        hidden = take(self.user(state), user)
        if not known_codes.shape[1]:
            return hidden
        return hidden.addcmul(hidden, self.gate(known_codes), value=GATE_GAIN)


class NextDays(nn.Module):
    """The parts that both kinds share, with the architecture `shape` and `properties`."""

    kind: str

    def __init__(self, shape: NextDaysArchitecture, properties: ModelProperties) -> None:
        super().__init__()
        self.shape, self.properties = shape, properties
        self.encoder, self.forecaster, self.pointer = PooledEncoder(shape), Forecaster(), Pointer()
        sizes_with_mask = tuple(size + 1 for size in shape.codebook_sizes)
        self.heads = nn.ModuleList(
            PreferenceHead(
                shape.width,
                sizes_with_mask[: self._count_read_codes(level)],
                coarser_rows=sum(sizes_with_mask[:level]),
            )
            for level in range(len(sizes_with_mask))
        )

    @property
    def history_length(self) -> int:
        return self.shape.history_length

    def set_precision(self, dtype: torch.dtype) -> NextDays:
        """Run the heads in `dtype`. The other parts read counts and times, and stay in float32."""
        self.heads.to(dtype)
        return self

    def encode_users(
        self, clicks: Ragged, now: Tensor | int, items: ItemInputs, forecast: Tensor
    ) -> tuple[Tensor, PointerLogits]:
        """Return the context of `logits`, and the pointer, for the histories `clicks` at `now`.

        `forecast` is the result of `forecaster` for `items`.
        """
        history = AgedClicks.build(clicks, now, self.shape.event_types)
        state = self.encoder(history, items.features).to(next(self.heads.parameters()).dtype)
        return state, self.pointer(history, items, forecast)

    def compute_level_logits(
        self, context: Tensor, user: Tensor, codes: Tensor, level: int
    ) -> Tensor:
        """Return the preferences [R, codebook] at `level`, of `context[user]` given `codes`."""
        hidden = self.compute_hidden(context, user, codes, level)
        return apply_linear(hidden, self._get_code_vectors(level).to(context.dtype))

    def compute_hidden(self, context: Tensor, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """Return the vectors [R, width] that `compute_level_logits` multiplies with the codes'."""
        # Shift the codes, so that `UNKNOWN` is row 0 of the head's embeddings.
        known_codes = codes[:, : self._count_read_codes(level)] - UNKNOWN
        return self.heads[level](context, user, known_codes)

    def _get_code_vectors(self, level: int) -> Tensor:
        return self.encoder.codes.weight.split(self.shape.codebook_sizes)[level]

    def _count_read_codes(self, level: int) -> int:
        return len(self.shape.codebook_sizes) if self.kind == MASKED else level


class NextDaysAutoregressive(NextDays, FactorizedBackbone):
    """The next-days backbone of a left-to-right search."""

    kind = AUTOREGRESSIVE

    def logits(self, context: Tensor, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """As `Backbone.logits`, for the preferences."""
        return self.compute_level_logits(context, user, codes, level)

    def factorize_head(self, context: Tensor, level: int) -> HeadFactors:
        """Implement `FactorizedBackbone`."""
        head = cast(PreferenceHead, self.heads[level])
        state, vectors = head.user(context), self._get_code_vectors(level)
        if not level:
            return HeadFactors(state, vectors)
        return HeadFactors(state, vectors, None, head.gate.first_row - UNKNOWN, head.gate.weight)


class NextDaysMasked(NextDays, FactorizedMaskedBackbone):
    """The next-days backbone of a search that fixes positions in any order."""

    kind = MASKED

    def get_output_layer(self, level: int) -> tuple[Tensor, None]:
        """Implement `FactorizedMaskedBackbone`, for the preferences."""
        dtype = cast(PreferenceHead, self.heads[level]).user.weight.dtype
        return self._get_code_vectors(level).to(dtype), None
