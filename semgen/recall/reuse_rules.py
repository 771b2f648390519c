"""Applies the current `match` and `max_per` to the lists that `refresh_days` would reuse."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.core.catalog import PoolPlan
from semgen.core.ragged import Ragged
from semgen.recall.artifact import read_item_ids
from semgen.recall.decode import DecodeStage
from semgen.recall.requests import lookup_match_values, select_excluded_column
from semgen.recall.rules import ItemRules
from semgen.recall.validity import ListValidator
from semgen.spark.arrow import to_list_array, to_ragged, to_tensor
from semgen.spark.columns import ITEM_IDS, MATCH_VALUES, SCORES, USER_ID, format_match_column
from semgen.spark.udf import Worker, map_with_torch

_EXCLUDED = "excluded"


@dataclass(frozen=True)
class RuleStage:
    """A `TorchStage` that checks stored lists against the rules of `pool` in `stage`'s bundle.

    It removes the items that no longer match. It then keeps a list that is within the caps, and
    either is full or has `min_length` items.
    """

    stage: DecodeStage
    pool: str
    min_length: float

    @property
    def bundle(self) -> str:
        return self.stage.bundle

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker from the files in `directory`."""
        contents = self.stage.artifact.load(directory)
        item_ids = read_item_ids(directory, self.stage.item_type)
        plan, columns = contents.pools[self.pool], contents.get_match_columns(self.pool)
        rules = ItemRules.from_pool(contents.catalog, plan)
        validator = ListValidator(rules, plan.settings.k)

        def filter_lists(rows: pa.Table) -> Iterator[pa.Table]:
            values = lookup_match_values(rows, columns)
            items = to_tensor(pc.index_in(pc.list_flatten(rows[ITEM_IDS]), item_ids)).long()
            lists = replace(
                Ragged.from_lengths(items, to_tensor(pc.list_value_length(rows[ITEM_IDS]))),
                features={SCORES: to_tensor(pc.list_flatten(rows[SCORES]))},
            )
            is_eligible = rules.is_eligible(values, lists.owners.numpy(), items.numpy())
            lists = lists.filter_values(torch.from_numpy(is_eligible))
            scores, lengths = lists.features[SCORES], lists.lengths
            is_valid, is_full = validator.validate(
                lists, scores.numpy(), to_ragged(rows[_EXCLUDED]), values
            )
            rows = rows.drop_columns([ITEM_IDS, SCORES])
            rows = rows.append_column(
                ITEM_IDS, to_list_array(item_ids.take(lists.values.numpy()), lengths)
            ).append_column(SCORES, to_list_array(scores, lengths))
            yield rows.filter(is_valid & (is_full | (lengths.numpy() >= max(self.min_length, 1))))

        return filter_lists


def apply_current_rules(
    lists: DataFrame,
    requests: DataFrame,
    stage: RuleStage,
    plan: PoolPlan,
    user_columns: Collection[str],
) -> DataFrame:
    """Return the reusable `lists` that `stage` keeps, and whose user has the same match values.

    `requests` are those of the pool's users, `plan` is its plan, and `user_columns` are the keys
    of its `match`.
    """
    names = [format_match_column(name) for name in sorted(user_columns)]
    excluded = select_excluded_column(plan.settings.exclude_seen).alias(_EXCLUDED)
    rows = lists.join(requests.select(USER_ID, excluded, *names), USER_ID)
    if names:
        rows = rows.where(F.col(MATCH_VALUES) == F.array(*names))  # Null elements are equal.
    return map_with_torch(rows, stage, lists.schema)
