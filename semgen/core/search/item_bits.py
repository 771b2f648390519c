"""Sets of item positions as bits, with the number of members in any range in constant time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semgen.core.ragged import take

WORD_BITS = 32
_WORD_MASK = (1 << WORD_BITS) - 1


def count_members_before[T: (Tensor, int)](word: T, position: T) -> T:
    """Count a set's members before `position`, given the int64 `word` that holds it.

    The CPU kernels compile this function too, so it uses only operators.
    """
    bits = word & ((1 << (position & 31)) - 1)
    bits = bits - (bits >> 1 & 0x55555555)
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return (word >> 32) + (((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24 & 0xFF)


@dataclass(frozen=True)
class ItemBits:
    """A set of positions for each user. Users may share a set."""

    # int64 [sets, positions // 32 + 1]. A word's low half has the bits of 32 positions, and its
    # high half the number of members before them.
    words: Tensor
    row: Tensor  # [users]: the user's set

    def count_before(self, user: Tensor, position: Tensor) -> Tensor:
        """Count the members before `position` in the set of `user`, with broadcasting."""
        return count_members_before(self._get_word(user, position), position.long())

    def contains(self, user: Tensor, position: Tensor) -> Tensor:
        """Return whether the set of `user` has `position`, with broadcasting."""
        return (self._get_word(user, position) >> (position & 31) & 1).bool()

    def unpack(self, position_count: int) -> Tensor:
        """Return each user's set as a mask [users, `position_count`] on the CPU."""
        data = take(self.words, self.row).cpu().numpy().astype("<u4").view(np.uint8)
        mask = np.unpackbits(data, axis=1, count=position_count, bitorder="little")
        return torch.from_numpy(mask.view(bool))

    def _get_word(self, user: Tensor, position: Tensor) -> Tensor:
        return self.words[self.row[user], position >> 5]


def pack_words(mask: np.ndarray) -> Tensor:
    """Convert `mask` [sets, positions] to rows of `ItemBits.words`."""
    data = np.zeros((len(mask), (mask.shape[1] // WORD_BITS + 1) * 4), np.uint8)
    packed = np.packbits(mask, axis=1, bitorder="little")
    data[:, : packed.shape[1]] = packed
    return add_member_counts(torch.from_numpy(data.view("<u4").astype(np.int64)))


def add_member_counts(words: Tensor) -> Tensor:
    """Return `words` [sets, n], with the high halves computed from the low ones."""
    bits = words & _WORD_MASK
    counts = count_members_before(bits, bits.new_tensor(31)) + (bits >> 31)
    return (counts.cumsum(1) - counts) << WORD_BITS | bits
