"""Replaces the items' current availability with that of a past date."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.run_date import RunDate
from semgen.sources.inputs import Inputs
from semgen.sources.item_attributes import ItemAttributes
from semgen.sources.item_index import join_item_index
from semgen.spark.columns import AVAILABLE, ITEM, ITEM_ID, TS
from semgen.warehouse.run_history import find_latest_statistics_date
from semgen.warehouse.tables import ITEM_POPULARITY


def ignore_source_availability[T: ItemAttributes](attributes: T) -> T:
    """Return `attributes` with `attributes.items` as their only source of availability."""
    config = attributes.config
    columns = config.items.columns.model_copy(update={"available": None})
    items = config.items.model_copy(update={"columns": columns})
    return replace(attributes, config=config.model_copy(update={"items": items}))


def restore_availability(
    context: RunContext, inputs: Inputs, known_clicks: DataFrame, run_date: RunDate
) -> tuple[Inputs, str]:
    """Return `inputs` with the availability of `run_date`, and a sentence on its origin.

    It is that of the latest served date up to `run_date`. An item that was added since that date
    is available if it has `known_clicks`. With no served date, an item is unavailable only if it
    is so now and has no click in the `evaluate.days` before `run_date`. The current flag alone
    would reveal which items sold out later.
    """
    date, has_column = run_date.date, inputs.has_column("available")
    run_ids = {run.run_id for run in context.read_history().list_served(date)}
    served_date = find_latest_statistics_date(context.store, run_ids)
    if served_date != date and not has_column:
        return inputs, ""
    if served_date and (stored := context.store.read_partition(ITEM_POPULARITY.name, served_date)):
        rows = join_item_index(stored.rows.select(ITEM_ID, AVAILABLE), inputs.items, "inner")
        available = rows.where(AVAILABLE).select(ITEM)
        if served_date < date:
            available = available.union(known_clicks.select(ITEM).subtract(rows.select(ITEM)))
        sentence = f"Availability is that of item_popularity for {served_date}."
    else:
        days = inputs.config.evaluate.days
        recent_clicks = known_clicks.where(F.col(TS) >= run_date.add_days(-days).micros)
        available = inputs.items.where(AVAILABLE).select(ITEM).union(recent_clicks.select(ITEM))
        available = available.distinct()
        sentence = (
            f"No date up to {date} was served, so an item counts as available if it is now, or "
            f"was clicked in the {days} days before."
        )
    flags = available.withColumn("was_available", F.lit(True))
    items = inputs.items.join(flags, ITEM, "left").withColumn(
        AVAILABLE, F.isnotnull("was_available")
    )
    items = context.scope.cache(items.select(inputs.items.columns))
    return ignore_source_availability(replace(inputs, items=items)), sentence
