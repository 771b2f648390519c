"""Collects a date's item_trends into the tensors that a next-days backbone reads."""

import pyarrow as pa
import pyarrow.compute as pc
import torch

from semgen.core.ragged import compute_offsets
from semgen.core.trend_schema import HALF_LIFE_DAYS
from semgen.core.trends import ItemTrends
from semgen.errors import InputError
from semgen.spark.arrow import to_tensor
from semgen.spark.columns import COVISITED_ITEM_IDS, DECAYED_CLICKS, ITEM, SIMILARITIES
from semgen.stats.compute import Statistics


def collect_item_trends(statistics: Statistics, item_ids: pa.Array) -> ItemTrends:
    """Collect the trends of `statistics` for the items of `item_ids`; 0 for one without a click."""
    if statistics.cutoff_micros is None:
        raise InputError(
            "The model reads trend statistics, but leave-one-out has no cutoff to compute them at."
            "\nUse --split next-days, or a model trained with train.objective: next_click."
        )
    if statistics.item_trends is None:
        raise InputError(
            "The model reads item_trends, which the run that stored this date's statistics did not "
            "write.\nRun `semgen stats` with the same --date first."
        )
    columns = (ITEM, DECAYED_CLICKS, COVISITED_ITEM_IDS, SIMILARITIES)
    rows = statistics.item_trends.select(*columns).toArrow().sort_by(ITEM)
    items = to_tensor(rows[ITEM]).long()
    counts = torch.zeros(len(item_ids), len(HALF_LIFE_DAYS))
    counts[items] = to_tensor(pc.list_flatten(rows[DECAYED_CLICKS])).view(-1, len(HALF_LIFE_DAYS))
    lengths = torch.zeros(len(item_ids), dtype=torch.int32)
    lengths[items] = to_tensor(pc.list_value_length(rows[SIMILARITIES]).fill_null(0)).int()
    return ItemTrends(
        cutoff=torch.tensor(statistics.cutoff_micros),
        counts=counts,
        covisit_offsets=compute_offsets(lengths),
        covisited=to_tensor(pc.index_in(pc.list_flatten(rows[COVISITED_ITEM_IDS]), item_ids)),
        similarities=to_tensor(pc.list_flatten(rows[SIMILARITIES])),
    )
