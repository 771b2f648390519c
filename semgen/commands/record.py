"""The record of one run: its row of the `runs` table, and the keys of that row's maps."""

import datetime as dt
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from semgen.checks.history import ITEMS_MEASURE, USERS_MEASURE
from semgen.checks.lists import PoolCounts
from semgen.core.search.spec import ExcludeSeen
from semgen.core.seeds import USER_SEED, Seed
from semgen.redaction import redact_text
from semgen.spark.delta import Commit
from semgen.warehouse.tables import LIST_TABLES

log = logging.getLogger(__name__)

TOP_LIST_LENGTH = 10  # the head of each list that the exposure measure counts


@dataclass
class RunRecord:
    """A row of the `runs` table. Commands change it through its methods only."""

    run_id: str
    run_date: dt.date
    command: str
    config: str
    started_at: dt.datetime
    finished_at: dt.datetime | None = None
    mlflow_run_id: str | None = None
    status: str = "running"
    error: str | None = None
    model_version: int | None = None
    model_versions: dict[str, int] = field(default_factory=dict)
    input_versions: dict[str, int] = field(default_factory=dict)
    output_versions: dict[str, int] = field(default_factory=dict)
    row_counts: dict[str, int] = field(default_factory=dict)
    dropped_rows: dict[str, int] = field(default_factory=dict)
    checks: dict[str, bool] = field(default_factory=dict)
    overridden_checks: list[str] = field(default_factory=list)
    failed_pools: dict[str, str] = field(default_factory=dict)
    pool_keys: dict[str, str] = field(default_factory=dict)
    exclude_seen: dict[str, str] = field(default_factory=dict)
    settings_digests: dict[str, str] = field(default_factory=dict)
    measures: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    device: str | None = None

    def warn(self, text: str) -> None:
        """Log `text` and add it to the warnings, without credentials."""
        self.warnings.append(redact_text(text))
        log.warning(self.warnings[-1])

    def add_logged_warnings(self, texts: Iterable[str]) -> None:
        """Add `texts`, which a lower layer has logged, to the warnings, without credentials."""
        self.warnings += map(redact_text, texts)

    def add_timing(self, step: str, seconds: float) -> None:
        """Add `seconds` to the total of `step`."""
        self.timings[step] = round(self.timings.get(step, 0) + seconds, 3)

    def add_input_versions(self, versions: Mapping[str, int]) -> None:
        """Record the Delta `versions` that were read, by table."""
        self.input_versions |= versions

    def add_clicks(self, usable_count: int, dropped_counts: Mapping[str, int]) -> None:
        """Record the `usable_count` of clicks, and the `dropped_counts` by reason."""
        self.row_counts["clicks"] = usable_count
        self.dropped_rows |= dropped_counts

    def add_input_counts(self, counts: Mapping[str, int]) -> None:
        """Record the `counts` of source rows that later runs compare theirs with."""
        self.row_counts |= counts

    def add_measures(self, measures: Mapping[str, float]) -> None:
        """Record the `measures` of the source tables."""
        self.measures |= measures

    def add_settings_digests(self, digests: Mapping[str, str]) -> None:
        """Record the `digests` of the statistics' settings that `config` has in redacted form."""
        self.settings_digests |= digests

    def add_tokenized_items(self, item_count: int) -> None:
        """Record that `item_count` new items were given a SID."""
        self.row_counts["items_tokenized"] = item_count

    def add_items_without_sid(self, item_count: int) -> None:
        """Record that `item_count` items have no SID."""
        self.row_counts["items_without_sid"] = item_count

    def add_items_with_unknown_codes(self, item_count: int) -> None:
        """Record that a model left out `item_count` available items. The largest count is kept."""
        key = "items_with_unknown_codes"
        self.row_counts[key] = max(item_count, self.row_counts.get(key, 0))
        self.warn(f"{item_count:,} new items have a code beyond the model's, and are left out.")

    def add_statistics(self, item_count: int, user_count: int, mean_alpha: float) -> None:
        """Record the `item_count` that can be listed, the `user_count` and their `mean_alpha`."""
        self.measures |= {
            ITEMS_MEASURE: item_count,
            USERS_MEASURE: user_count,
            "mean_alpha": mean_alpha,
        }

    def add_model(self, name: str, version: int) -> None:
        """Record `version` of the registered model `name`. The first is also `model_version`."""
        self.model_versions[name] = version
        self.model_version = self.model_version or version

    def add_pool_key(self, pool: str, key: str) -> None:
        """Record `key`, the hash of the model and settings of `pool`."""
        self.pool_keys[pool] = key

    def add_exclude_seen(self, pool: str, exclude_seen: ExcludeSeen, *, is_auto: bool) -> None:
        """Record and log the resolved `exclude_seen` of `pool`, the model's choice if `is_auto`."""
        self.exclude_seen[pool] = text = json.dumps(exclude_seen, ensure_ascii=False)
        origin = "auto, from the model" if is_auto else "from the config"
        log.info("Pool %s has exclude_seen=%s (%s)", pool, text, origin)

    def add_device(self, name: str) -> None:
        """Record and log the `name` of the device that decodes."""
        self.device = name
        log.info("Decoding on %s", name)

    def add_shard(self, *, is_reused: bool) -> None:
        """Count one shard: as reused if `is_reused`, else as decoded."""
        key = "shards_reused" if is_reused else "shards_decoded"
        self.row_counts[key] = self.row_counts.get(key, 0) + 1

    def add_pool(self, pool: str, counts: PoolCounts, seed: Seed = USER_SEED) -> None:
        """Record the `counts` of the lists of `pool`, which has `seed`."""
        self.row_counts[f"{LIST_TABLES[seed].name}.{pool}"] = counts.list_count
        if counts.reused_count:
            self.row_counts[f"kept.{pool}"] = counts.reused_count
        if counts.list_count:
            self.measures[f"{pool}.{seed}s"] = counts.list_count
            self.measures[f"{pool}.mean_alpha"] = counts.mean_alpha
            self.measures[f"{pool}.items_in_top_{TOP_LIST_LENGTH}"] = counts.top_item_count
        else:
            self.warn(f"No user matches pools.{pool}.users, so the pool is retired for this date.")

    def add_failed_pool(self, pool: str, reason: str) -> None:
        """Record that the optional `pool` failed for `reason`."""
        self.failed_pools[pool] = reason
        self.warn(f"Optional pool {pool} failed, and keeps its previous lists: {reason[:400]}")

    def add_table_version(self, table: str, version: int) -> None:
        """Record the `version` that the run left `table` at."""
        self.output_versions[table] = version

    def add_commit(self, table: str, commit: Commit) -> None:
        """Record the version and row count of `commit` to `table`."""
        self.add_table_version(table, commit.version)
        self.row_counts[table] = commit.row_count

    def finish(self, status: str, error: str | None = None) -> None:
        """Set the final `status` and `error`, and the total time."""
        self.status, self.error, self.finished_at = status, error, dt.datetime.now(dt.UTC)
        self.timings["total"] = (self.finished_at - self.started_at).total_seconds()
