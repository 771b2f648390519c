"""ReGen's backbone as the paper describes it, to be timed with semgen's search.

It has one position for each code, and re-encodes the whole sequence for every state and round.
Where the paper omits a detail, the cheaper option is used. The layers are semgen's optimized ones.
"""

import torch
from torch import Tensor, nn

from semgen.core.models.backbone import UNKNOWN, Histories
from semgen.core.models.encoder import Architecture, Block
from semgen.core.models.linear import Linear


class PaperBackbone(nn.Module):
    """The weights are random, and padding is not masked out: it is only for timing."""

    history_length = 20  # as in TIGER; semgen reads up to 50

    def __init__(self, codebook_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape = Architecture(codebook_sizes, 0, width=256, layers=4)
        self.depth, self.codebook_size = len(codebook_sizes), max(codebook_sizes)
        self.codes = nn.Embedding(self.codebook_size + 1, shape.width)
        self.positions = nn.Embedding((self.history_length + 1) * self.depth, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.out = nn.Sequential(nn.LayerNorm(shape.width), Linear(shape.width, self.codebook_size))

    def encode(self, histories: Histories) -> Tensor:
        return histories.codes.flatten(1)

    def logits(self, context: Tensor, user: Tensor, codes: Tensor) -> Tensor:
        tokens = torch.cat([context[user], codes], 1) - UNKNOWN
        length = tokens.shape[1]
        x = self.codes(tokens) + self.positions.weight[-length:]
        bidirectional_bias = x.new_zeros(self.shape.heads, length, length)
        for block in self.blocks:
            x = block(x, bidirectional_bias)
        return self.out(x[:, -self.depth :])
