"""Runs a round with the CPU kernel."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from semgen.core.kernel_math import Array, to_array
from semgen.core.ragged import compute_offsets
from semgen.core.regen import kernel_arrays as arrays
from semgen.core.regen.logits import compute_sparse_logits, stack_output_layers
from semgen.core.regen.round_kernel import expand_users, link_entries, list_set_leaves
from semgen.core.regen.states import States
from semgen.core.regen.terms import PoolTerms
from semgen.core.search.protocol import Query

# Finding one of a user's n items below each state kept takes about width · items / n probes, and
# listing them all takes n steps. This is the cost of the former relative to the latter.
_PROBE_COST = 1.5


class KernelRounds:
    """As `TensorRounds`. The kernel updates `states` in place."""

    def __init__(self, terms: PoolTerms, query: Query, control: Tensor | None) -> None:
        index = self._index = terms.index
        self._batch = query.batch
        user_filter, bits = query.user_filter, query.user_filter.bits
        width, size = min(query.width, len(index.sids)), index.codebook_size
        slot = torch.zeros(len(query.alpha), width, dtype=torch.long)
        self.states = states = States.create_all_masked(query, index.depth).gather(slot)
        states.score[:, 1:], states.is_fixed[:, 1:] = -torch.inf, True
        self.checksum = states.score.new_zeros(())
        self._output_layers = (
            *map(to_array, stack_output_layers(index, query.batch)),
            to_array(compute_offsets(torch.tensor(index.codebook_sizes))),
        )
        listed_counts, prefetch_counts = _plan_set_access(query, width)
        users = arrays.Users(
            to_array(query.alpha.float()),
            to_array(control, np.float32, 3),
            to_array(user_filter.eligibility.first_position[-1].int()),
            to_array(bits.words if bits else None, np.int64, 2),
            to_array(bits.row if bits else None, np.int64),
            np.append(0, listed_counts.cumsum()),
            prefetch_counts,
        )
        cells = arrays.CodeLists(
            to_array(index.code).view(np.uint32),
            to_array(index.first_leaf),
            to_array(terms.log_ratio),
            to_array(terms.boost),
            to_array(terms.log_share),
            to_array(terms.eligible_count),
        )
        self._arguments = (
            arrays.Index(
                to_array(index.sids).view(np.uint32),
                to_array(index.leaves).view(np.uint32),
                to_array(index.offsets),
                to_array(index.table),
                to_array(index.list_start),
                to_array(index.list_length),
                to_array(terms.leaf_sums),
            ),
            cells,
            arrays.CodeLists(
                *(np.empty(index.depth * size if len(each) else 0, each.dtype) for each in cells)
            ),
            users,
            _build_entries(terms, query, users, listed_counts, width),
            arrays.Beam(
                states.leaf.numpy(),
                states.score.numpy(),
                states.is_fixed.numpy(),
                states.cell.numpy(),
                states.trie_term.numpy(),
            ),
            arrays.Candidates.allocate(2 * width),
            arrays.Buffers.allocate(size, index.max_slice_length, width, index.depth),
        )

    def run_round(self, threshold: float) -> bool:
        """See `Rounds.run_round`."""
        slots = np.flatnonzero(~self.states.is_fixed.numpy().all(0).all(1))
        if not len(slots):
            return False
        states = self.states.keep_first(int(slots[-1]) + 1)
        logits = compute_sparse_logits(self._index, self._batch, states)
        source = arrays.Logits(
            *map(to_array, (logits.row, logits.values, logits.hidden)), *self._output_layers
        )
        self.checksum += expand_users(source, np.float32(threshold), *self._arguments)
        return True


def _plan_set_access(query: Query, width: int) -> tuple[Array, Array]:
    """Return the size of each user's set if it is listed, and `Users.prefetch_count` if probed."""
    bits, item_count = query.user_filter.bits, query.user_filter.eligibility.item_count
    if bits is None:
        return (zeros := np.zeros(len(query.alpha), np.int64)), zeros
    counts = bits.count_before(torch.arange(len(query.alpha)), torch.tensor(item_count)).numpy()
    is_listed = counts <= math.sqrt(_PROBE_COST * width * item_count)
    probe_counts = np.minimum(2 * item_count // np.maximum(counts, 1), arrays.MAX_PREFETCH_COUNT)
    return counts * is_listed, probe_counts * ~is_listed


def _build_entries(
    terms: PoolTerms, query: Query, users: arrays.Users, listed_counts: Array, width: int
) -> arrays.Entries:
    """Link the pointer's items, the excluded items and the listed sets to each user's slot 0."""
    excluded, pointer = query.user_filter.excluded, query.pointer
    listed_users = np.arange(len(listed_counts)).repeat(listed_counts)
    listed_leaves = np.empty(len(listed_users), np.int32)
    if len(listed_users):
        list_set_leaves(users, to_array(terms.position_leaf), listed_leaves)
    parts = [(arrays.ITEM_DELTA, listed_users, listed_leaves, np.ones(len(listed_users), "f4"))]
    for kind, items, sign in ((arrays.ITEM_DELTA, excluded, -1), (arrays.MASS, pointer, 1)):
        if items is not None:
            leaf, weight = to_array(items.nodes[-1].int()), to_array(sign * items.weight.float())
            parts.append((kind, to_array(items.user), leaf, weight))
    count = sum(len(user) for _, user, _, _ in parts)
    entries = arrays.Entries(
        np.full((len(listed_counts), width, 2), arrays.NO_ENTRY, np.int32),
        np.empty(count, np.int32),
        np.empty(count, np.uint32),
        np.empty(count, np.float32),
    )
    count = 0
    for part in parts:
        count = link_entries(entries, count, *part)
    return entries
