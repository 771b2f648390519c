"""Per-user eligibility: the items whose column holds the user's value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from semgen.core.ragged import take
from semgen.core.search.eligibility import Eligibility
from semgen.core.search.item_bits import WORD_BITS, ItemBits, add_member_counts, pack_words
from semgen.core.search.protocol import UNMATCHED_VALUE

_BITS_PER_CHUNK = 1 << 23


def build_match_words(mask: Tensor, eligibility: Eligibility) -> Tensor:
    """Reorder `mask`, one of `Catalog.match_masks`, by the positions of `eligibility`.

    Returns `ItemBits.words`, with the row `value - UNMATCHED_VALUE` for each value.
    """
    items, data = eligibility.items[:-1].cpu().numpy(), mask.cpu().numpy()
    words = torch.empty(len(data) + 2, len(items) // WORD_BITS + 1, dtype=torch.long)
    words[:2] = pack_words(np.repeat([[False], [True]], len(items), axis=1))
    byte, bit = (items >> 3).astype(np.intp), (1 << (items & 7)).astype(np.uint8)
    step = max(_BITS_PER_CHUNK // max(len(items), 1), 1)
    for start in range(0, len(data), step):
        rows = data[start : start + step].take(byte, axis=1)
        words[start + 2 : start + 2 + step] = pack_words(rows & bit)
    return words.to(eligibility.items.device)


def select_matching_items(columns: Sequence[Tensor], values: Tensor) -> ItemBits:
    """Return the items that match all of each user's `values` [users, len(`columns`)].

    `columns` are results of `build_match_words`.
    """
    rows = values - UNMATCHED_VALUE
    if len(columns) == 1:
        return ItemBits(columns[0], rows[:, 0].contiguous())
    combinations, row = rows.unique(dim=0, return_inverse=True)
    words = reduce(torch.bitwise_and, map(take, columns, combinations.unbind(1)))
    return ItemBits(add_member_counts(words), row)
