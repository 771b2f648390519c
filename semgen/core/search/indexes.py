"""The structures that searches derive from a catalog, built once for all pools."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from torch import Tensor

from semgen.core.catalog import Catalog
from semgen.core.search.eligibility import Eligibility
from semgen.core.search.match import build_match_words


class SearchIndexes:
    """A cache over `catalog`, so that a sweep of settings builds each index once.

    `forecasts` has the log forecast shares [items] of each next-days backbone, by kind.
    """

    def __init__(self, catalog: Catalog, forecasts: Mapping[str, Tensor] | None = None) -> None:
        self.catalog, self.forecasts = catalog, forecasts or {}
        self._indexes: dict[Hashable, Any] = {}

    def get_or_build[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Return the index cached under `key`, calling `build` the first time."""
        if key not in self._indexes:
            self._indexes[key] = build()
        return self._indexes[key]

    def get_eligibility(self, item_filter: str | None) -> Eligibility:
        """Return the eligibility index of `item_filter`, a key of `Catalog.item_filters`."""
        catalog = self.catalog
        return self.get_or_build(
            (Eligibility, item_filter),
            lambda: Eligibility(catalog.trie, catalog.get_allowed_items(item_filter), catalog.rank),
        )

    def get_match_words(self, item_filter: str | None, key: str) -> Tensor:
        """Return `Catalog.match_masks[key]` for the positions of `item_filter`."""
        mask, eligibility = self.catalog.match_masks[key], self.get_eligibility(item_filter)
        return self.get_or_build(
            (build_match_words, item_filter, key), lambda: build_match_words(mask, eligibility)
        )
