"""`tokenize`: gives a SID to each item that has none."""

from functools import cache

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import open_context
from semgen.commands.steps.input_checks import check_catalogue, check_clicks, check_columns
from semgen.commands.steps.sids import TokenizeResult, ensure_sids
from semgen.errors import InputError
from semgen.sources.clicks import ClickLog
from semgen.sources.inputs import read_clicks_before
from semgen.sources.item_profile import measure_items
from semgen.sources.items import has_source_sids, read_items
from semgen.sources.tables import open_source
from semgen.tokenize.inputs import TokenizerInputs


def tokenize_items(
    spark: SparkSession, config: ConfigLike, date: DateLike, refit: bool
) -> TokenizeResult:
    """See `api.tokenize`."""
    with open_context(spark, config, date, "tokenize") as context:
        config, scope = context.config, context.scope
        table = open_source(spark, config.items, "items")
        if has_source_sids(table, config.items.columns):
            raise InputError(
                "The items table has its own SIDs, so there is nothing to tokenize.\n"
                "To have semgen build others, set items.columns.sid to null."
            )
        items = read_items(scope, table, config.items.columns)
        profile = measure_items(table, config, refit=refit)
        check_columns(context, profile.filled_shares)
        check_catalogue(context, profile.available_count)

        @cache
        def read_clicks() -> ClickLog:
            source = open_source(spark, context.config.clicks, "clicks")
            clicks = read_clicks_before(scope, context.config, source, items, context.run_date)
            check_clicks(context, clicks)
            return clicks

        return ensure_sids(
            context, TokenizerInputs(scope, config, table, items, read_clicks), refit=refit
        )
