"""One row for each evaluated user: the held-out events, and the clicks that the baselines read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.config import Config
from semgen.core.ragged import Ragged
from semgen.evaluate.baselines.statistics import HISTORY_LENGTH
from semgen.evaluate.splits import TARGET_EVENTS, Split
from semgen.evaluate.targets import build_targets
from semgen.recall.requests import get_list_types, parse_seen
from semgen.spark.arrow import convert_table_to_history, to_ragged
from semgen.spark.columns import EVENT, HISTORY, TARGETS, USER_ID
from semgen.stats.histories import build_histories

_PREFIX = "known_"  # distinguishes these columns from those of a model's history
KNOWN_HISTORY = _PREFIX + HISTORY


@dataclass(frozen=True)
class HeldOutUsers:
    """A batch of the rows of `build_held_out_rows`."""

    history: Ragged  # the latest HISTORY_LENGTH clicks, whatever the model reads
    seen: Ragged  # as in `Requests`
    targets: Ragged  # see `build_targets`

    @classmethod
    def parse(cls, rows: pa.Table, event_weights: Mapping[str, float]) -> HeldOutUsers:
        """Convert `rows`, of which there must be at least one. `event_weights` is clicks.events."""
        known = pa.table(
            {
                name.removeprefix(_PREFIX): rows[name]
                for name in rows.column_names
                if name.startswith(_PREFIX)
            }
        )
        events = to_ragged(rows[TARGET_EVENTS]).values
        held_out = replace(to_ragged(rows[TARGETS]), features={EVENT: events})
        seen = parse_seen(known)
        return cls(
            convert_table_to_history(known), seen, build_targets(held_out, seen, event_weights)
        )


def build_held_out_rows(split: Split, items: DataFrame, config: Config) -> DataFrame:
    """Add each user's known clicks to the targets of `split`, also those on `items` without a SID.

    The pools of `config` name the event types by which seen items can be excluded.
    """
    histories = build_histories(
        split.select_evaluated_clicks(),
        items.limit(0),  # `build_histories` drops the clicks on those of its items without a SID.
        HISTORY_LENGTH,
        event_types=config.named_event_types,
    )
    arrays = [
        F.coalesce(name, F.array().cast(sql_type)).alias(_PREFIX + name)
        for name, sql_type in get_list_types(histories.columns).items()
    ]
    return split.targets.join(histories, USER_ID, "left").select(*split.targets.columns, *arrays)
