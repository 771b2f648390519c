"""Reads a run's source tables, and checks them."""

import math
from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.checks.history import PastRun
from semgen.checks.inputs import IdColumn, check_id_types_unchanged, has_lost_values
from semgen.checks.statistics import check_stats_reusable
from semgen.checks.volume import list_new_dates
from semgen.commands.context import RunContext
from semgen.commands.steps.input_checks import (
    PERIOD_KEYS,
    check_catalogue,
    check_click_volume,
    check_clicks,
    check_columns,
    check_dropped_rows,
    checks_catalogue_in_statistics,
    count_period_clicks,
    read_erased_clicks,
    select_filled_shares,
)
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.activity import count_duplicates_by_day
from semgen.sources.clicks import ClickLog
from semgen.sources.inputs import Inputs, read_sources
from semgen.sources.item_profile import ItemProfile, measure_items
from semgen.spark.columns import AVAILABLE, ITEM_ID, SID, USER_ID
from semgen.spark.scope import run_concurrently
from semgen.warehouse.tables import ITEM_POPULARITY, USER_ALPHA
lazy from semgen.commands.steps.sids import attach_run_sids  # It imports MLflow.


def read_checked_inputs(context: RunContext, stored_items: DataFrame | None = None) -> Inputs:
    """Read the sources of `context`'s date, with SIDs, and record their counts and checks.

    `stored_items` replaces the items table, for a stage that must see what an earlier one saw.
    """
    record, checklist = context.record, context.checklist
    context.store.require_writable(create=not context.is_dry_run)
    with context.time_step("read_inputs"), checklist.guard("inputs_readable", InputError):
        inputs = read_sources(context.scope, context.config, context.run_date, stored_items)
    record.add_clicks(inputs.clicks.count, inputs.clicks.dropped_counts)
    record.add_logged_warnings(inputs.clicks.warnings)
    record.add_input_versions(inputs.versions)
    check_inputs(context, inputs, has_stored_items=stored_items is not None)
    # A SID is permanent, so none is assigned until the clicks have passed their checks.
    if stored_items is None:
        with checklist.guard("items_have_sids", InputError):
            inputs = attach_run_sids(context, inputs)
        record.add_input_versions(inputs.versions)
    record.add_items_without_sid(inputs.count_items_without_sid())
    return inputs


def check_inputs(context: RunContext, inputs: Inputs, *, has_stored_items: bool = False) -> None:
    """Run the input checks on `inputs`, and on any stored statistics that `context` has read.

    `has_stored_items` is whether the items of `inputs` are from those statistics.
    """
    config, clicks = context.config, inputs.clicks
    id_columns = [
        _describe_id_column(context, USER_ALPHA.name, clicks.rows, USER_ID),
        _describe_id_column(context, ITEM_POPULARITY.name, inputs.items, ITEM_ID),
    ]
    context.checklist.run(check_id_types_unchanged, id_columns)
    profile, _ = run_concurrently(
        context.spark,
        [partial(measure_items, inputs.tables["items"], config), context.read_history],
    )
    if writer := context.statistics_writer:
        _check_stored_statistics(context, writer, clicks, profile)
    check_clicks(context, clicks)
    event_shares = {"clicks.columns.event": clicks.users.summary.event_share}
    check_columns(
        context, profile.filled_shares | (event_shares if config.clicks.columns.event else {})
    )
    if not checks_catalogue_in_statistics(context):
        item_count = profile.available_count
        if inputs.has_source_sids and not has_stored_items:
            item_count = inputs.items.where(F.col(AVAILABLE) & F.isnotnull(SID)).count()
        check_catalogue(context, item_count)


def require_usable_clicks(context: RunContext, clicks: ClickLog, cutoff: RunDate | None) -> None:
    """Check the `clicks` of an evaluation, with no comparison with the served date.

    `cutoff` is that of a time split. Leave-one-out has none, and skips freshness and volume.
    """
    dates = list_new_dates(cutoff, None) if cutoff else []
    check_dropped_rows(
        context, clicks, {date: clicks.daily_dropped_counts.get(date, 0) for date in dates}
    )
    if cutoff:
        duplicate_counts = count_duplicates_by_day(
            clicks.rows, clicks.ordinary_daily_counts, cutoff, dates
        )
        check_click_volume(context, clicks, cutoff, duplicate_counts, dates)


def _check_stored_statistics(
    context: RunContext, writer: PastRun, clicks: ClickLog, profile: ItemProfile
) -> None:
    stored_shares = select_filled_shares(writer)
    period_counts = count_period_clicks(clicks, context.run_date)
    counts = {"clicks": clicks.count} | {key: period_counts[key] for key in PERIOD_KEYS.values()}
    if erased := read_erased_clicks(context, writer):
        # A decrease that the erasure can account for is no change of the source.
        row_counts = dict(writer.row_counts)
        for days, key in [(math.inf, "clicks"), *PERIOD_KEYS.items()]:
            if counts[key] < (stored_count := row_counts.get(key, 0)):
                row_counts[key] = max(counts[key], erased.compute_min_count(stored_count, days))
        writer = replace(writer, row_counts=row_counts)
    context.checklist.run(
        check_stats_reusable,
        writer,
        writer.run_id in context.read_history().rolled_back_run_ids,
        profile.available_count,
        counts,
        [
            key
            for key, share in profile.filled_shares.items()
            if has_lost_values(stored_shares.get(key, share), share)
        ],
    )


def _describe_id_column(context: RunContext, table: str, rows: DataFrame, column: str) -> IdColumn:
    stored_type = context.store.read_column_type(table, column)
    return IdColumn(
        context.store.get_location(table), column, stored_type, dict(rows.dtypes)[column]
    )
