"""The arguments of the CPU kernel. In these tuples, an empty array stands for None."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from semgen.core.kernel_math import LANES, SCORE_BUCKETS, Array
from semgen.core.regen.terms import SUM_COUNT

NO_ENTRY = NO_COLUMN = -1
MAX_PREFETCH_COUNT = 32  # leaves of one cell
# The kinds of `Entries`: the pointer's mass, and corrections to a user's count of eligible items.
MASS, ITEM_DELTA = range(2)


class Index(NamedTuple):
    """Fields of `CellIndex` and `PoolTerms`."""

    sids: Array
    leaves: Array
    offsets: Array
    table: Array
    list_start: Array
    list_length: Array
    leaf_sums: Array


class CodeLists(NamedTuple):
    """A value for each cell, or for each position and legal code of one state without a table."""

    code: Array
    first_leaf: Array
    log_ratio: Array
    boost: Array
    log_share: Array
    eligible_count: Array


class Logits(NamedTuple):
    """`SparseLogits`, and the result of `stack_output_layers`."""

    row: Array
    values: Array
    hidden: Array
    output: Array
    bias: Array
    first_output: Array  # [depth + 1]: each position's rows of `output` and `bias`


class Users(NamedTuple):
    """The parts of a `Query`."""

    alpha: Array
    control: Array
    first_position: Array  # of each leaf
    words: Array
    word_row: Array
    first_entry: Array  # [users + 1]: the `Entries` of a set that is listed, and so not probed
    prefetch_count: Array  # the leaves of a cell to prefetch before probing them; 0 for no probes


class Entries(NamedTuple):
    """Weighted leaves, in a linked list for each kind and for the state that they match."""

    head: Array  # [users, width, kinds]
    next: Array  # [entries], like `leaf` and `weight`
    leaf: Array
    weight: Array


class Beam(NamedTuple):
    """`States`, with the filled slots first."""

    leaf: Array
    score: Array
    is_fixed: Array
    cell: Array
    trie_term: Array


class Candidates(NamedTuple):
    """One user's candidates in a step."""

    key: Array  # as from `compute_sort_keys`
    parent: Array
    cell: Array
    trie_term: Array
    is_single_leaf: Array
    key_copy: Array

    @classmethod
    def allocate(cls, capacity: int) -> Candidates:
        """Return room for `capacity` candidates."""
        dtypes = np.int64, np.int32, np.int32, np.float32, np.bool_, np.int64
        return cls(*(np.empty(capacity, dtype) for dtype in dtypes))


class Buffers(NamedTuple):
    """Scratch memory for one user."""

    z: Array  # [depth, legal codes] of one state, like the next two
    trie_term: Array
    leaf_count: Array
    sums: Array  # for the legal codes at one position, like `columns`
    columns: Array
    column: Array  # by code, like the next two; between uses it is `NO_COLUMN`, and `weight` 0
    weight: Array
    child_slot: Array
    members: Array  # the leaves of one state without a table
    confidence: Array  # [depth], like the next three
    maximum: Array
    log_sum: Array
    code_range: Array
    plan: Array  # [width, depth + 1]: the positions that each origin fixes, then `NO_POSITION`
    origin: Array  # by slot, like the rest
    position: Array
    order: Array
    bucket: Array
    counts: Array
    parent_origin: Array
    parent_is_fixed: Array
    parent_head: Array

    @classmethod
    def allocate(cls, codebook_size: int, member_count: int, width: int, depth: int) -> Buffers:
        """Return buffers for slices of `member_count` leaves and a beam of `width` slots."""
        return cls(
            z=np.empty((depth, codebook_size + LANES), np.float32),
            trie_term=np.zeros((depth, codebook_size), np.float32),
            leaf_count=np.empty((depth, codebook_size), np.int32),
            sums=np.empty((codebook_size, SUM_COUNT), np.float32),
            columns=np.empty(codebook_size, np.uint32),
            column=np.full(codebook_size, NO_COLUMN, np.int32),
            weight=np.zeros(codebook_size, np.float32),
            child_slot=np.full(codebook_size, NO_COLUMN, np.int32),
            members=np.empty(member_count, np.uint32),
            confidence=np.empty(depth, np.float32),
            maximum=np.empty(depth, np.float32),
            log_sum=np.empty(depth, np.float32),
            code_range=np.empty((depth, 2), np.int64),
            plan=np.empty((width, depth + 1), np.int32),
            origin=np.empty(width, np.int32),
            position=np.empty(width, np.int32),
            order=np.empty(width, np.uint32),
            bucket=np.empty(width, np.int32),
            counts=np.empty(max(width, SCORE_BUCKETS) + 2, np.int32),
            parent_origin=np.empty(width, np.int32),
            parent_is_fixed=np.empty((width, depth), np.bool_),
            parent_head=np.empty((width, 2), np.int32),
        )
