"""The output head: a user's state and the target's known codes -> the logits of one code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from semgen.core.models.encoder import CodeEmbedding
from semgen.core.models.linear import Linear
from semgen.core.ragged import take

GATE_GAIN = 3.0  # raises the gates' effective learning rate under Adam


@dataclass(frozen=True)
class HeadFactors:
    """A head's logits as factors, from which a kernel computes only those that it needs.

    With `rows` = `first_row` + the codes of a prefix, the logits of `user` after that prefix are

        output @ (state[user] · (1 + GATE_GAIN · Σ gate[rows]) + Σ shift[rows]) + bias
    """

    state: Tensor  # [users, width]
    output: Tensor  # [codebook, width]
    bias: Tensor | None = None
    first_row: Tensor | None = None  # [prefix length]
    gate: Tensor | None = None
    shift: Tensor | None = None

    @property
    def is_zero(self) -> bool:
        return self.bias is None and self.shift is None and not self.state.any()


class FactorizedBackbone(ABC):
    """A built-in left-to-right backbone, whose context is one state for each user."""

    @abstractmethod
    def factorize_head(self, context: Tensor, level: int) -> HeadFactors:
        """Return the factors of `logits` at `level`, for the users of `context`."""


class CodeHead(nn.Module):
    """Known codes scale and shift the user's state, so a beam costs one matrix product."""

    def __init__(self, width: int, known_sizes: tuple[int, ...], codebook_size: int) -> None:
        super().__init__()
        self.user = Linear(width, width)
        if known_sizes:
            self.gate = CodeEmbedding(known_sizes, width, std=0.3)
            self.shift = CodeEmbedding(known_sizes, width, std=0.3)
        self.out = Linear(width, codebook_size)

    def forward(self, state: Tensor, user: Tensor, known_codes: Tensor) -> Tensor:
        """`state` [users, width], `user` [R], `known_codes` [R, known] -> [R, codebook]."""
        return self.out(self.compute_hidden(state, user, known_codes))

    def compute_hidden(self, state: Tensor, user: Tensor, known_codes: Tensor) -> Tensor:
        """Return the input [R, width] of the output layer in `forward`."""
        hidden = take(self.user(state), user)
        if known_codes.shape[1]:
            shifted = self.shift(known_codes).add_(hidden)
            hidden = shifted.addcmul_(hidden, self.gate(known_codes), value=GATE_GAIN)
        return hidden

    def factorize(self, state: Tensor) -> HeadFactors:
        """Return the factors of `forward` for `state` [users, width]."""
        factors = self.user(state), self.out.weight, self.out.bias
        if not hasattr(self, "gate"):
            return HeadFactors(*factors)
        return HeadFactors(*factors, self.gate.first_row, self.gate.weight, self.shift.weight)
