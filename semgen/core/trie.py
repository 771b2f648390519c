"""The SIDs of the available items, as flat arrays.

The nodes of each level are numbered in SID order, so a node's children are one contiguous range.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semgen.core.models.backbone import UNKNOWN
from semgen.core.ragged import compute_offsets, expand_ranges, take


@dataclass(frozen=True)
class Level:
    """The edges from the prefixes of one length (parents) to those one code longer (children)."""

    first_child: Tensor  # [parents + 1]
    parent: Tensor  # [children]
    code: Tensor  # [children]

    @classmethod
    def from_edges(cls, parent: Tensor, code: Tensor, parent_count: int) -> Level:
        """Build a level from its sorted (`parent`, `code`) edges, below `parent_count` nodes."""
        first_child = compute_offsets(torch.bincount(parent, minlength=parent_count))
        return cls(first_child.int(), parent.int(), code.int())

    @property
    def parents(self) -> int:
        """The number of parent nodes."""
        return len(self.first_child) - 1

    @property
    def children(self) -> int:
        """The number of child nodes."""
        return len(self.code)

    def count_children(self, node: Tensor) -> Tensor:
        """Return the child count of each `node`."""
        return self.get_child_range(node)[1]

    def get_child_range(self, node: Tensor) -> tuple[Tensor, Tensor]:
        """Return (first child, child count) of each `node`."""
        first = take(self.first_child, node)
        return first, take(self.first_child[1:], node) - first

    def list_edges(self, node: Tensor) -> tuple[Tensor, Tensor]:
        """Return (index in `node`, child) for every child of every `node`, in order."""
        return expand_ranges(*self.get_child_range(node))

    def to(self, device: torch.device) -> Level:
        """Return the level with its tensors on `device`."""
        return Level(self.first_child.to(device), self.parent.to(device), self.code.to(device))


@dataclass(frozen=True)
class Trie:
    """A prefix tree with one `Level` for each code of a SID. Items may share a leaf."""

    levels: tuple[Level, ...]
    leaf: Tensor  # [items]: each item's leaf, -1 if it is unavailable

    @classmethod
    def build(cls, sids: np.ndarray, available: np.ndarray | None = None) -> Trie:
        """Build the trie of `sids` [items, depth] where `available` [items] (default: all)."""
        items = np.arange(len(sids)) if available is None else np.flatnonzero(available)
        node = np.zeros(len(items), np.int64)
        levels: list[Level] = []
        for codes in sids[items].T:
            codebook_size = int(codes.max(initial=0)) + 1
            edges, node = np.unique(node * codebook_size + codes, return_inverse=True)
            parent, code = (torch.from_numpy(part) for part in np.divmod(edges, codebook_size))
            levels.append(Level.from_edges(parent, code, levels[-1].children if levels else 1))
        leaf = np.full(len(sids), -1, np.int32)
        leaf[items] = node
        return cls(tuple(levels), torch.from_numpy(leaf))

    @property
    def depth(self) -> int:
        return len(self.levels)

    def get_prefixes(self, length: int, node: Tensor) -> Tensor:
        """Return the codes [R, depth] of each `node` at prefix `length`, padded with `UNKNOWN`."""
        codes = node.new_full((len(node), self.depth), UNKNOWN, dtype=torch.long)
        for position in reversed(range(length)):
            codes[:, position] = take(self.levels[position].code, node)
            node = take(self.levels[position].parent, node) if position else node
        return codes

    def locate(self, prefixes: Tensor) -> Tensor:
        """Return the node of each of `prefixes` [R, length], which must all be in the trie."""
        node = prefixes.new_zeros(len(prefixes), dtype=torch.long)
        for level, codes in zip(self.levels, prefixes.T, strict=False):
            edges = level.parent.long() << 32 | level.code
            node = torch.searchsorted(edges, node << 32 | codes)
        return node

    def get_path(self, item: Tensor) -> list[Tensor]:
        """Return the nodes of each available `item`, for each prefix length from 0 to `depth`."""
        nodes = [take(self.leaf, item).long()]
        for level in reversed(self.levels):
            nodes.append(take(level.parent, nodes[-1]).long())
        return nodes[::-1]

    def sum_along_paths(self, edge_values: Sequence[Tensor]) -> Tensor:
        """Sum `edge_values`, one tensor [children] for each level, along the path to each leaf."""
        total = edge_values[0].new_zeros(1)
        for level, values in zip(self.levels, edge_values, strict=True):
            total = take(total, level.parent) + values
        return total

    def sum_below_nodes(self, item_values: Tensor) -> list[Tensor]:
        """Sum `item_values` [items] over the available items below each child, for each level."""
        # Shift the leaves, so that the unavailable items share a first entry, which is dropped.
        total = item_values.new_zeros(self.levels[-1].children + 1)
        sums = [total.index_add(0, self.leaf + 1, item_values)[1:]]
        for level in reversed(self.levels[1:]):
            sums.insert(0, item_values.new_zeros(level.parents).index_add(0, level.parent, sums[0]))
        return sums

    def to(self, device: torch.device) -> Trie:
        """Return the trie with its tensors on `device`."""
        return Trie(tuple(level.to(device) for level in self.levels), self.leaf.to(device))
