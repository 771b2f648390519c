"""One row for each user to decode: the history, the seen items, and α in each pool."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from semgen.config.pools import PoolConfig
from semgen.core.bundle_format import BundleContents
from semgen.core.history_schema import encode_event
from semgen.core.match_columns import MatchColumn
from semgen.core.ragged import Ragged
from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE, Requests
from semgen.core.search.spec import ExcludeSeen, PoolChanges
from semgen.sources.tables import apply_predicate
from semgen.spark.arrow import convert_table_to_history, to_matrix, to_ragged
from semgen.spark.columns import (
    ALPHAS,
    EVENT,
    EVENT_BITS,
    ID_ORDERED_HISTORY,
    LAST_CLICK,
    MATCH_PREFIX,
    S_NICHE,
    SEEN,
    SEEN_EVENTS,
    USER_ID,
    format_match_column,
)
from semgen.stats.compute import Statistics
from semgen.stats.histories import get_history_types
from semgen.stats.users import compute_alpha

_HIDDEN_PREFIX = "_semgen_"
_EVENT_MASK = 2**EVENT_BITS - 1
# The columns that `build_histories` adds only on request.
_OPTIONAL_LIST_TYPES = {ID_ORDERED_HISTORY: "array<int>", SEEN_EVENTS: "array<long>"}


@dataclass(frozen=True)
class Arm:
    """A pool, with the statistics that calibrate it."""

    pool: PoolConfig
    statistics: Statistics

    @property
    def gamma(self) -> float:
        return self.statistics.pcp.gamma if self.pool.gamma is None else self.pool.gamma

    def compute_alpha(self, s_niche: Column) -> Column:
        """Compute α from `s_niche`, which is null for a user with no clicks."""
        if not self.pool.personalize:
            return F.lit(self.gamma / 2)
        mean = F.lit(self.statistics.prior_mean)
        return compute_alpha(F.coalesce(s_niche, mean), mean, self.gamma, self.statistics.pcp)

    def apply_changes(self, changes: PoolChanges) -> Arm:
        """Return the arm with `changes` applied to its pool."""
        return Arm(self.pool.apply_changes(changes), self.statistics)


def build_request_rows(
    users: DataFrame,
    arms: Mapping[str, Arm],
    join_type: str = "full",
    attributes: DataFrame | None = None,
) -> DataFrame:
    """Add `alphas` to the history rows `users`: one for each of `arms`, NaN outside its audience.

    `join_type` joins `users` with the statistics. A full join adds users who have statistics but
    no history. Clicks that arrived after the statistics can add users who have only a history.
    `attributes` is a result of `read_user_attributes`, whose match columns the requests keep.
    """
    list_types = get_list_types(users.columns)
    names = [name for name in users.columns if name != USER_ID]
    # A predicate must not see these columns, as the users table may have the same names.
    users = users.withColumnsRenamed({name: _HIDDEN_PREFIX + name for name in names})
    columns = {name: F.col(_HIDDEN_PREFIX + name) for name in names}
    for name, sql_type in list_types.items():
        columns[name] = F.coalesce(columns[name], F.array().cast(sql_type))
    first_statistics, *other_statistics = dict.fromkeys(arm.statistics for arm in arms.values())
    predicate_rows = first_statistics.user_alpha
    users = users.join(predicate_rows, USER_ID, join_type)
    if attributes is not None:
        users = users.join(attributes, USER_ID, "left")
        predicate_rows = predicate_rows.join(attributes, USER_ID)
    for arm in arms.values():
        for name in map(format_match_column, arm.pool.match):
            columns.setdefault(name, F.col(name))
    s_niche_columns = {first_statistics: S_NICHE}
    for index, statistics in enumerate(other_statistics):
        column = s_niche_columns[statistics] = f"{S_NICHE}_{index}"
        s_niche = statistics.user_alpha.select(USER_ID, F.col(S_NICHE).alias(column))
        users = users.join(s_niche, USER_ID, "left")

    alphas = []
    for name, arm in arms.items():
        # Only validates the predicate, with an error that names the config key.
        apply_predicate(predicate_rows, arm.pool.users, f"pools.{name}.users")
        alpha = arm.compute_alpha(F.col(s_niche_columns[arm.statistics]))
        alphas.append(F.when(F.expr(arm.pool.users or "true"), alpha).otherwise(float("nan")))
    return users.select(
        USER_ID,
        *(column.alias(name) for name, column in columns.items()),
        F.array(alphas).alias(ALPHAS),
    ).where(is_in_any_pool())


def is_member(pool_index: int) -> Column:
    """Return whether a request's user is in the pool at `pool_index` of `alphas`."""
    return ~F.isnan(F.col(ALPHAS)[pool_index])


def is_in_any_pool() -> Column:
    """Return whether a request's user is in at least one pool."""
    return F.exists(ALPHAS, lambda alpha: ~F.isnan(alpha))


def select_excluded_column(exclude_seen: ExcludeSeen) -> Column:
    """Return the array of a request's items that `exclude_seen` excludes. An item may repeat.

    This is `Requests.get_excluded_items` as a Spark expression.
    """
    if isinstance(exclude_seen, bool):
        return F.col(SEEN) if exclude_seen else F.array().cast("array<int>")
    codes = [encode_event(event_type) for event_type in exclude_seen]
    pairs = F.filter(SEEN_EVENTS, lambda pair: pair.bitwiseAND(_EVENT_MASK).isin(codes))
    return F.transform(pairs, lambda pair: F.shiftright(pair, EVENT_BITS).cast("int"))


def build_cold_request(spark: SparkSession, arms: Mapping[str, Arm]) -> DataFrame:
    """Build, in `spark`, the request of one user with no history or match value, in all `arms`."""
    null_s_niche = F.lit(None).cast("double")
    match_columns = {format_match_column(name) for arm in arms.values() for name in arm.pool.match}
    return spark.range(1, numPartitions=1).select(
        F.col("id").alias(USER_ID),
        *(F.array().cast(sql_type).alias(name) for name, sql_type in get_list_types().items()),
        F.lit(None).cast("long").alias(LAST_CLICK),
        *(F.lit(None).cast("string").alias(name) for name in sorted(match_columns)),
        F.array([arm.compute_alpha(null_s_niche) for arm in arms.values()]).alias(ALPHAS),
    )


def parse_requests(
    rows: pa.Table, pool_names: Sequence[str]
) -> tuple[Requests, dict[str, np.ndarray]]:
    """Convert the request `rows`; also return α in float64 for each of `pool_names`.

    A pool with `match` also needs `add_match_values`.
    """
    alphas = dict(zip(pool_names, to_matrix(rows[ALPHAS]).T, strict=True))
    float32_alphas = {
        name: torch.tensor(alpha, dtype=torch.float32) for name, alpha in alphas.items()
    }
    requests = Requests(convert_table_to_history(rows), parse_seen(rows), float32_alphas)
    if ID_ORDERED_HISTORY in rows.column_names:
        requests = replace(requests, id_ordered_history=to_ragged(rows[ID_ORDERED_HISTORY]))
    return requests, alphas


def add_match_values(requests: Requests, rows: pa.Table, contents: BundleContents) -> Requests:
    """Return `requests`, parsed from `rows`, with the match values for each pool of `contents`."""
    names_by_keys = {pool.match: name for name, pool in contents.pools.items() if pool.match}
    values = {
        keys: torch.from_numpy(lookup_match_values(rows, contents.get_match_columns(name)))
        for keys, name in names_by_keys.items()
    }
    by_pool = {name: values[pool.match] for name, pool in contents.pools.items() if pool.match}
    return replace(requests, match_values=by_pool)


def lookup_match_values(rows: pa.Table, columns: Sequence[MatchColumn]) -> np.ndarray:
    """Return [len(`rows`), len(`columns`)]: each user's values, as in `Requests.match_values`."""
    result = np.empty((len(rows), len(columns)), np.int64)
    for index, column in enumerate(columns):
        texts = rows[format_match_column(column.user_column)]
        indices = pc.index_in(texts, pa.array(column.values)).fill_null(UNMATCHED_VALUE)
        result[:, index] = pc.if_else(texts.is_null(), NO_VALUE, indices).to_numpy()
    return result


def get_match_values(requests: Requests, pool: str) -> np.ndarray:
    """Return the `match_values` of `requests` for `pool`; no columns if it has no `match`."""
    values = requests.match_values.get(pool)
    return np.empty((len(requests.history), 0), np.int64) if values is None else values.numpy()


def list_match_columns(columns: Collection[str]) -> list[str]:
    """Return those of a request's `columns` that hold a user's match value, sorted."""
    return sorted(name for name in columns if name.startswith(MATCH_PREFIX))


def get_list_types(columns: Collection[str] = ()) -> dict[str, str]:
    """Return the Spark type of each array of a history row, with the optional ones in `columns`."""
    optional = {name: kind for name, kind in _OPTIONAL_LIST_TYPES.items() if name in columns}
    return {**get_history_types(), SEEN: "array<int>", **optional}


def parse_seen(rows: pa.Table) -> Ragged:
    """Return `Requests.seen` of the history `rows`."""
    if SEEN_EVENTS not in rows.column_names:
        return to_ragged(rows[SEEN])
    pairs = to_ragged(rows[SEEN_EVENTS])
    return Ragged(pairs.values >> EVENT_BITS, pairs.offsets, {EVENT: pairs.values & _EVENT_MASK})
