"""`init`: writes a commented config from the schemas and rows of the source tables."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pyspark.sql import Column, SparkSession

from semgen.checks.registry import validate_overrides
from semgen.commands.context import open_context
from semgen.commands.steps.repeat_estimate import describe_auto_exclusion
from semgen.config.loading import apply_overrides, validate_config
from semgen.config.schema import Config
from semgen.config.values import is_table_name, is_uri
from semgen.config.writing import dump_commented_yaml
from semgen.errors import InputError
from semgen.sources.click_profile import ClickProfile, profile_clicks
from semgen.sources.column_roles import (
    find_sid_level_columns,
    infer_column,
    is_header_missing,
    list_candidate_columns,
)
from semgen.sources.events import find_event_column
from semgen.sources.files import UnknownFormatError
from semgen.sources.labels import (
    SCALAR_TYPE,
    collect_distinct_texts,
    detect_path_separator,
    format_scalar,
)
from semgen.sources.tables import TEXT, SourceTable, open_source, translate_read_errors
from semgen.sources.timestamps import parse_click_time
from semgen.sources.unreadable_columns import UNREADABLE
from semgen.spark.session import start_session

_SAMPLE_ROW_COUNT = 1000
_MIN_FILLED_RATIO = 0.99  # of an inferred user column's rows to those of the fullest candidate
_OPTIONAL_ROLES = ("category", "available", "text", "embedding", "value", "diversity_category")
_DECISIONS = {
    "timezone": "Days start at 00:00 in this zone, and times without a zone are read in it.",
    "lookback_days": "null reads all history on every run. For a large log, set 90, for example.",
    "retention_days": "null keeps every run date. With 30, `semgen maintain` drops older dates.",
}
_COMMENTS = {
    "clicks.where": "a SQL predicate, such as event = 'click'",
    "output": "a directory or URI; or {schema: catalog.db}",
    "pools.main.k": "items in each user's list",
}


@dataclass(frozen=True)
class InitResult:
    config: Path  # the written file
    to_edit: dict[str, str]  # by key: what must change before a run
    to_decide: dict[str, str]  # by key: a default to review


@dataclass
class ConfigDraft:
    """The settings inferred so far, and their comments by dotted key."""

    path: Path
    overrides: Sequence[str]
    inferred: dict[str, Any]
    to_edit: dict[str, str] = field(default_factory=dict)
    to_decide: dict[str, str] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)

    @classmethod
    def create(
        cls, clicks: str, items: str, out: str | Path, overrides: Sequence[str]
    ) -> ConfigDraft:
        """Create a draft of the file `out` for `clicks`, `items` and `overrides`."""
        path = Path(out).absolute()
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or give --out another name.")
        inferred = {
            "clicks": {
                "source": _make_source_relative(path.parent, clicks),
                "columns": {},
                "where": None,
            },
            "items": {"source": _make_source_relative(path.parent, items), "columns": {}},
            "output": "./warehouse",
            "timezone": "UTC",
            "lookback_days": None,
            "pools": {"main": {"decoder": "pcp", "k": 100, "exclude_seen": "auto"}},
        }
        return cls(path, overrides, inferred)

    @property
    def settings(self) -> dict[str, Any]:
        return apply_overrides(self.inferred, self.overrides)

    @property
    def config(self) -> Config:
        """A config for opening the tables, without `items.columns`, which that doesn't need."""
        settings = self.settings
        if isinstance(items := settings["items"], dict):
            settings = {**settings, "items": {**items, "columns": {}}}
        return validate_config(settings, self.path.parent)

    def get_column(self, key: str, role: str) -> str | None:
        """Return the column of the table `key` that is inferred or set for `role`, or None."""
        name = self.settings[key].get("columns", {}).get(role)
        return None if name is None else str(name)

    def infer_required_column(self, table: SourceTable, role: str) -> None:
        """Infer the column of `table` for `role`, and mark it EDIT if there is none."""
        name = self.get_column(table.key, role) or infer_column(table, role) or role
        self.inferred[table.key]["columns"][role] = name
        if table.find_field(name) is None and f"{table.key}.column_names" not in self.to_edit:
            self.to_edit[f"{table.key}.columns.{role}"] = f"Choose from {table.listed_columns}."

    def write(self) -> InitResult:
        """Write the config file. An existing file is never replaced."""
        overridden_keys = {override.partition("=")[0].strip() for override in self.overrides}
        decisions = {**self.to_decide, **_DECISIONS}
        to_decide = {key: text for key, text in decisions.items() if key not in overridden_keys}
        comments = {**_COMMENTS, **self.comments}
        comments |= {key: f"DECIDE. {text}" for key, text in to_decide.items()}
        comments |= {key: f"EDIT. {text}" for key, text in self.to_edit.items()}
        text = "# Written by `semgen init`. docs/reference/settings.md lists every setting.\n"
        text += dump_commented_yaml(self.settings, comments)
        if "retention_days" in to_decide:
            text += f"# retention_days: null  # {comments['retention_days']}\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise InputError(f"Can't write {self.path}: {error.strerror}. Change --out.") from None
        return InitResult(self.path, self.to_edit, to_decide)


def start_init_session(
    clicks: str | Path, items: str | Path, out: str | Path, overrides: Sequence[str]
) -> SparkSession:
    """Start the session that `api.init` needs for `clicks`, `items`, `out` and `overrides`."""
    config = ConfigDraft.create(str(clicks), str(items), out, overrides).config
    validate_overrides(config.checks.override)
    return start_session(config.spark, config.delta_jars, read_only=True)


def write_config(
    spark: SparkSession,
    clicks: str | Path,
    items: str | Path,
    out: str | Path,
    overrides: Sequence[str],
) -> InitResult:
    """Write a config for the sources `clicks` and `items` to `out`, with `overrides` applied."""
    draft = ConfigDraft.create(str(clicks), str(items), out, overrides)
    with open_context(spark, draft.config, None, "init") as context:
        click_table = _open_and_infer_options(spark, draft, "clicks")
        click_table = _infer_click_settings(draft, click_table)
        draft.to_decide["pools.main.exclude_seen"] = describe_auto_exclusion(
            context.scope, draft.config, click_table
        )
        _infer_item_settings(draft, _open_and_infer_options(spark, draft, "items"))
    return draft.write()


def _make_source_relative(config_directory: Path, source: str) -> str:
    """Rewrite a `source` relative to the working directory for a file in `config_directory`."""
    if is_uri(source) or (is_table_name(source) and not os.path.exists(source)):
        return source
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_relative_to(config_directory):
        return f"./{path.relative_to(config_directory)}"
    return str(path)


def _open_and_infer_options(spark: SparkSession, draft: ConfigDraft, key: str) -> SourceTable:
    def open_with_draft() -> SourceTable:
        config = draft.config
        return open_source(spark, config.clicks if key == "clicks" else config.items, key)

    try:
        table = open_with_draft()
    except UnknownFormatError:
        draft.inferred[key]["format"] = "csv"
        table = open_with_draft()
    if table.format == "csv" and "".join(table.rows.columns).startswith('{"'):
        draft.inferred[key]["format"] = "json"
        table = open_with_draft()
    table.require_readable_header()
    if separator := table.likely_separator:
        draft.inferred[key]["options"] = {"sep": separator}
        table = open_with_draft()
    if is_header_missing(table):
        column_count = sum(UNREADABLE not in column.metadata for column in table.rows.schema)
        draft.inferred[key]["column_names"] = [f"column_{n + 1}" for n in range(column_count)]
        table = open_with_draft()
        with translate_read_errors(key):
            values = ", ".join(repr(str(value)[:60]) for value in table.rows.head() or ())
        draft.to_edit[f"{key}.column_names"] = (
            f"The file has no header. Its first row is {values}. "
            f"Enter the column names that {key}.columns uses."
        )
    return table


def _infer_click_settings(draft: ConfigDraft, table: SourceTable) -> SourceTable:
    """Infer the settings of the clicks `table`, and return it with one row for each item ID."""
    id_names = {role: _list_id_candidates(draft, table, role) for role in ("user_id", "item_id")}
    events = _select_event_candidates(draft, table)
    profile = profile_clicks(table, id_names["user_id"] + id_names["item_id"], events)
    for role, names in id_names.items():
        _choose_id_column(draft, role, {name: profile.filled_counts[name] for name in names})
        draft.infer_required_column(table, role)
    draft.infer_required_column(table, "ts")
    _infer_event_settings(draft, profile)

    clicks = draft.config.clicks
    table = table.explode_ids(clicks.id_column)
    if table.find_field(clicks.columns.ts):
        _check_timestamps(draft, replace(table, rows=table.rows.limit(_SAMPLE_ROW_COUNT)))
    if (date := infer_column(table, "date_column")) and date != clicks.columns.ts:
        draft.inferred["clicks"]["date_column"] = None
        draft.comments["clicks.date_column"] = (
            f"{date!r} prunes the scan, if it is the date of the click and a partition column"
        )
    return table


def _list_id_candidates(draft: ConfigDraft, table: SourceTable, role: str) -> list[str]:
    if name := draft.get_column("clicks", role):
        return [name] if table.find_field(name) else []
    return list_candidate_columns(table, role)


def _choose_id_column(draft: ConfigDraft, role: str, filled_counts: dict[str, int]) -> None:
    """Choose the column for `role` from `filled_counts`, which is in order of preference."""
    if not filled_counts:
        return
    key, first_name = f"clicks.columns.{role}", next(iter(filled_counts))
    # Events other than clicks have no item, but all have a user. A session is a last resort.
    user_counts = [count for name, count in filled_counts.items() if "session" not in name.lower()]
    min_count = _MIN_FILLED_RATIO * max(user_counts, default=0) if role == "user_id" else 0
    name = next((name for name, count in filled_counts.items() if count > min_count), first_name)
    draft.inferred["clicks"]["columns"][role] = name
    if not filled_counts[name]:
        draft.to_edit[key] = f"Column {name!r} is empty or unreadable in all rows. Choose another."
    elif name != first_name:
        count = filled_counts[first_name]
        state = f"has a value in only {count:,} rows" if count else "is empty"
        draft.to_decide[key] = (
            f"Column {first_name!r} {state}, and {name!r} has {filled_counts[name]:,} values."
        )


def _select_event_candidates(draft: ConfigDraft, table: SourceTable) -> dict[str, Column]:
    """Return the text of each column that may hold the event type. A configured one is first."""
    events, names = {}, draft.config.clicks.columns
    if "event" in names.model_fields_set and (event := find_event_column(table, names)) is not None:
        events[str(names.event)] = event
    for name in list_candidate_columns(table, "event"):
        with suppress(InputError):  # An unreadable column is no candidate.
            column, data_type = table.require_column(name, "clicks.columns.event")
            if isinstance(data_type, SCALAR_TYPE) and not table.is_repeated(name):
                events.setdefault(name, format_scalar(column, data_type))
    return events


def _infer_event_settings(draft: ConfigDraft, profile: ClickProfile) -> None:
    if not (counts := profile.event_type_counts):
        return
    # Snowplow's `event` is always 'struct' for structured events, and `se_action` tells them apart.
    name = max(counts, key=lambda name: min(counts[name], 2))
    draft.inferred["clicks"]["columns"]["event"] = name
    sentences = ["Every row counts as a click unless SQL filters it."]
    for column in dict.fromkeys([name, *counts]):
        types = [repr(text[:60]) for text in profile.event_types[column]]
        if unlisted_count := counts[column] - len(types):
            types.append(f"and {unlisted_count:,} more")
        sentences.append(f"Column {column!r} holds {', '.join(types) or 'only nulls'}.")
    draft.to_decide["clicks.where"] = " ".join(sentences)
    draft.inferred["clicks"]["events"] = {}
    draft.comments["clicks.events"] = "each type's weight as a target, such as {purchase: 10}"


def _check_timestamps(draft: ConfigDraft, sample: SourceTable) -> None:
    clicks = draft.config.clicks
    try:
        ts = parse_click_time(sample, clicks)
    except InputError as error:
        draft.to_edit["clicks.columns.ts"] = " ".join(str(error).split())
        return
    text = sample.require_column(clicks.columns.ts, "clicks.columns.ts")[0].cast("string")
    with translate_read_errors("clicks"):
        rows = sample.rows.select(text, ts.isNull()).collect()
    unparsed = [value for value, is_unparsed in rows if is_unparsed and value]
    if len(unparsed) > len(rows) / 100:
        draft.inferred["clicks"].setdefault("options", {})["timestampFormat"] = (
            "yyyy-MM-dd HH:mm:ss"
        )
        draft.to_edit["clicks.options.timestampFormat"] = (
            f"Set the pattern of times such as {unparsed[0][:80]!r}, for example dd/MM/yyyy HH:mm."
        )


def _infer_item_settings(draft: ConfigDraft, table: SourceTable) -> None:
    draft.infer_required_column(table, "item_id")
    table = table.explode_ids(draft.inferred["items"]["columns"]["item_id"])
    columns = draft.inferred["items"]["columns"]
    columns["sid"] = infer_column(table, "sid") or find_sid_level_columns(table) or None
    if columns["sid"] is None:
        draft.to_decide["items.columns.sid"] = (
            "Name the column if the items have SIDs. With null, `semgen train` builds them."
        )
    columns |= {role: name for role in _OPTIONAL_ROLES if (name := infer_column(table, role))}

    name = draft.get_column("items", "category")
    if name is None:
        columns["category"] = None
        draft.comments["items.columns.category"] = "with none, all items share one popularity scale"
        return
    column, data_type = table.require_column(name, "items.columns.category")
    if isinstance(data_type, TEXT) and (
        detected := detect_path_separator(collect_distinct_texts(table, column))
    ):
        columns["category_separator"], sample = detected
        draft.comments["items.columns.category_separator"] = (
            f"takes the second level of {sample!r}; null keeps the whole text"
        )
