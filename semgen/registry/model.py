"""A trained backbone, with the items and SIDs that it was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from semgen.adapters.given import (
    ExternalModel,
    StoredBackbone,
    get_known_codes,
    load_stored,
    save_stored,
)
from semgen.core.models.backbone import ItemFeatures
from semgen.errors import RefusedError
from semgen.spark.arrow import ItemArrays, to_list_array, to_matrix
from semgen.spark.columns import ITEM_ID, SID

ITEMS_FILE = "items.parquet"
_SLOT_COLUMN = "slot"
_PROVISIONAL_COLUMN = "is_provisional"


@dataclass(frozen=True)
class KnownItems:
    """The items that a model was trained on; the contents of items.parquet."""

    ids: pa.Array
    features: ItemFeatures
    is_provisional: np.ndarray | None = None  # [items]: whether the SID may change

    def save(self, file: Path) -> None:
        """Write the items to the Parquet `file`."""
        sids = self.features.sids
        columns = {
            ITEM_ID: self.ids,
            SID: to_list_array(sids.flatten(), torch.full((len(sids),), sids.shape[1])),
            _SLOT_COLUMN: self.features.slots.numpy(),
        }
        if self.is_provisional is not None:
            columns[_PROVISIONAL_COLUMN] = self.is_provisional
        pq.write_table(pa.table(columns), file)

    @classmethod
    def load(cls, file: Path) -> KnownItems:
        """Read the items that `save` wrote to `file`."""
        table = pq.read_table(file)
        sids = torch.from_numpy(to_matrix(table[SID]))
        features = ItemFeatures(sids, torch.tensor(table[_SLOT_COLUMN].to_numpy()))
        has_flags = _PROVISIONAL_COLUMN in table.column_names
        is_provisional = table[_PROVISIONAL_COLUMN].to_numpy() if has_flags else None
        return cls(table[ITEM_ID].combine_chunks(), features, is_provisional)

    def find_conflict(self, items: ItemArrays) -> str | None:
        """Describe how the SIDs of `items` differ from the known ones; None if they don't."""
        sids, depth = self.features.sids.numpy(), items.sids.shape[1]
        if depth != sids.shape[1]:
            return f"SIDs now have {depth} codes, but the model knows {sids.shape[1]}"
        is_known, rows = self.find_rows(items)
        if not is_known.any():
            return "The model knows none of the items in the items table"
        if self.is_provisional is not None:
            is_known &= ~self.is_provisional[rows]
        if (is_reassigned := is_known & (items.sids != sids[rows]).any(1)).any():
            description = describe_items(items, is_reassigned)
            return f"The SIDs of {description}, were reassigned since the model was trained"
        return None

    def lookup_slots(self, items: ItemArrays) -> torch.Tensor:
        """Return the model's embedding slot for each of `items`, or 0 for an unknown item."""
        is_known, rows = self.find_rows(items)
        return torch.from_numpy(np.where(is_known, self.features.slots.numpy()[rows], 0))

    def find_rows(self, items: ItemArrays) -> tuple[np.ndarray, np.ndarray]:
        """Return which of `items` are known and have a SID, and their rows in `ids`."""
        rows = pc.index_in(items.ids.cast(pa.string()), self.ids.cast(pa.string()))
        is_known = rows.is_valid().to_numpy(zero_copy_only=False) & items.has_sid
        return is_known, rows.fill_null(0).to_numpy()


@dataclass(frozen=True)
class Model:
    """A backbone and its known items, as one model version stores them."""

    backbone: StoredBackbone
    item_ids: pa.Array
    features: ItemFeatures  # of those items
    is_provisional: np.ndarray | None = None  # as in `KnownItems`

    @property
    def is_external(self) -> bool:
        return isinstance(self.backbone, ExternalModel)

    def with_provisional_items(self, item_ids: pa.Array) -> Model:
        """Return a copy that accepts changed SIDs for `item_ids`."""
        flags = pc.is_in(self.item_ids.cast(pa.string()), item_ids.cast(pa.string()))
        mask = flags.to_numpy(zero_copy_only=False)
        return Model(self.backbone, self.item_ids, self.features, mask if mask.any() else None)

    def save(self, directory: Path) -> None:
        """Write the backbone and its items to `directory`."""
        save_stored(self.backbone, directory)
        KnownItems(self.item_ids, self.features, self.is_provisional).save(directory / ITEMS_FILE)

    @classmethod
    def load(cls, directory: Path) -> Model:
        """Read the model in `directory`. An external model must pass its probe."""
        items, backbone = KnownItems.load(directory / ITEMS_FILE), load_stored(directory)
        if isinstance(backbone, ExternalModel):
            backbone.check()
        return cls(backbone, items.ids, items.features, items.is_provisional)

    def supports_items(self, items: ItemArrays) -> bool:
        """Return whether `build_item_features` accepts `items`."""
        try:
            self.build_item_features(items)
        except RefusedError:
            return False
        return True

    def build_item_features(self, items: ItemArrays) -> ItemFeatures:
        """Return the SIDs and slots of `items`; raise `RefusedError` for incompatible SIDs."""
        known_items = KnownItems(self.item_ids, self.features, self.is_provisional)
        if cause := known_items.find_conflict(items) or self._describe_unknown_codes(items):
            remedy = "Use `semgen train` with the same --date to retrain."
            if self.is_external:
                remedy = (
                    "Restore the SIDs, or register a model that was trained on the new ones with "
                    "`semgen train`. An item with no SID is left out."
                )
            raise RefusedError(f"{cause}.\n{remedy}")
        return ItemFeatures(torch.from_numpy(items.sids), known_items.lookup_slots(items))

    def find_unreadable_new_items(self, items: ItemArrays) -> np.ndarray:
        """Return the mask of the `items` that are new to the model and have a code beyond its own.

        Such a code in a known item is a reassigned SID, which `build_item_features` refuses.
        """
        if items.sids.shape[1] != self.features.sids.shape[1]:
            return np.zeros_like(items.has_sid)
        mask = self._find_unknown_codes(items)
        if mask.any():
            mask &= ~KnownItems(self.item_ids, self.features).find_rows(items)[0]
        return mask

    def _find_unknown_codes(self, items: ItemArrays) -> np.ndarray:
        known_codes = [np.flatnonzero(mask.numpy()) for mask in get_known_codes(self.backbone)]
        levels = zip(items.sids.T, known_codes, strict=True)
        is_known = [np.isin(used_codes, codes) for used_codes, codes in levels]
        return items.has_sid & ~np.all(is_known, axis=0)

    def _describe_unknown_codes(self, items: ItemArrays) -> str | None:
        if (has_unknown_code := self._find_unknown_codes(items)).any():
            sizes = [int(mask.sum()) for mask in get_known_codes(self.backbone)]
            description = describe_items(items, has_unknown_code)
            return f"The SIDs of {description}, use codes beyond the model's {sizes}"
        return None


def remove_sids(items: ItemArrays, mask: np.ndarray) -> ItemArrays:
    """Return `items` with those in `mask` as items without a SID."""
    if not mask.any():
        return items
    return replace(
        items,
        sids=np.where(mask[:, None], 0, items.sids),
        has_sid=items.has_sid & ~mask,
        available=items.available & ~mask,
    )


def describe_items(items: ItemArrays, mask: np.ndarray) -> str:
    """Return the number of `items` in `mask`, and the ID and SID of the first."""
    first = mask.argmax()
    return f"{mask.sum():,} items, such as '{items.ids[first]}' ({items.sids[first].tolist()})"


Models = Mapping[str, Model]  # by kind of backbone
