"""The level operator of `level.py`, fused for a CPU.

It visits each user's parents roughly best first. A child never outscores its parent, so a parent
below the worst child kept is skipped, with its logits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from semgen.core.kernel_math import (
    FLOATS_PER_LINE,
    LANES,
    LOWEST,
    SCORE_BUCKETS,
    Array,
    add_scaled,
    compile_kernel,
    compile_reordered,
    compute_bucket,
    compute_softmax_terms,
    count_before,
    find_lower_bound,
    multiply_rows,
    pack_key,
    prefetch,
    select_nth_key,
    sort_by_bucket,
    to_array,
    to_int64,
    unpack_score,
)
from semgen.core.models.head import GATE_GAIN, HeadFactors
from semgen.core.pcp.level import Edges, LevelState, LogitTable
from semgen.core.search.beam import Beam
from semgen.core.search.eligibility import WeightedItems
from semgen.core.search.protocol import Query

_PREFETCH_DISTANCE = 2  # parents
_MAX_PREFETCHED = 256  # logits of one parent
_WORDS_PER_LINE = FLOATS_PER_LINE // 2
_GATE_GAIN = np.float32(GATE_GAIN)


class _Level(NamedTuple):
    """`Edges` and the user filter. In these tuples, an empty array stands for None."""

    first_child: Array
    code: Array
    log_ratio: Array
    boost: Array
    log_share: Array
    is_normalized: bool
    first_position: Array
    words: Array
    word_row: Array
    is_filtered: bool


class _Logits(NamedTuple):
    """A `LogitTable`, or else `HeadFactors`."""

    values: Array
    row: Array
    state: Array
    gate: Array
    shift: Array
    first_row: Array
    output: Array
    bias: Array
    sids: Array
    sample_item: Array


class _Entries(NamedTuple):
    offsets: Array
    node: Array
    weight: Array


class _Beam(NamedTuple):
    node: Array
    score: Array
    trie_term: Array


class _Buffers(NamedTuple):
    z: Array  # for one parent's children, like the next two
    trie_term: Array
    flags: Array
    flag_words: Array  # `flags`, 8 to a word
    columns: Array
    hidden: Array  # [width of the model]
    first: Array  # for one user's parents, like the next three
    end: Array
    item: Array
    position: Array
    keys: Array  # for one user's candidates, like the next three
    slots: Array
    terms: Array
    key_copies: Array
    order: Array
    counts: Array


def expand_level(
    edges: Edges, state: LevelState, logits: LogitTable | HeadFactors, query: Query
) -> LevelState:
    """Score and select the children of `state`. With `HeadFactors`, it computes the logits too."""
    beam, user_filter, bits = state.beam, query.user_filter, query.user_filter.bits
    user_count, parent_count = beam.node.shape
    width = min(query.width, edges.level.children, parent_count * edges.column_count)
    level = _Level(
        to_array(edges.level.first_child, np.int32),
        to_array(edges.level.code, np.int32).view(np.uint32),
        to_array(edges.log_ratio),
        to_array(edges.boost),
        to_array(edges.log_share),
        edges.is_normalized,
        to_array(user_filter.eligibility.first_position[edges.index], np.int32),
        to_array(bits.words if bits else None, np.int64, 2),
        to_array(bits.row if bits else None, np.int64),
        bits is not None or user_filter.eligibility.has_closed_leaves,
    )
    table = logits if isinstance(logits, LogitTable) else None
    head = logits if isinstance(logits, HeadFactors) else None
    source = _Logits(
        to_array(table.values if table else None, dimensions=2),
        to_array(table.row if table else None, np.int64, 2),
        to_array(head.state if head else None, dimensions=2),
        to_array(head.gate if head else None, dimensions=2),
        to_array(head.shift if head else None, dimensions=2),
        to_array(head.first_row if head else None, np.int64),
        to_array(head.output if head else None, dimensions=2),
        to_array(head.bias if head else None),
        to_array(edges.sids if head else None, np.int32, 2),
        to_array(edges.sample_item if head else None, np.int32),
    )
    parents = _Beam(
        to_array(beam.node, np.int64, 2),
        to_array(beam.score, dimensions=2),
        to_array(state.trie_term, dimensions=2),
    )
    shape = user_count, width
    children = _Beam(np.empty(shape, np.int64), *np.empty((2, *shape), np.float32))
    checksum = _expand_users(
        level,
        source,
        _to_entries(user_filter.excluded, edges.index),
        _to_entries(query.pointer, edges.index),
        to_array(query.alpha),
        parents,
        children,
        _allocate_buffers(edges.column_count, source.state.shape[1], parent_count, width),
    )
    node, score, trie_term = map(torch.from_numpy, children)
    return LevelState(
        Beam(node, score), None if state.trie_term is None else trie_term, state.checksum + checksum
    )


def _to_entries(items: WeightedItems | None, level: int) -> _Entries:
    return _Entries(
        to_array(items.offsets if items else None, np.int64),
        to_array(items.nodes[level] if items else None, np.int32),
        to_array(items.weight if items else None),
    )


def _allocate_buffers(column_count: int, model_width: int, parents: int, width: int) -> _Buffers:
    columns, capacity = column_count + 2 * LANES, max(2 * width + column_count, parents)
    flag_words = np.zeros(columns // LANES + 1, np.uint64)
    return _Buffers(
        z=torch.zeros(columns).numpy(),
        trie_term=np.zeros(columns, np.float32),
        flags=flag_words.view(np.uint8),
        flag_words=flag_words,
        columns=np.empty(columns, np.uint32),
        hidden=torch.empty(model_width).numpy(),  # torch aligns it to a cache line.
        first=np.empty(parents, np.int32),
        end=np.empty(parents, np.int32),
        item=np.empty(parents, np.int32),
        position=np.empty(parents, np.int32),
        keys=np.empty(capacity, np.int64),
        slots=np.empty(capacity, np.int32),
        terms=np.empty(capacity, np.float32),
        key_copies=np.empty(capacity, np.int64),
        order=np.empty(capacity, np.uint32),
        counts=np.empty(max(parents, SCORE_BUCKETS) + 2, np.int32),
    )


@compile_reordered
def _compute_head_logits(
    logits: _Logits, user: int, slot: int, codes: Array, buffers: _Buffers
) -> None:
    """Write the logits of `codes` after the prefix at `slot` to `buffers.z`; see `HeadFactors`."""
    state, hidden, z = logits.state[user], buffers.hidden, buffers.z
    for index in range(len(state)):
        hidden[index] = state[index]
    for position in range(len(logits.first_row)):
        row = logits.first_row[position] + logits.sids[buffers.item[slot], position]
        gate = logits.gate[row]
        for index in range(len(state)):
            hidden[index] += _GATE_GAIN * gate[index] * state[index]
        if len(logits.shift):
            shift = logits.shift[row]
            for index in range(len(state)):
                hidden[index] += shift[index]
    multiply_rows(logits.output, codes, hidden, z)
    if len(logits.bias):
        for index in range(len(codes)):
            z[index] += logits.bias[codes[index]]


@compile_reordered
def _read_logits(row: Array, codes: Array, z: Array) -> None:
    if len(codes) == len(row):
        for index in range(len(codes)):
            z[index] = row[index]
    else:
        for index in range(len(codes)):
            z[index] = row[codes[index]]


@compile_kernel
def _mix_pointer(
    pointer: _Entries, user: int, first: int, end: int, parent_term: np.float32, buffers: _Buffers
) -> None:
    """Turn `buffers.z`, the logits of P_trie for the children `first` to `end`, into log M."""
    z, trie_term = buffers.z, buffers.trie_term
    maximum, log_sum = compute_softmax_terms(z, end - first)
    for index in range(end - first):
        z[index] = trie_term[index] = (z[index] - maximum) + (parent_term - log_sum)
    last_entry = pointer.offsets[user + 1]
    entry = find_lower_bound(pointer.node, pointer.offsets[user], last_entry, first)
    while entry < last_entry and pointer.node[entry] < end:
        child, mass = pointer.node[entry], np.float32(0)
        while entry < last_entry and pointer.node[entry] == child:
            mass += pointer.weight[entry]
            entry += 1
        if mass > 0:
            z[child - first] = np.log(np.exp(z[child - first]) + mass)


@compile_kernel
def _count_items(level: _Level, user: int, first_child: int, end_child: int) -> int:
    """Count the items of `user`, excluded or not, below the children up to `end_child`."""
    start = to_int64(level.first_position[first_child])
    end = to_int64(level.first_position[end_child])
    if start == end or not len(level.words):
        return end - start
    words = level.words[level.word_row[user]]
    return count_before(words[end >> 5], end) - count_before(words[start >> 5], start)


@compile_kernel
def _mask_exhausted(
    level: _Level, excluded: _Entries, user: int, first: int, end: int, z: Array
) -> None:
    """Set `z` to −inf for the children `first` to `end` whose items are all `excluded`."""
    last_entry = excluded.offsets[user + 1]
    entry = find_lower_bound(excluded.node, excluded.offsets[user], last_entry, first)
    while entry < last_entry and excluded.node[entry] < end:
        child, count = excluded.node[entry], 0
        while entry < last_entry and excluded.node[entry] == child:
            count += to_int64(excluded.weight[entry])
            entry += 1
        if count >= _count_items(level, user, child, child + 1):
            z[child - first] = -np.inf


@compile_kernel
def _find_columns(
    buffers: _Buffers, count: int, maximum: np.float32, offset: np.float32, threshold: np.float32
) -> int:
    """List in `buffers.columns` the first `count` children that score at least `threshold`."""
    z, flags, columns, found = buffers.z, buffers.flags, buffers.columns, np.uint64(0)
    word_count = (count + LANES - 1) // LANES
    for index in range(LANES):
        z[np.uint32(count + index)] = -np.inf
    for index in range(word_count * LANES):
        flags[index] = (z[index] - maximum) + offset >= threshold
    for word in range(word_count):
        if buffers.flag_words[word]:
            for index in range(word * LANES, word * LANES + LANES):
                columns[found] = index
                found += flags[np.uint64(index)]
    return to_int64(found)


@compile_kernel
def _list_member_columns(level: _Level, user: int, first: int, end: int, columns: Array) -> int:
    """List in `columns` the children `first` to `end` that have an item in the set of `user`."""
    words, child, found = level.words[level.word_row[user]], first, 0
    position = to_int64(level.first_position[first])
    while position < level.first_position[end]:
        bits = (words[position >> 5] & 0xFFFFFFFF) >> (position & 31)
        if not bits:
            position = (position | 31) + 1
        elif not bits & 1:
            position += count_before((bits & -bits) - 1, 31)
        else:
            child = find_lower_bound(level.first_position, child + 1, end, position + 1) - 1
            columns[found], found = child - first, found + 1
            position = to_int64(level.first_position[child + 1])
    return found


@compile_kernel
def _add_candidate(
    buffers: _Buffers, index: int, slot: int, child: int, score: np.float32, trie_term: np.float32
) -> None:
    """Store a candidate at `index`."""
    at = np.uint64(index)
    buffers.keys[at] = pack_key(score, child)
    buffers.slots[at], buffers.terms[at] = slot, trie_term


@compile_kernel
def _keep_best(buffers: _Buffers, count: int, width: int) -> np.float32:
    """Keep the best `width` of `count` candidates, in their order. Return the worst score kept."""
    keys, slots, terms, kept = buffers.keys, buffers.slots, buffers.terms, np.uint64(0)
    for index in range(count):
        buffers.key_copies[index] = keys[index]
    max_key = select_nth_key(buffers.key_copies, count, width - 1)
    for index in range(count):
        key = keys[index]
        keys[kept], slots[kept], terms[kept] = key, slots[index], terms[index]
        kept += np.uint64(key <= max_key)
    return unpack_score(max_key)


@compile_kernel
def _order_parents(
    level: _Level, logits: _Logits, node: Array, score: Array, buffers: _Buffers
) -> None:
    """Read each parent's range of children, and list the slots in `buffers.order`, best first."""
    best = LOWEST
    for slot in range(len(node)):  # These loads miss the cache, and here they overlap.
        buffers.first[slot] = level.first_child[np.uint64(node[slot])]
        buffers.end[slot] = level.first_child[np.uint64(node[slot] + 1)]
        if len(level.words):
            buffers.position[slot] = level.first_position[buffers.first[slot]]
        if len(logits.first_row):
            buffers.item[slot] = logits.sample_item[np.uint64(node[slot])]
        best = max(best, score[slot])
    for slot in range(len(node)):
        buffers.slots[slot] = compute_bucket(best - score[slot])
    sort_by_bucket(buffers.slots[: len(node)], SCORE_BUCKETS, buffers.counts, buffers.order)


@compile_kernel
def _prefetch_children(
    level: _Level, logits: _Logits, user: int, slot: int, buffers: _Buffers
) -> None:
    first, end = buffers.first[slot], buffers.end[slot]
    if end - first == 1:
        return
    for child in range(first, end + FLOATS_PER_LINE - 1, FLOATS_PER_LINE):
        prefetch(level.code, child)
        prefetch(level.log_ratio, child)
        if len(level.log_share):
            prefetch(level.log_share, child)
        if level.is_filtered:
            prefetch(level.first_position, child)
    if len(level.words):
        word = level.word_row[user] * level.words.shape[1] + (buffers.position[slot] >> 5)
        for line in range(2 + (end - first) // FLOATS_PER_LINE):
            prefetch(level.words, word + line * _WORDS_PER_LINE)
    if len(logits.first_row):
        prefetch(logits.sids, to_int64(buffers.item[slot]) * logits.sids.shape[1])
    if len(logits.values):
        row_length = logits.values.shape[1]
        start = logits.row[user, slot] * row_length
        for cell in range(start, start + min(row_length, _MAX_PREFETCHED), FLOATS_PER_LINE):
            prefetch(logits.values, cell)


@compile_kernel
def _expand_users(
    level: _Level,
    logits: _Logits,
    excluded: _Entries,
    pointer: _Entries,
    alpha: Array,
    parents: _Beam,
    children: _Beam,
    buffers: _Buffers,
) -> float:
    """Fill `children` from `parents`, and return the sum of the logits that were read."""
    z, keys, checksum = buffers.z, buffers.keys, 0.0
    parent_count, width = parents.node.shape[1], children.node.shape[1]
    has_mixture, is_root = len(level.log_share) > 0, len(level.first_child) == 2
    for user in range(len(alpha)):
        _order_parents(level, logits, parents.node[user], parents.score[user], buffers)
        count, threshold = 0, LOWEST
        for step in range(parent_count):
            slot = buffers.order[step]
            parent_score = parents.score[user, slot]
            if not parent_score >= threshold:
                continue
            later_slot = buffers.order[min(step + _PREFETCH_DISTANCE, parent_count - 1)]
            _prefetch_children(level, logits, user, later_slot, buffers)
            first, end = to_int64(buffers.first[slot]), to_int64(buffers.end[slot])
            parent_term = parents.trie_term[user, slot] if has_mixture else np.float32(0)
            if end - first == 1 and level.is_normalized and not is_root:
                # An only child has probability 1, and every item of its parent.
                _add_candidate(buffers, count, slot, first, parent_score, parent_term)
                count += 1
            else:
                codes = level.code[first:end]
                if len(logits.state):
                    _compute_head_logits(logits, user, slot, codes, buffers)
                else:
                    _read_logits(logits.values[logits.row[user, slot]], codes, z)
                if has_mixture:
                    checksum += add_scaled(z, level.log_share[first:end], np.float32(1))
                    _mix_pointer(pointer, user, first, end, parent_term, buffers)
                scale = -alpha[user] if level.is_normalized else np.float32(0)
                checksum += add_scaled(z, level.log_ratio[first:end], scale)
                maximum, offset = np.float32(0), parent_score
                if level.is_normalized:
                    if len(level.boost):
                        add_scaled(z, level.boost[first:end], np.float32(1))
                    maximum, log_sum = compute_softmax_terms(z, end - first)
                    offset -= log_sum
                if offset < threshold:
                    continue
                _mask_exhausted(level, excluded, user, first, end, z)
                found = _find_columns(buffers, end - first, maximum, offset, threshold)
                if len(level.words) and _count_items(level, user, first, end) < found:
                    found = _list_member_columns(level, user, first, end, buffers.columns)
                for column in buffers.columns[:found]:
                    child, score = first + column, (z[column] - maximum) + offset
                    if not score >= threshold:
                        continue
                    _add_candidate(buffers, count, slot, child, score, buffers.trie_term[column])
                    count += (
                        not level.is_filtered or _count_items(level, user, child, child + 1) > 0
                    )
            if count >= (width if threshold == LOWEST else 2 * width):
                count, threshold = width, _keep_best(buffers, count, width)
        if count > width:
            count, threshold = width, _keep_best(buffers, count, width)

        # The children of a slot ascend, so sorting by slot sorts by node.
        sort_by_bucket(buffers.slots[:count], parent_count, buffers.counts, buffers.order)
        for index in range(count):
            key = keys[buffers.order[index]]
            children.node[user, index] = key & 0xFFFFFFFF
            children.score[user, index] = unpack_score(key)
            children.trie_term[user, index] = buffers.terms[buffers.order[index]]
        for index in range(count, width):
            children.node[user, index], children.score[user, index] = len(level.code) - 1, -np.inf
            children.trie_term[user, index] = 0
    return checksum
