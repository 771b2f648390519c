"""Decodes every pool's lists on the executors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from semgen.core.bundle_format import BundleContents
from semgen.core.models.backbone import NonFiniteLogitsError
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import CandidateLists, Requests
from semgen.errors import RefusedError
from semgen.recall.artifact import BundleArtifact, read_item_ids
from semgen.recall.requests import (
    add_match_values,
    get_match_values,
    list_match_columns,
    parse_requests,
)
from semgen.recall.rules import ItemRules
from semgen.recall.validity import ListValidator
from semgen.spark.arrow import IdLookup, to_list_array
from semgen.spark.columns import (
    AGE_DAYS,
    ALPHA,
    IS_COLD,
    IS_FULL,
    IS_VALID,
    ITEM_IDS,
    LAST_CLICK,
    LAST_CLICK_AT,
    MATCH_VALUES,
    POOL,
    SCORES,
    USER_ID,
    format_match_column,
)
from semgen.spark.udf import Output, Worker, map_with_torch


@dataclass(frozen=True)
class DecodeStage:
    """A `TorchStage` that decodes the pools of a distributed bundle."""

    artifact: BundleArtifact
    item_type: pa.DataType

    @property
    def bundle(self) -> str:
        return self.artifact.name

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker on `device` from the files in `directory`."""
        contents = self.artifact.load(directory)
        decoder = BatchDecoder(contents.backbones, contents.catalog, contents.pools, device)
        return DecodeWorker(decoder, contents, read_item_ids(directory, self.item_type))


class DecodeWorker:
    """Converts request rows to validated lists of `item_ids`, for the pools of `contents`."""

    def __init__(
        self,
        decoder: Callable[[Requests], Mapping[str, CandidateLists]],
        contents: BundleContents,
        item_ids: pa.Array,
    ) -> None:
        self._decoder, self._contents, self._item_ids = decoder, contents, IdLookup(item_ids)
        self._validators = {
            name: ListValidator(ItemRules.from_pool(contents.catalog, pool), pool.settings.k)
            for name, pool in contents.pools.items()
        }

    def __call__(self, rows: pa.Table) -> Iterator[Output]:
        requests, alphas = parse_requests(rows, list(self._contents.pools))
        requests = add_match_values(requests, rows, self._contents)
        for name, lists in self._decoder(requests).items():
            yield partial(self._build_table, rows, requests, name, alphas[name], lists)

    def _build_table(
        self,
        rows: pa.Table,
        requests: Requests,
        pool: str,
        alpha: np.ndarray,
        lists: CandidateLists,
    ) -> pa.Table:
        users, settings = lists.users.numpy(), self._contents.pools[pool].settings
        is_valid, is_full = self._validators[pool].validate(
            Ragged.from_lengths(lists.items, lists.lengths),
            lists.scores.numpy(),
            requests.get_excluded_items(settings.exclude_seen).select_rows(lists.users),
            get_match_values(requests, pool)[users],
        )
        columns = {
            POOL: pa.repeat(pool, len(users)),
            USER_ID: rows[USER_ID].take(users),
            ITEM_IDS: to_list_array(self._item_ids.take(lists.items.numpy()), lists.lengths),
            SCORES: to_list_array(lists.scores, lists.lengths),
            ALPHA: alpha[users],
            IS_COLD: requests.history.lengths.numpy()[users] == 0,
            LAST_CLICK: rows[LAST_CLICK].take(users),
            IS_VALID: is_valid,
            IS_FULL: is_full,
        }
        if list_match_columns(rows.column_names):
            columns[MATCH_VALUES] = self._list_match_texts(rows, pool).take(users)
        return pa.table(columns)

    def _list_match_texts(self, rows: pa.Table, pool: str) -> pa.Array:
        """Return each user's values in the `match` columns of `pool`; null if it has none."""
        names = [
            format_match_column(column.user_column)
            for column in self._contents.get_match_columns(pool)
        ]
        if not names:
            return pa.nulls(len(rows), pa.list_(pa.string()))
        texts = pa.concat_arrays([rows[name].combine_chunks() for name in names])
        by_user = np.arange(len(texts)).reshape(len(names), -1).T.ravel()
        return to_list_array(texts.take(by_user), torch.full((len(rows),), len(names)))


def build_list_schema(
    user_type: T.DataType, item_type: T.DataType, *, has_match: bool = False
) -> T.StructType:
    """Return the schema of a `DecodeWorker`'s rows. `has_match`: requests have match columns."""
    columns = {
        POOL: T.StringType(),
        USER_ID: user_type,
        ITEM_IDS: T.ArrayType(item_type),
        SCORES: T.ArrayType(T.FloatType()),
        ALPHA: T.DoubleType(),
        IS_COLD: T.BooleanType(),
        LAST_CLICK: T.LongType(),
        IS_VALID: T.BooleanType(),
        IS_FULL: T.BooleanType(),
    }
    if has_match:
        columns[MATCH_VALUES] = T.ArrayType(T.StringType())
    return T.StructType([T.StructField(name, data_type) for name, data_type in columns.items()])


def decode_candidates(requests: DataFrame, stage: DecodeStage) -> DataFrame:
    """Run `stage` on `requests`; return one row for each user in each pool that has the user."""
    schema = build_list_schema(
        requests.schema[USER_ID].dataType,
        from_arrow_type(stage.item_type),
        has_match=bool(list_match_columns(requests.columns)),
    )
    rows = map_with_torch(requests, stage, schema)
    last_click_at = F.when(~F.col(IS_COLD), F.timestamp_micros(LAST_CLICK))
    return rows.withColumns({AGE_DAYS: F.lit(0), LAST_CLICK_AT: last_click_at}).drop(LAST_CLICK)


@contextmanager
def translate_logit_errors() -> Iterator[None]:
    """Raise RefusedError for a NonFiniteLogitsError on the driver or on an executor."""
    try:
        yield
    except (NonFiniteLogitsError, PySparkException, Py4JJavaError) as error:
        if NonFiniteLogitsError.__name__ not in f"{type(error)} {error}":
            raise
        raise RefusedError(
            "The model returned NaN or infinite logits.\n"
            "Move the champion alias to a valid version in MLflow, or retrain with `semgen train`."
        ) from error
