"""The histories that a set of models and pools reads."""

from collections.abc import Callable, Collection

from pyspark.sql import DataFrame

from semgen.core.models.properties import get_model_properties
from semgen.recall.planner import Planner
from semgen.registry.model import Model
from semgen.sources.clicks import ClickLog
from semgen.sources.item_attributes import ItemAttributes
from semgen.stats.histories import build_histories


class SharedHistories:
    """The histories of `clicks` for `models`, built once for planners that have the same items.

    `cache` persists them, if several planners will read them.
    """

    def __init__(
        self,
        clicks: ClickLog,
        models: Collection[Model],
        cache: Callable[[DataFrame], DataFrame] | None = None,
    ) -> None:
        self._clicks, self._models, self._cache = clicks, models, cache
        self._by_unreadable_items: dict[bytes, DataFrame] = {}

    def select(self, planner: Planner) -> DataFrame:
        """Return the histories without the clicks on the items that `planner` leaves out."""
        if (key := planner.unreadable_items.tobytes()) not in self._by_unreadable_items:
            rows = build_model_histories(
                self._clicks.all_rows, planner.inputs, self._models, self._clicks.outlier_ids
            )
            self._by_unreadable_items[key] = self._cache(rows) if self._cache else rows
        return self._by_unreadable_items[key]


def build_model_histories(
    clicks: DataFrame,
    inputs: ItemAttributes,
    models: Collection[Model],
    outlier_ids: Collection[object] = (),
) -> DataFrame:
    """Return `build_histories` of `clicks`, in each length and tie order that `models` read.

    `inputs` has the items, and the config whose pools may exclude seen items by event type.
    `outlier_ids` is as in `build_histories`.
    """

    def get_max_length(*, by_item_id: bool) -> int:
        lengths = [
            model.backbone.history_length
            for model in models
            if get_model_properties(model.backbone).orders_ties_by_item_id == by_item_id
        ]
        return max(lengths, default=0)

    return build_histories(
        clicks,
        inputs.items,
        get_max_length(by_item_id=False),
        id_ordered_length=get_max_length(by_item_id=True),
        event_types={name for pool in inputs.config.pools.values() for name in pool.event_types},
        outlier_ids=outlier_ids,
    )
