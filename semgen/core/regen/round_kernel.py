"""The operators of `step.py`, fused into one CPU kernel for a whole round.

It visits each user's states roughly best first. A child never outscores its parent, so a state
below the worst candidate kept is skipped, with its confidences.
"""

# Numba types the scalars of a kernel, and its intrinsics, differently from mypy.
# mypy: disable-error-code="arg-type, assignment, return-value, type-var"
from __future__ import annotations

import numpy as np

from semgen.core.kernel_math import (
    FLOATS_PER_LINE,
    LOWEST,
    SCORE_BUCKETS,
    Array,
    add_scaled,
    compile_kernel,
    compute_bucket,
    compute_softmax_terms,
    count_before,
    multiply_rows,
    pack_key,
    prefetch,
    select_nth_key,
    sort_by_bucket,
    unpack_score,
)
from semgen.core.regen.cell_index import NO_TABLE
from semgen.core.regen.kernel_arrays import (
    ITEM_DELTA,
    MASS,
    MAX_PREFETCH_COUNT,
    NO_COLUMN,
    NO_ENTRY,
    Beam,
    Buffers,
    Candidates,
    CodeLists,
    Entries,
    Index,
    Logits,
    Users,
)
from semgen.core.regen.states import NO_POSITION
from semgen.core.regen.terms import BOOST, ELIGIBLE_COUNT, ITEM_COUNT, LOG_RATIO, SHARE, SUM_COUNT

_PREFETCH_DISTANCE = 24
_ZERO, _ONE = np.float32(0), np.float32(1)


@compile_kernel
def list_set_leaves(users: Users, position_leaf: Array, leaves: Array) -> None:
    """Write to `leaves` the leaf of each member of each listed set, by user."""
    count = 0
    for user in range(len(users.alpha)):
        if users.first_entry[user] < users.first_entry[user + 1]:
            words = users.words[users.word_row[user]]
            for word in range(len(words)):
                bits = words[word] & 0xFFFFFFFF
                while bits:
                    leaves[count] = word * 32 + count_before((bits & -bits) - 1, 31)
                    bits, count = bits & (bits - 1), count + 1
    for entry in range(count):  # These loads miss the cache, and here they overlap.
        leaves[entry] = position_leaf[np.uint32(leaves[entry])]


@compile_kernel
def link_entries(
    entries: Entries, count: int, kind: int, user: Array, leaf: Array, weight: Array
) -> int:
    """Add each `leaf` with a `weight` to slot 0 of its `user`. Return the new `count`."""
    for row in range(len(user)):
        if weight[row] != 0:
            entries.leaf[count], entries.weight[count] = leaf[row], weight[row]
            entries.next[count] = entries.head[user[row], 0, kind]
            entries.head[user[row], 0, kind], count = count, count + 1
    return count


@compile_kernel
def _add_weights(
    sids: Array, entries: Entries, entry: int, position: int, weight: Array, is_added: bool
) -> None:
    """Add the list at `entry` to `weight`, by code at `position`; unless `is_added`, undo that."""
    while entry != NO_ENTRY:
        index = np.uint32(entry)
        # The first lists descend through the entries.
        prefetch(sids, np.int64(entries.leaf[max(entry - _PREFETCH_DISTANCE, 0)]) * sids.shape[1])
        code = sids[entries.leaf[index], position]
        weight[code] = weight[code] + entries.weight[index] if is_added else _ZERO
        entry = entries.next[index]


@compile_kernel
def _find_members(index: Index, leaf: int, is_fixed: Array, cell: int, members: Array) -> int:
    """List in `members` the leaves of `cell` that equal `leaf` where `is_fixed`, and count them."""
    sid, count = index.sids[leaf], np.uint64(0)
    for other in index.leaves[index.offsets[cell] : index.offsets[cell + 1]]:
        is_member = True
        for position in range(len(sid)):
            is_member &= (index.sids[other, position] == sid[position]) | (not is_fixed[position])
        members[count] = other
        count += np.uint64(is_member)
    return np.int64(count)


@compile_kernel
def _group_members(
    index: Index, members: Array, position: int, codes: CodeLists, buffers: Buffers
) -> tuple[int, int]:
    """Aggregate `members` by their code at `position`, and return that range of `codes`."""
    sums, leaf_count, count = buffers.sums, buffers.leaf_count[position], np.uint64(0)
    first = np.uint64(position * len(leaf_count))
    for leaf in members:
        code = index.sids[leaf, position]
        if buffers.column[code] == NO_COLUMN:
            buffers.column[code], leaf_count[count] = count, 0
            codes.code[first + count], codes.first_leaf[first + count] = code, leaf
            for field in range(SUM_COUNT):
                sums[count, field] = 0
            count += np.uint64(1)
        column = np.uint32(buffers.column[code])
        leaf_count[column] += 1
        for field in range(SUM_COUNT):
            sums[column, field] += index.leaf_sums[leaf, field]
    for each in range(count):
        row = first + each
        buffers.column[codes.code[row]] = NO_COLUMN
        codes.eligible_count[row] = sums[each, ELIGIBLE_COUNT]
        codes.log_ratio[row] = sums[each, LOG_RATIO] / sums[each, ITEM_COUNT]
        if len(codes.boost):
            codes.boost[row] = sums[each, BOOST] / sums[each, ITEM_COUNT]
        if len(codes.log_share):
            codes.log_share[row] = np.log(sums[each, SHARE])
    return np.int64(first), np.int64(first + count)


@compile_kernel
def _add_by_code(z: Array, values: Array, code: Array, is_range: bool) -> None:
    """Add `values[code]` to `z`. `is_range` says that `code` is 0, 1, 2 and so on."""
    if is_range:
        for column in range(len(code)):
            z[column] += values[column]
    else:
        for column in range(len(code)):
            z[column] += values[code[column]]


@compile_kernel
def _read_logits(
    logits: Logits, row: int, position: int, code: Array, is_range: bool, z: Array
) -> None:
    """Write to `z` the logits of `code` at `position`, from a `row` of `SparseLogits`."""
    if row >= 0:
        addend = logits.values[row]
        for column in range(len(code)):
            z[column] = 0
    else:
        addend = logits.bias[logits.first_output[position] :]
        multiply_rows(logits.output[logits.first_output[position] :], code, logits.hidden[~row], z)
    _add_by_code(z, addend, code, is_range)


@compile_kernel
def _mix_pointer(
    z: Array, trie_term: Array, code: Array, parent_term: np.float32, mass: Array
) -> None:
    """Turn `z`, the logits of P_trie, into log M. It resets `mass`, which is empty if all 0."""
    maximum, log_sum = compute_softmax_terms(z, len(code))
    for column in range(len(code)):
        trie_term[column] = (z[column] - maximum) + (parent_term - log_sum)
    for column in range(len(code)):
        z[column] = trie_term[column]
    for column in range(len(code) if len(mass) else 0):
        if mass[code[column]] != 0:
            z[column] = np.log(np.exp(z[column]) + mass[code[column]])
            mass[code[column]] = 0


@compile_kernel
def _count_items(users: Users, user: int, leaf: int) -> int:
    """Count the items at `leaf` that are in the set of `user`."""
    start, end = np.int64(users.first_position[leaf]), np.int64(users.first_position[leaf + 1])
    words = users.words[users.word_row[user]]
    if end - start == 1:
        return words[np.uint64(start >> 5)] >> (start & 31) & 1
    return count_before(words[end >> 5], end) - count_before(words[start >> 5], start)


@compile_kernel
def _keep_best(candidates: Candidates, count: int, width: int) -> np.float32:
    """Keep the best `width` of `count` candidates, in their order. Return the worst score kept."""
    kept = np.uint64(0)
    for row in range(count):
        candidates.key_copy[row] = candidates.key[row]
    max_key = select_nth_key(candidates.key_copy, count, width - 1)
    for row in range(count):
        key = candidates.key[kept] = candidates.key[row]
        candidates.parent[kept] = candidates.parent[row]
        candidates.cell[kept] = candidates.cell[row]
        candidates.trie_term[kept] = candidates.trie_term[row]
        candidates.is_single_leaf[kept] = candidates.is_single_leaf[row]
        kept += np.uint64(key <= max_key)
    return unpack_score(max_key)


@compile_kernel
def _count_masked(is_fixed: Array) -> int:
    count = len(is_fixed)
    for position in range(len(is_fixed)):
        count -= is_fixed[position]
    return count


@compile_kernel
def _has_next_step(is_fixed: Array, step: int, buffers: Buffers) -> bool:
    """Return whether a state of one user has a position to fix after `step`."""
    for slot in range(len(is_fixed)):
        position = buffers.plan[buffers.origin[slot], step + 1]
        if position != NO_POSITION and _count_masked(is_fixed[slot]):
            return True
    return False


@compile_kernel
def _order_states(index: Index, beam: Beam, user: int, buffers: Buffers) -> int:
    """List the filled slots of `user` in `buffers.order`, best first, and count them."""
    score, count, best = beam.score[user], 0, LOWEST
    while count < len(score) and score[count] > -np.inf:
        best, count = max(best, score[count]), count + 1
    for slot in range(count):
        buffers.bucket[slot] = compute_bucket(best - score[slot])
        prefetch(index.leaves, index.offsets[beam.cell[user, slot]])
    sort_by_bucket(buffers.bucket[:count], SCORE_BUCKETS, buffers.counts, buffers.order)
    return count


@compile_kernel
def _prefetch_state(index: Index, cells: CodeLists, users: Users, user: int, cell: int) -> None:
    """Start to load the terms of a state in `cell`: those of its lists, or of its leaves."""
    table, start = index.table[cell], index.offsets[cell]
    if table == NO_TABLE:
        for leaf in index.leaves[start : min(index.offsets[cell + 1], start + MAX_PREFETCH_COUNT)]:
            prefetch(index.sids, np.int64(leaf) * index.sids.shape[1])
            prefetch(index.leaf_sums, np.int64(leaf) * SUM_COUNT + SUM_COUNT // 2)
            if users.prefetch_count[user]:
                prefetch(users.first_position, np.int64(leaf))
    for position in range(index.list_start.shape[1]):
        first = np.int64(index.list_start[table, position])
        for row in range(first, first + index.list_length[table, position], FLOATS_PER_LINE):
            prefetch(cells.log_ratio, row)
            prefetch(cells.log_share if len(cells.log_share) else cells.log_ratio, row)


@compile_kernel
def _prefetch_probes(index: Index, users: Users, user: int, near_cell: int, far_cell: int) -> None:
    """Start to load the leaves of `far_cell`, and the positions of the leaves of `near_cell`."""
    prefetch(index.leaves, index.offsets[far_cell])
    prefetch(index.leaves, index.offsets[far_cell] + FLOATS_PER_LINE)
    start = index.offsets[near_cell]
    end = min(index.offsets[near_cell + 1], start + users.prefetch_count[user])
    for leaf in index.leaves[start:end]:
        prefetch(users.first_position, np.int64(leaf))


@compile_kernel
def _select_positions(
    log_sum: Array, is_fixed: Array, threshold: np.float32, confidence: Array, plan: Array
) -> None:
    """As `select_positions`, into `plan`, from the `log_sum` of each masked position's softmax."""
    for position in range(len(confidence)):
        confidence[position] = -1
        if not is_fixed[position]:  # A NaN becomes 0, so that a masked position is selected.
            confidence[position] = np.exp(-log_sum[position]) if log_sum[position] >= 0 else 0
    for step in range(len(plan)):
        best = 0
        for position in range(len(confidence)):
            best = position if confidence[position] > confidence[best] else best
        plan[step] = best if step == 0 or confidence[best] >= threshold else NO_POSITION
        confidence[best] = -1


@compile_kernel
def _replace_states(
    sids: Array,
    entries: Entries,
    beam: Beam,
    user: int,
    candidates: Candidates,
    count: int,
    buffers: Buffers,
) -> None:
    """Make the first `count` of `candidates`, grouped by parent, the states of `user`."""
    head, (width, depth) = entries.head[user], buffers.parent_is_fixed.shape
    for slot in range(width):
        buffers.parent_origin[slot] = buffers.origin[slot]
        for position in range(depth):
            buffers.parent_is_fixed[slot, position] = beam.is_fixed[user, slot, position]
            beam.is_fixed[user, slot, position] = True
        for kind in range(2):
            buffers.parent_head[slot, kind], head[slot, kind] = head[slot, kind], NO_ENTRY
        beam.score[user, slot] = -np.inf
    first = 0
    for slot in range(count):
        key, parent = candidates.key[slot], candidates.parent[slot]
        beam.leaf[user, slot], beam.cell[user, slot] = key & 0xFFFFFFFF, candidates.cell[slot]
        beam.score[user, slot] = unpack_score(key)
        beam.trie_term[user, slot] = candidates.trie_term[slot]
        buffers.origin[slot], chosen = buffers.parent_origin[parent], buffers.position[parent]
        for position in range(0 if candidates.is_single_leaf[slot] else depth):
            is_fixed = buffers.parent_is_fixed[parent, position]
            beam.is_fixed[user, slot, position] = is_fixed or position == chosen
        if chosen == NO_POSITION:
            for kind in range(2):
                head[slot, kind] = buffers.parent_head[parent, kind]
            first = slot + 1
        elif slot + 1 == count or candidates.parent[slot + 1] != parent:
            leaves = beam.leaf[user, first : slot + 1]
            _split_entries(sids, entries, head, parent, chosen, leaves, first, buffers)
            first = slot + 1


@compile_kernel
def _split_entries(
    sids: Array,
    entries: Entries,
    head: Array,
    parent: int,
    position: int,
    leaves: Array,
    first: int,
    buffers: Buffers,
) -> None:
    """Move the entries of `parent` to its children, which have `leaves`, from the slot `first`."""
    if buffers.parent_head[parent, MASS] == buffers.parent_head[parent, ITEM_DELTA] == NO_ENTRY:
        return
    for child in range(len(leaves)):
        buffers.child_slot[sids[leaves[child], position]] = first + child
    for kind in range(2):
        entry = buffers.parent_head[parent, kind]
        while entry != NO_ENTRY:
            following = entries.next[entry]
            slot = buffers.child_slot[sids[entries.leaf[entry], position]]
            if slot != NO_COLUMN:
                entries.next[entry], head[slot, kind] = head[slot, kind], entry
            entry = following
    for child in range(len(leaves)):
        buffers.child_slot[sids[leaves[child], position]] = NO_COLUMN


@compile_kernel
def _score_codes(
    logits: Logits,
    index: Index,
    codes: CodeLists,
    users: Users,
    entries: Entries,
    beam: Beam,
    buffers: Buffers,
    query: tuple[int, int, int, bool],
) -> np.float32:
    """Write z~, the trie terms and the softmax terms of `query` to `buffers`.

    `query` is (user, slot, position, whether the state has a table). Returns the logits' sum.
    """
    user, slot, position, has_table = query
    first, end = buffers.code_range[position, 0], buffers.code_range[position, 1]
    z, trie_term, code = buffers.z[position], buffers.trie_term[position], codes.code[first:end]
    total = maximum = log_sum = _ZERO
    if len(code) == 1:  # An only code has probability 1.
        z[0], trie_term[0] = 0, beam.trie_term[user, slot]
    else:
        is_range = has_table and code[-1] == len(code) - 1
        row = logits.row[user, buffers.origin[slot], position]
        _read_logits(logits, row, position, code, is_range, z)
        if len(codes.log_share):
            total += add_scaled(z, codes.log_share[first:end], _ONE)
            entry = entries.head[user, slot, MASS]
            _add_weights(index.sids, entries, entry, position, buffers.weight, True)
            mass = buffers.weight[:0] if entry == NO_ENTRY else buffers.weight
            _mix_pointer(z, trie_term, code, beam.trie_term[user, slot], mass)
        total += add_scaled(z, codes.log_ratio[first:end], -users.alpha[user])
        if position < users.control.shape[1]:
            _add_by_code(z, users.control[user, position], code, is_range)
        if len(codes.boost):
            add_scaled(z, codes.boost[first:end], _ONE)
        maximum, log_sum = compute_softmax_terms(z, len(code))
    buffers.maximum[position], buffers.log_sum[position] = maximum, log_sum
    return total


@compile_kernel
def _find_columns(
    z: Array, maximum: np.float32, offset: np.float32, min_score: np.float32, columns: Array
) -> int:
    """List in `columns` the indices of `z` that score at least `min_score`, and count them."""
    count = np.uint64(0)
    for column in range(len(z)):
        columns[count] = column
        count += np.uint64((z[column] - maximum) + offset >= min_score)
    return np.int64(count)


@compile_kernel
def _add_candidate(
    candidates: Candidates,
    count: int,
    min_score: np.float32,
    score: np.float32,
    child: tuple[int, int, int, np.float32, bool],
) -> tuple[int, np.float32]:
    """Append `child`: (first leaf, parent, cell, trie term, whether it has one leaf).

    Returns the new `count`, and the new `min_score` that a candidate needs.
    """
    leaf, parent, cell, trie_term, is_single_leaf = child
    row, width = np.uint64(count), len(candidates.key) // 2
    candidates.key[row] = pack_key(score, leaf)
    candidates.parent[row], candidates.cell[row] = parent, cell
    candidates.trie_term[row], candidates.is_single_leaf[row] = trie_term, is_single_leaf
    if count + 1 < (width if min_score == LOWEST else 2 * width):
        return count + 1, min_score
    return width, _keep_best(candidates, count + 1, width)


@compile_kernel
def _has_eligible_item(
    index: Index,
    users: Users,
    user: int,
    pool_count: np.float32,
    delta: np.float32,
    child: tuple[int, Array, int, int],
) -> bool:
    """Return whether `user` may be shown an item of `child`, which has `pool_count` in the pool.

    `child` is (cell or −1, its parent's members, position, code), and `delta` its `ITEM_DELTA`.
    """
    if len(users.words) and not users.prefetch_count[user]:  # The set is listed, and may be empty.
        return delta > 0
    if pool_count + delta <= 0 or not len(users.words):
        return pool_count + delta > 0
    cell, leaves, position, code = child
    if cell >= 0:
        leaves = index.leaves[index.offsets[cell] : index.offsets[cell + 1]]
    count = np.int64(delta)
    for leaf in leaves:
        if cell >= 0 or index.sids[leaf, position] == code:
            count += _count_items(users, user, leaf)
            if count > 0:
                return True
    return False


@compile_kernel
def _add_children(
    index: Index,
    codes: CodeLists,
    users: Users,
    entries: Entries,
    beam: Beam,
    candidates: Candidates,
    buffers: Buffers,
    state: tuple[int, int, Array, int, np.float32],
) -> tuple[int, np.float32]:
    """Call `_add_candidate` for the eligible children of a state that `_score_codes` has scored.

    `state` is (user, slot, its members if it has no table, `count`, `min_score`).
    """
    user, slot, members, count, min_score = state
    position, cell, has_table = buffers.position[slot], beam.cell[user, slot], not len(members)
    first, end = buffers.code_range[position, 0], buffers.code_range[position, 1]
    z, maximum, columns = buffers.z[position], buffers.maximum[position], buffers.columns
    offset = beam.score[user, slot] - buffers.log_sum[position]
    last = _find_columns(z[: end - first], maximum, offset, min_score, columns) - 1
    entry = entries.head[user, slot, ITEM_DELTA]
    _add_weights(index.sids, entries, entry, position, buffers.weight, True)
    for rank in range(last + 1):
        if has_table and users.prefetch_count[user]:
            near, far = columns[min(rank + 2, last)], columns[min(rank + 5, last)]
            _prefetch_probes(index, users, user, first + near, first + far)
        column = columns[rank]
        score, row = (z[column] - maximum) + offset, first + column
        if score < min_score:
            continue
        code, pool_count = codes.code[row], codes.eligible_count[row]
        leaves = row if has_table else -1, members, position, code
        if _has_eligible_item(index, users, user, pool_count, buffers.weight[code], leaves):
            if has_table:
                cell, is_single_leaf = row, index.offsets[row + 1] - index.offsets[row] == 1
            else:
                is_single_leaf = buffers.leaf_count[position, column] == 1
            trie_term = buffers.trie_term[position, column]
            child = np.int64(codes.first_leaf[row]), slot, cell, trie_term, is_single_leaf
            count, min_score = _add_candidate(candidates, count, min_score, score, child)
    _add_weights(index.sids, entries, entry, position, buffers.weight, False)
    return count, min_score


@compile_kernel
def expand_users(
    logits: Logits,
    threshold: np.float32,
    index: Index,
    cells: CodeLists,
    grouped: CodeLists,
    users: Users,
    entries: Entries,
    beam: Beam,
    candidates: Candidates,
    buffers: Buffers,
) -> float:
    """Run one round on `beam` at `threshold`, and return the sum of the logits that were read."""
    (user_count, width, depth), checksum = beam.is_fixed.shape, 0.0
    for user in range(user_count):
        for slot in range(width):
            buffers.origin[slot] = slot
        for entry in range(users.first_entry[user], users.first_entry[user + 1], FLOATS_PER_LINE):
            prefetch(entries.next, entry)
            prefetch(entries.leaf, entry)
            prefetch(entries.weight, entry)
        for step in range(depth):
            state_count, count, min_score = _order_states(index, beam, user, buffers), 0, LOWEST
            for rank in range(state_count):
                slot = np.int64(buffers.order[rank])
                score, leaf = beam.score[user, slot], beam.leaf[user, slot]
                cell, is_fixed = beam.cell[user, slot], beam.is_fixed[user, slot]
                if not score >= min_score:
                    continue
                plan = buffers.plan[buffers.origin[slot]]
                if not _count_masked(is_fixed) or (step and plan[step] == NO_POSITION):
                    buffers.position[slot] = NO_POSITION
                    child = leaf, slot, cell, beam.trie_term[user, slot], False
                    count, min_score = _add_candidate(candidates, count, min_score, score, child)
                    continue

                next_slot = buffers.order[min(rank + 1, state_count - 1)]
                _prefetch_state(index, cells, users, user, beam.cell[user, next_slot])
                table, codes, members = index.table[cell], cells, buffers.members[:0]
                if table == NO_TABLE:
                    member_count = _find_members(index, leaf, is_fixed, cell, buffers.members)
                    codes, members = grouped, buffers.members[:member_count]
                # The first step scores every masked position, as it needs their confidences.
                for position in range(depth):
                    if is_fixed[position] or (step and position != plan[step]):
                        continue
                    first = np.int64(index.list_start[table, position])
                    end = first + index.list_length[table, position]
                    if table == NO_TABLE:
                        first, end = _group_members(index, members, position, grouped, buffers)
                    buffers.code_range[position, 0], buffers.code_range[position, 1] = first, end
                    query = user, slot, position, table != NO_TABLE
                    checksum += _score_codes(
                        logits, index, codes, users, entries, beam, buffers, query
                    )
                if step == 0:
                    _select_positions(
                        buffers.log_sum, is_fixed, threshold, buffers.confidence, plan
                    )
                buffers.position[slot] = plan[step]
                if score - buffers.log_sum[plan[step]] >= min_score:
                    state = user, slot, members, count, min_score
                    count, min_score = _add_children(
                        index, codes, users, entries, beam, candidates, buffers, state
                    )

            if count > width:
                count, min_score = width, _keep_best(candidates, count, width)
            _replace_states(index.sids, entries, beam, user, candidates, count, buffers)
            if not _has_next_step(beam.is_fixed[user], step, buffers):
                break
    return checksum
