"""One `TableSpec` for each table that semgen writes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from pyspark.sql import DataFrame

from semgen.core.seeds import ITEM_SEED, USER_SEED, Seed
from semgen.spark import columns


class Stage(Enum):
    """The stage of `semgen run` that writes a table."""

    STATS = auto()
    RECALL = auto()


class Retention(Enum):
    """When `maintain` deletes a table's dates."""

    CONFIGURED = auto()  # after the config's `retention_days`, if that is set
    TEMPORARY = auto()  # after a week; such a table is never compacted
    PERMANENT = auto()


USER_HASH = "user_hash"
_RUN_COLUMNS = {
    columns.RUN_ID: "The run that wrote the row; see the runs table",
    columns.RUN_DATE: "The day that the lists are served on",
}


@dataclass(frozen=True)
class TableSpec:
    """An output table, partitioned by `run_date`."""

    name: str
    comments: Mapping[str, str]  # by column, in order; run_id and run_date are implied
    stage: Stage | None = None  # None for a table that has its own writer
    # Derives the rows from the stage's outputs, by name. None: the output of the table's own name.
    produce: Callable[[Mapping[str, DataFrame]], DataFrame] | None = None
    # Tables commit in ascending order, those of equal order concurrently. Rollback reverses it.
    commit_order: int = 0
    is_rolled_back: bool = False
    retention: Retention = Retention.CONFIGURED
    is_optional: bool = False  # whether its stage may have no output for it
    description: str = ""  # of its rows, for the tables reference
    # As `comments`, for the columns that the table gains only when a run's rows have them.
    optional_comments: Mapping[str, str] = field(default_factory=dict)

    def select_comments(self, names: Collection[str]) -> dict[str, str]:
        """Return `column_comments`, and the comments of the optional columns in `names`."""
        optional = {name: text for name, text in self.optional_comments.items() if name in names}
        return self.column_comments | optional

    @property
    def column_comments(self) -> dict[str, str]:
        """The comment of every column."""
        defaults = {name: text for name, text in _RUN_COLUMNS.items() if name not in self.comments}
        return {**self.comments, **defaults}

    @property
    def has_pools(self) -> bool:
        """Whether commits and rollbacks can be limited to some pools."""
        return columns.POOL in self.comments


CATEGORY_POPULARITY = TableSpec(
    "category_popularity",
    {
        columns.CATEGORY: "The item category, as text",
        columns.ITEMS: "Items in the category, unavailable ones too",
        columns.CLICKS: "Clicks in the popularity window",
        "q99": "The click count that stands for a popularity of 1",
        "is_sparse": "Whether the percentile of all items is used instead of the category's",
    },
    Stage.STATS,
    description="It has one row for each category.",
)
ITEM_POPULARITY = TableSpec(
    "item_popularity",
    {
        columns.ITEM_ID: "The item, as in the items table",
        columns.CATEGORY: "The item category, as text",
        columns.SID: "The semantic ID, coarse to fine; null if the item has none",
        columns.CLICKS: "Clicks in the popularity window",
        columns.POPULARITY: "Popularity relative to the category, from 0 to 1",
        columns.AVAILABLE: "Whether the item may be listed",
    },
    Stage.STATS,
    description="It has one row for each item, with the SID that the run used.",
)
PREFIX_POPULARITY = TableSpec(
    "prefix_popularity",
    {
        columns.LEVEL: "The length of the prefix; 0 is the root",
        columns.PREFIX: "The first codes of a semantic ID",
        "prefix_key": "The prefix as text, such as 183-70",
        columns.ITEMS: "Available items under the prefix",
        columns.CLICKS: "Their clicks in the popularity window",
        "top_category": "The category that most of them are in",
        columns.POPULARITY: "C(p), the power mean of their popularity",
        columns.LOG_RATIO: "Delta, the log ratio of C(p) to the parent's; null at the root",
    },
    Stage.STATS,
    description="It has one row for each node of the trie.",
)
USER_ALPHA = TableSpec(
    "user_alpha",
    {
        columns.USER_ID: "The user, as in the clicks table",
        columns.CLICKS: "Clicks in the user window",
        columns.S_NICHE: "The user's preference for unpopular items, from 0 to 1",
        columns.ALPHA: "The calibration strength at pcp.gamma",
        "s_niche_percentile": "The percentage of users whose s_niche is at most this one's",
        columns.PRIOR_MEAN: "The s_niche of a user with no click in the window",
    },
    Stage.STATS,
    description="It has one row for each user who has a click in the lookback, or is in the users "
    "table.",
)
ITEM_TRENDS = TableSpec(
    "item_trends",
    {
        columns.ITEM_ID: "The item, as in the items table",
        columns.DECAYED_CLICKS: "Clicks decayed to the cutoff; half-lives of 30 minutes times 3^i",
        columns.COVISITED_ITEM_IDS: "The items most often clicked near it; null if there are none",
        columns.SIMILARITIES: "Their similarities to it, descending",
    },
    Stage.STATS,
    description="It has one row for each item with a click in the lookback. Every click counts 1, "
    "whatever its event type. There are 10 half-lives, and up to 40 co-visited items.",
)
# Its commit publishes a run, so it is last.
CANDIDATES = TableSpec(
    "candidates",
    {
        columns.POOL: "The pool's name in the config",
        columns.USER_ID: "The user, as in the clicks table; null in the one row of a retired pool",
        columns.ITEM_IDS: "The items, best first",
        columns.SCORES: "Each item's calibrated log-probability, with any term for diversity",
        columns.ALPHA: "The calibration strength that was applied",
        columns.IS_COLD: "Whether the user had no history",
        columns.AGE_DAYS: "Days since the list was decoded: 0, unless the pool sets refresh_days",
        columns.LAST_CLICK_AT: "The user's latest click when the list was decoded",
    },
    Stage.RECALL,
    commit_order=3,
    is_rolled_back=True,
    description="It has one row for each pool and user.",
    optional_comments={
        columns.MATCH_VALUES: "The user's values in the pool's match columns, sorted by name"
    },
)
ITEM_CANDIDATES = TableSpec(
    "item_candidates",
    {
        columns.POOL: "The name in the config of a pool with seed: item",
        columns.ITEM_ID: "The item that the list is for; null in the one row of a retired pool",
        columns.ITEM_IDS: "The similar items, best first",
        columns.SCORES: "Each item's calibrated log-probability, with any term for diversity",
    },
    Stage.RECALL,
    commit_order=2,
    is_rolled_back=True,
    is_optional=True,
    description="It has one row for each pool of similar items and each available item.",
)
# A pool's name occurs in only one of them.
LIST_TABLES: dict[Seed, TableSpec] = {USER_SEED: CANDIDATES, ITEM_SEED: ITEM_CANDIDATES}
DEFAULT_CANDIDATES = TableSpec(
    "default_candidates",
    {
        columns.POOL: "The pool's name in the config",
        columns.ITEM_IDS: "The items, best first",
        columns.SCORES: "Each item's calibrated log-probability, with any term for diversity",
    },
    Stage.RECALL,
    commit_order=1,
    is_rolled_back=True,
    description="It has one row for each pool: the list for a user or item that has no row.",
)
# Later runs write it. It has no user IDs, so it outlasts the lists that it describes.
POOL_METRICS = TableSpec(
    "pool_metrics",
    {
        columns.POOL: "The pool's name in the config",
        "k": "The length of the head of each list that was scored",
        "days": "The number of days, from run_date on, whose clicks are the targets",
        "users": "The pool's users who clicked in those days",
        "recall": "The mean over those users of the share of their distinct items that was listed",
        "ndcg": "Their mean NDCG",
        "hit_rate": "The share of them with at least one listed item",
        "default_list_recall": "Their recall with the pool's default list instead of their own",
        "gini": "The Gini coefficient of exposure over the available items, in all the lists",
        "coverage": "The share of the available items that is in any list",
        "unseen_recall": "Recall of the items that the user had not clicked before run_date",
        "repeat_recall": "Recall of the items that the user had clicked before run_date",
        "unclicked_recall": "The listed share of the targets with no click in item_popularity",
        **{
            f"fifth_{number}_recall": f"The listed share of the targets in popularity quintile "
            f"{number}; 1 is the least popular"
            for number in range(1, 6)
        },
        "clicks": "The usable clicks of all users in those days",
        "bucket_users": "users, by a hash of user_id; monitor computes intervals from the buckets",
        "bucket_recall_sums": "The sum of recall over the users of each bucket",
        "bucket_default_list_recall_sums": "The same for default_list_recall",
        "input_key": "A hash of the scored inputs; the date is scored again if it changes",
        columns.RUN_DATE: "The day that the scored lists were served on",
    },
    is_rolled_back=True,
    retention=Retention.PERMANENT,
    description="It has one row for each scored date, user pool and k. The targets leave out "
    "bots, erased users, users without a list and unknown items. `retention_days` "
    "doesn't apply.",
)
RUNS = TableSpec(
    "runs",
    {
        "command": "run, stats, recall, rollback, maintain or erase",
        "status": "running (also if killed), succeeded, partial, refused, failed or cancelled",
        "error": "What went wrong",
        "started_at": "When the run began",
        "finished_at": "When it ended",
        "input_versions": "The version read of each Delta source and statistics table",
        "output_versions": "The version committed to each table",
        "model_version": "The version in the MLflow registry; of two models, that for PCP",
        "model_versions": "The version of each model used, by its registered name",
        "config": "The settings as JSON, without credentials",
        "row_counts": "Rows read and written",
        "dropped_rows": "Input rows that could not be used, by reason",
        "checks": "Each check that was made, and whether it passed",
        "overridden_checks": "The checks that failed, and were let through on request",
        "failed_pools": "Each optional pool that failed, and why",
        "pool_keys": "For each pool, a hash of its model and settings",
        "exclude_seen": "For each pool, what auto or the config chose: true, false or event types",
        "settings_digests": "A hash of each setting of the statistics that config has redacted",
        "measures": "User counts, mean alpha and exposure, which are watched for drift",
        "warnings": "Problems that did not stop the run, such as drift or an outage",
        "timings": "Seconds spent on each step",
        "mlflow_run_id": "The MLflow run; null if MLflow was down",
        "device": "What the lists are decoded on: cpu, or cuda and the GPUs",
    },
    retention=Retention.PERMANENT,
    description="It has one row for each run of a command that writes, which is updated when the "
    "run ends. `retention_days` doesn't apply.",
)
ITEM_SIDS = TableSpec(
    "item_sids",
    {
        columns.ITEM_ID: "The item, as in the items table",
        columns.SID: "The semantic ID, coarse to fine; unique within its version",
        "version": "The codebooks that it is from: 1, and one more for each refit",
        "made_from": "embedding, text or clicks",
        "cutoff": "The start of the date that the codebooks were fitted for",
        "codebook_sizes": "The number of codes at each level",
        "mlflow_run_id": "The MLflow run that holds the codebooks",
        columns.RUN_ID: "The nightly run, or else the MLflow run, that gave the item its SID",
        columns.RUN_DATE: "The date that it ran for",
        "is_provisional": "Whether the SID is from the category, until the item has a vector",
        "replaced_sid": "The provisional SID that the item had before, if any",
        "replaced_on": "The date of the run that replaced it",
    },
    retention=Retention.PERMANENT,
    description="It has one row for each item and version of the codebooks, if semgen builds the "
    "SIDs. Only a provisional row ever changes. `retention_days` doesn't apply.",
)
ERASED_USERS = TableSpec(
    "erased_users",
    {
        USER_HASH: "The SHA-256 of the user's ID as text, in hexadecimal",
        columns.RUN_DATE: "The day of the erasure",
    },
    retention=Retention.PERMANENT,
    description="It has one row for each erased user. `retention_days` doesn't apply.",
)
# Its columns are those of the decoding stage.
CANDIDATE_SHARDS = TableSpec(
    "candidate_shards",
    {},
    retention=Retention.TEMPORARY,
    description="It is internal, and holds the finished shards of a date until that is published. "
    "`maintain` removes those over a week old.",
)

TABLES: dict[str, TableSpec] = {
    spec.name: spec
    for spec in (
        CATEGORY_POPULARITY,
        ITEM_POPULARITY,
        PREFIX_POPULARITY,
        USER_ALPHA,
        ITEM_TRENDS,
        CANDIDATES,
        ITEM_CANDIDATES,
        DEFAULT_CANDIDATES,
        POOL_METRICS,
        RUNS,
        ITEM_SIDS,
        ERASED_USERS,
        CANDIDATE_SHARDS,
    )
}

RUN_ROW_SCHEMA = (
    "command string, status string, error string, started_at timestamp, finished_at timestamp, "
    "input_versions map<string, long>, output_versions map<string, long>, model_version long, "
    "model_versions map<string, long>, "
    "config string, row_counts map<string, long>, dropped_rows map<string, long>, "
    "overridden_checks array<string>, failed_pools map<string, string>, "
    "pool_keys map<string, string>, exclude_seen map<string, string>, "
    "settings_digests map<string, string>, "
    "measures map<string, double>, warnings array<string>, "
    "checks map<string, boolean>, timings map<string, double>, mlflow_run_id string, "
    "device string"
)
