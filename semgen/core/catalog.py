"""The items of one run, and each pool's settings for searching them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

import torch
from torch import Tensor

from semgen.core.decoders import find_decoder
from semgen.core.models.backbone import ItemFeatures
from semgen.core.search.spec import DecoderSettings, DecoderSpec
from semgen.core.seeds import USER_SEED, Seed
from semgen.core.tensor_files import load_file, save_file
from semgen.core.trends import ItemTrends
from semgen.core.trie import Level, Trie


@dataclass(frozen=True)
class PoolPlan:
    """One pool's search. It refers to tensors of the `Catalog` by key, so pools can share them."""

    settings: DecoderSettings
    precision: str = "float32"
    item_filter: str | None = None  # a key of `Catalog.item_filters`; None allows every item
    log_ratio: str | None = None  # a key of `Catalog.edge_values`; None disables calibration
    boost: str | None = None  # a key of `Catalog.edge_values`; None adds no boost
    match: tuple[str, ...] = ()  # keys of `Catalog.match_masks`
    max_per: tuple[tuple[str, int], ...] = ()  # a key of `Catalog.item_groups`, and its limit
    seed: Seed = USER_SEED

    @property
    def decoder(self) -> DecoderSpec:
        return find_decoder(self.settings)


@dataclass(frozen=True)
class Catalog:
    """The item tensors that the searches of all pools read."""

    features: ItemFeatures
    trie: Trie
    rank: Tensor  # [items]: breaks ties between scores, lowest first
    item_filters: dict[str, Tensor]  # [items] of bool
    edge_values: dict[str, Tensor]  # [edges]: the children of all levels, one level after another
    categories: Tensor | None = None  # [items]: the category index; -1 for none
    # Replaces `features.slots` for a backbone kind that has a different item embedding.
    slots_by_kind: dict[str, Tensor] = field(default_factory=dict)
    trends: ItemTrends | None = None  # None if no backbone reads them
    # [values, ⌈items / 8⌉] of uint8: the items that have each value, as little-endian bits.
    match_masks: dict[str, Tensor] = field(default_factory=dict)
    # [items] of int32: the index of the item's value in a capped column; -1 for none.
    item_groups: dict[str, Tensor] = field(default_factory=dict)

    def get_features(self, kind: str) -> ItemFeatures:
        """Return the item features for a backbone of `kind`."""
        return ItemFeatures(self.features.sids, self.slots_by_kind.get(kind, self.features.slots))

    def get_allowed_items(self, item_filter: str | None) -> Tensor:
        """Return the mask [items] of `item_filter`, or of all available items if it is None."""
        return self.item_filters[item_filter] if item_filter else self.trie.leaf >= 0

    def get_log_ratios(self, pool: PoolPlan) -> Sequence[Tensor]:
        """Return `pool`'s log ratio of each child, by level; zeros if it is uncalibrated."""
        sizes = [level.children for level in self.trie.levels]
        if pool.log_ratio:
            return self.edge_values[pool.log_ratio].split(sizes)
        return torch.zeros(sum(sizes), device=self.rank.device).split(sizes)

    def get_boosts(self, pool: PoolPlan) -> Sequence[Tensor] | None:
        """Return `pool`'s boost of each child, by level; None if it has no boost."""
        sizes = [level.children for level in self.trie.levels]
        return self.edge_values[pool.boost].split(sizes) if pool.boost else None

    def to(self, device: torch.device) -> Catalog:
        """Return the catalog with its tensors on `device`."""
        tensors = self._to_tensors()
        return self._from_tensors({name: tensor.to(device) for name, tensor in tensors.items()})

    def save(self, path: Path) -> None:
        """Write the catalog to the safetensors file `path`."""
        tensors = self._to_tensors()
        if int(self.features.sids.max()) < 256:  # The largest tensor usually fits in uint8.
            tensors["items/sids"] = self.features.sids.byte()
        save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path)

    @classmethod
    def load(cls, path: Path) -> Catalog:
        """Read the catalog that `save` wrote to `path`."""
        return cls._from_tensors(load_file(path))

    def _to_tensors(self) -> dict[str, Tensor]:
        """Return every tensor under its stored name, `group/name`."""
        items = {
            "sids": self.features.sids,
            "slots": self.features.slots,
            "leaf": self.trie.leaf,
            "rank": self.rank,
        }
        if self.categories is not None:
            items["categories"] = self.categories
        groups = {
            "items": items,
            "filter": self.item_filters,
            "edges": self.edge_values,
            "slots": self.slots_by_kind,
            "match": self.match_masks,
            "groups": self.item_groups,
        }
        if self.trends:
            groups["trends"] = {
                key.name: getattr(self.trends, key.name) for key in fields(ItemTrends)
            }
        for index, level in enumerate(self.trie.levels):
            groups[f"level{index}"] = {
                "first_child": level.first_child,
                "parent": level.parent,
                "code": level.code,
            }
        return {
            f"{group}/{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    @classmethod
    def _from_tensors(cls, tensors: dict[str, Tensor]) -> Catalog:
        groups: dict[str, dict[str, Tensor]] = {"filter": {}, "edges": {}, "slots": {}}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        items = groups["items"]
        levels = tuple(Level(**groups[f"level{index}"]) for index in range(items["sids"].shape[1]))
        return cls(
            features=ItemFeatures(items["sids"], items["slots"]),
            trie=Trie(levels, items["leaf"]),
            rank=items["rank"],
            item_filters=groups["filter"],
            edge_values=groups["edges"],
            categories=items.get("categories"),
            slots_by_kind=groups["slots"],
            trends=ItemTrends(**groups["trends"]) if "trends" in groups else None,
            match_masks=groups.get("match", {}),
            item_groups=groups.get("groups", {}),
        )
