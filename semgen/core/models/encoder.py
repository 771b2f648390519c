"""The causal Transformer that reads a history, one position for each click."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.core.models.backbone import Histories
from semgen.core.models.linear import Linear


@dataclass(frozen=True)
class Architecture:
    """The hyperparameters of a built-in backbone. The field names are keys of config.json."""

    codebook_sizes: tuple[int, ...]
    embedded_items: int
    history_length: int = 50
    width: int = 128
    layers: int = 2
    heads: int = 4
    dropout: float = 0.3
    input_dropout: float = 0.5


class CodeEmbedding(nn.Module):
    """The sum of one vector for each code of a SID or prefix."""

    first_row: Tensor

    def __init__(self, codebook_sizes: tuple[int, ...], width: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(sum(codebook_sizes), width) * std)
        first_row = torch.tensor([0, *accumulate(codebook_sizes)][:-1])
        self.register_buffer("first_row", first_row, persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """`codes` [..., levels] -> [..., width]."""
        rows = (codes + self.first_row).flatten(0, -2)
        summed = functional.embedding_bag(rows, self.weight, mode="sum")
        return summed.view(*codes.shape[:-1], self.weight.shape[1])


class Dropout(nn.Module):
    """`nn.Dropout` with a mask that is several times cheaper to draw on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        """In training, zero a random share of `x`, and rescale the rest."""
        if not self.training or not self.rate:
            return x
        # Each 64-bit draw supplies the noise of four elements.
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64, device=x.device)
        noise = draws.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        is_kept = noise >= round((self.rate - 0.5) * 2**16)
        return x * is_kept.to(x.dtype).div_(1 - self.rate)


class Block(nn.Module):
    """A pre-norm Transformer layer."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = Linear(width, width)
        self.key_value = Linear(width, 2 * width)
        self.attention_out = Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Linear(2 * width, width)
        )
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, bias: Tensor, position: Tensor | None = None) -> Tensor:
        """Update `x` [users, T, width] under the attention `bias` [heads, T, T].

        With `position` [users], compute only that position of each user: [users, 1, width].
        """
        normed = self.attention_norm(x)
        key, value = map(self._split_heads, self.key_value(normed).chunk(2, -1))
        if position is None:
            bias = bias[None]
        else:
            user = torch.arange(len(x), device=x.device)
            x, normed = x[user, position][:, None], normed[user, position][:, None]
            bias = bias[:, position].transpose(0, 1)[:, :, None]
        query = self._split_heads(self.query(normed))
        attended = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        x = x + self.dropout(self.attention_out(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed_forward(x))

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class HistoryEncoder(nn.Module):
    """A causal Transformer. Position 0 is a start token, whose state encodes an empty history."""

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.heads = shape.heads
        self.codes = CodeEmbedding(shape.codebook_sizes, shape.width, std=0.02)
        self.items = nn.Embedding(shape.embedded_items + 1, shape.width, padding_idx=0)
        nn.init.normal_(self.items.weight[1:], std=0.02)
        nn.init.zeros_(self.items.weight[0])
        self.start = nn.Parameter(torch.randn(shape.width) * 0.02)
        self.input_norm = nn.LayerNorm(shape.width)
        self.dropout = Dropout(shape.input_dropout)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.output_norm = nn.LayerNorm(shape.width)

    def embed_items(self, codes: Tensor, slots: Tensor) -> Tensor:
        """Return item vectors [..., width] from `codes` [..., depth] and `slots` [...]."""
        return self.codes(codes) + self.items(slots)

    def forward(self, clicks: Tensor, position: Tensor | None = None) -> Tensor:
        """Return the state after each of 0..T `clicks` [users, T, width].

        With `position` [users], return only the state after that many clicks.
        """
        x = torch.cat([self.start.expand(len(clicks), 1, -1), clicks], 1)
        x = self.dropout(self.input_norm(x))
        bias = self._build_recency_bias(x.shape[1], x.device)
        for block in self.blocks:
            x = block(x, bias, position if block is self.blocks[-1] else None)
        return self.output_norm(x)

    def encode_final_state(self, histories: Histories) -> Tensor:
        """Return the state [users, width] after the last click of each of `histories`."""
        return self(self.embed_items(histories.codes, histories.slots), histories.lengths)[:, 0]

    def _build_recency_bias(self, length: int, device: torch.device) -> Tensor:
        """Return the causal mask plus a distance penalty with a slope for each head (ALiBi)."""
        position = torch.arange(length, device=device)
        distance = position[:, None] - position
        slope = 3.0 ** -torch.arange(self.heads, device=device)
        return (-slope[:, None, None] * distance).masked_fill(distance < 0, -torch.inf)
