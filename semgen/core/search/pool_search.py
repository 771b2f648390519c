"""One pool's lists for a batch: the passes of its decoder's search, and the rules around them.

Without caps there is one pass. With them, a list that is short gets a wider pass, and then passes
over only the items that its caps still allow, until none is left.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from semgen.core.catalog import PoolPlan
from semgen.core.models.backbone import NonFiniteLogitsError
from semgen.core.ragged import find_nonzero, take
from semgen.core.search.beam import Beam, unpack_pair
from semgen.core.search.eligibility import UserFilter, WeightedItems, pack_excluded_pairs
from semgen.core.search.exclusion import select_excluded_items
from semgen.core.search.indexes import SearchIndexes
from semgen.core.search.item_bits import ItemBits, pack_words
from semgen.core.search.listing import LeafItems
from semgen.core.search.match import select_matching_items
from semgen.core.search.protocol import NO_VALUE, EncodedBatch, Query, SearchResult, TraceStep
from semgen.core.search.selection import (
    NO_CATEGORY,
    NO_GROUP,
    Cap,
    select_capped_items,
    select_diverse_items,
)
from semgen.core.search.spec import MAX_WIDTH

WIDENING_FACTOR = 4
_MAX_MASK_CELLS = 1 << 25  # users × items, in a pass over the items that the caps still allow


@dataclass(frozen=True)
class SearchPass:
    """A search for the users at `rows` of the batch, and their lists after it."""

    rows: Tensor
    query: Query
    result: SearchResult
    items: Beam


class PoolSearch:
    """Builds the lists of `pool` from the catalog of `indexes`."""

    def __init__(self, indexes: SearchIndexes, pool: PoolPlan) -> None:
        catalog = indexes.catalog
        self.settings, self.search = pool.settings, pool.decoder.build_search(indexes, pool)
        self._eligibility = indexes.get_eligibility(pool.item_filter)
        self._match_words = [indexes.get_match_words(pool.item_filter, key) for key in pool.match]
        self._caps = [Cap(catalog.item_groups[key], limit) for key, limit in pool.max_per]
        self._max_length = min(map(self._count_capped_items, self._caps), default=0)
        no_categories = catalog.rank.new_tensor(NO_CATEGORY).expand(len(catalog.rank))
        self._categories = no_categories if catalog.categories is None else catalog.categories

    @torch.inference_mode()
    def __call__(
        self, batch: EncodedBatch, alpha: Tensor, k: int | None = None
    ) -> tuple[Beam, SearchResult]:
        """Return the lists of `batch` at `alpha` [users], and the result of the first pass.

        `k` replaces the pool's.
        """
        passes = self._iterate_passes(batch, alpha, k or self.settings.k)
        first = next(passes)
        items = first.items
        for later in passes:
            items = Beam(
                items.node.index_copy(0, later.rows, later.items.node),
                items.score.index_copy(0, later.rows, later.items.score),
            )
        if offset := self.settings.score_offset:
            items = Beam(items.node, items.score + offset)
        return items, first.result

    @torch.inference_mode()
    def trace_item(self, batch: EncodedBatch, alpha: Tensor, item: int) -> Sequence[TraceStep]:
        """Follow `item` for the one user of `batch`, through the last pass that may list it."""
        queries = [each.query for each in self._iterate_passes(batch, alpha, self.settings.k)]
        allowing = [query for query in queries if query.user_filter.allows_item(item)]
        return self.search.trace_item(allowing[-1], item) if allowing else []

    def build_query(self, batch: EncodedBatch, alpha: Tensor, width: int) -> Query:
        """Build the input of a search of `width` for all users of `batch`, at `alpha`."""
        user_count, bits, pointer, log_gate = len(batch.users), None, None, None
        if self._match_words:
            values = batch.match_values
            if values is None:
                values = batch.users.new_full((user_count, len(self._match_words)), NO_VALUE)
            bits = select_matching_items(self._match_words, values)
        excluded = [select_excluded_items(batch.seen, self.settings.exclude_seen), batch.excluded]
        pairs = pack_excluded_pairs(*(rows for rows in excluded if rows is not None))
        if batch.pointer and self.settings.reads_pointer:
            mass = batch.pointer.normalize(pairs)
            user, item = unpack_pair(mass.pairs)
            trie, log_gate = self._eligibility.trie, mass.log_gate
            pointer = WeightedItems.build(trie, user, item, mass.log_prob.exp(), user_count)
        user_filter = UserFilter.build(self._eligibility, bits, pairs, user_count)
        return Query(batch, alpha, width, user_filter, pointer, log_gate)

    def _iterate_passes(self, batch: EncodedBatch, alpha: Tensor, k: int) -> Iterator[SearchPass]:
        width = max(self.settings.width, k)
        rows = torch.arange(len(alpha), device=alpha.device)
        yield (last := self._run_pass(rows, self.build_query(batch, alpha, width), k))
        if not self._caps:
            return

        def build_row_query(rows: Tensor, width: int) -> Query:
            return self.build_query(batch.select_users(rows), take(alpha, rows), width)

        wide = min(width * WIDENING_FACTOR, max(width, MAX_WIDTH))
        # A wide pass has fewer users, so that it needs no more memory than the first.
        user_limit = max(len(rows) // WIDENING_FACTOR, 1)
        mask_limit = max(_MAX_MASK_CELLS // (self._eligibility.item_count + 1), 1)
        for rows in _split_rows(self._find_short_lists(last, k), user_limit):
            yield (wide_pass := self._run_pass(rows, build_row_query(rows, wide), k))
            for short in _split_rows(self._find_short_lists(wide_pass, k), mask_limit):
                last = wide_pass
                while len(short):
                    rows, selected = take(last.rows, short), last.items.select_users(short)
                    query = self._exclude_capped_items(build_row_query(rows, wide), selected)
                    yield (last := self._run_pass(rows, query, k, selected))
                    short = self._find_short_lists(last, k)

    def _run_pass(
        self, rows: Tensor, query: Query, k: int, selected: Beam | None = None
    ) -> SearchPass:
        result, penalty = self.search(query), self.settings.category_penalty
        limit = None if penalty or self._caps else k
        leaf_items = LeafItems.build(result.leaves, query.user_filter, query.pointer, limit)
        # The host waits for the device here, once for the whole search.
        is_finite, candidate_count = torch.stack(
            [result.checksum.isfinite(), leaf_items.max_candidate_count]
        ).tolist()
        if not is_finite:
            raise NonFiniteLogitsError
        items = leaf_items.rank_items(candidate_count, limit)
        if self._caps:
            items = select_capped_items(items, self._categories, penalty, k, self._caps, selected)
        elif penalty:
            items = select_diverse_items(items, self._categories, penalty, k)
        return SearchPass(rows, query, result, items)

    def _find_short_lists(self, last: SearchPass, k: int) -> Tensor:
        """Return the rows of `last` whose lists are short, though the beam may have lost items."""
        is_short = last.items.is_filled.sum(1) < min(k, self._max_length)
        return find_nonzero(is_short & (last.result.leaves.is_filled.sum(1) >= last.query.width))

    def _exclude_capped_items(self, query: Query, selected: Beam) -> Query:
        """Restrict `query` to the items that can be added to the lists `selected`."""
        eligibility, bits = self._eligibility, query.user_filter.bits
        user, column = selected.is_filled.cpu().nonzero().unbind(1)
        item, user_count = selected.node.cpu()[user, column], len(selected.node)
        is_allowed = torch.ones(user_count, eligibility.item_count, dtype=torch.bool)
        if bits is not None:
            is_allowed = bits.unpack(eligibility.item_count)
        position, mask = eligibility.position.cpu()[item], is_allowed.numpy()
        is_allowed[user, position] = False
        for cap, (groups, group_count) in zip(self._caps, self._position_groups, strict=True):
            counts = np.zeros((user_count, group_count), np.int32)
            np.add.at(counts, (user.numpy(), groups[position.numpy()]), 1)
            counts[:, 0] = 0
            mask &= (counts < cap.limit).take(groups, axis=1)
        device, excluded = selected.node.device, query.user_filter.excluded
        bits = ItemBits(pack_words(mask).to(device), torch.arange(user_count, device=device))
        position = take(eligibility.position, excluded.item).clamp_(min=0)
        weight = excluded.weight * bits.contains(excluded.user, position)
        user_filter = UserFilter(eligibility, bits, replace(excluded, weight=weight))
        return replace(query, user_filter=user_filter)

    @cached_property
    def _position_groups(self) -> list[tuple[np.ndarray, int]]:
        """For each cap: the group of each position, where 0 is none, and the number of groups."""
        items = self._eligibility.items[:-1]
        groups = [(take(cap.groups, items).long() - NO_GROUP).cpu().numpy() for cap in self._caps]
        return [(values, int(values.max()) + 1) for values in groups]

    def _count_capped_items(self, cap: Cap) -> int:
        """Return the length of the longest list that `cap` allows."""
        counts = torch.bincount(take(cap.groups, self._eligibility.items[:-1]) - NO_GROUP)
        return int(counts[:1].sum() + counts[1:].clamp(max=cap.limit).sum())


def _split_rows(rows: Tensor, size: int) -> Sequence[Tensor]:
    return rows.split(size) if len(rows) else ()
