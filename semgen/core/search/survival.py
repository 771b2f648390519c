"""The level at which a search pruned each target item."""

import torch
from torch import Tensor

from semgen.core.ragged import Ragged, find_nonzero, sort_indices, take
from semgen.core.search.beam import compute_sort_keys
from semgen.core.search.protocol import SearchResult
from semgen.core.trie import Trie

NOT_FOUND = torch.iinfo(torch.int32).max


def compute_target_survival(trie: Trie, search_result: SearchResult, targets: Ragged) -> Tensor:
    """Return [targets, 2]: the levels that each target survived, and its leaf's rank from 1.

    `targets` has a row for each user of `search_result`. The rank is `NOT_FOUND` if the target's
    leaf in `trie` is not among the leaves of `search_result`.
    """
    survival = targets.offsets.new_tensor([0, NOT_FOUND]).repeat(len(targets.values), 1)
    in_trie = find_nonzero(take(trie.leaf, targets.values) >= 0)
    user, path = take(targets.owners, in_trie), trie.get_path(take(targets.values, in_trie))
    for beam, node in zip(search_result.beams, path[1:], strict=False):
        survival[in_trie, 0] += beam.find_slots(user, node)[1]
    leaves = search_result.leaves
    slot, is_found = leaves.find_slots(user, path[-1])
    rank = sort_indices(sort_indices(compute_sort_keys(leaves.score, leaves.node))) + 1
    survival[in_trie, 1] = take(rank.flatten(), slot).where(is_found, NOT_FOUND)
    return survival
