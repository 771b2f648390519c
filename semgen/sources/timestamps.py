"""Parses a source's time column. The session time zone is that of the clicks."""

from decimal import Decimal

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import ClicksConfig
from semgen.errors import InputError
from semgen.sources.parquet_files import ZONE_UNKNOWN
from semgen.sources.tables import TEXT, SourceTable, translate_read_errors, translate_spark_errors

# 1990 to 2100: narrow enough that an epoch time is in range in only one unit.
_EARLIEST_SECOND, _LATEST_SECOND = 631_152_000, 4_102_444_800
# Spark's cast would parse '2017' as a year, '10:30' as today, a truncated date or hour as an
# earlier one, and CST as Chicago's zone although it is also China's.
_ISO = r"^(?!.*(-0\d-\d|[ T]\d|[\d ](?!UTC|GMT)[A-Z]{3})$)\d{4}-\d\d?-\d\d?"


def parse_click_time(table: SourceTable, clicks: ClicksConfig) -> Column:
    """Parse the time column of `table` that `clicks` names. Invalid values become null."""
    column, data_type = table.require_column(clicks.columns.ts, "clicks.columns.ts")
    if isinstance(data_type, T.TimestampType | T.TimestampNTZType | T.DateType):
        _require_known_zone(table, clicks, column)
        return column.cast("timestamp")
    if pattern := clicks.reader_options.get("timestampformat"):
        with translate_spark_errors(
            "clicks.options.timestampFormat can't be used", "Write it like dd/MM/yyyy HH:mm:ss."
        ):
            probe = F.try_to_timestamp(F.col("id").cast("string"), F.lit(pattern))
            table.rows.sparkSession.range(1).select(probe).collect()
        return F.try_to_timestamp(F.trim(column.cast("string")), F.lit(pattern))
    if isinstance(data_type, T.NumericType):
        return _parse_numeric_time(column)
    if isinstance(data_type, TEXT):
        text = F.trim(column)
        has_slashes = text.substr(5, 1) == "/"  # 2026/3/30: unambiguous, because the year is first
        dashed = F.when(has_slashes, F.regexp_replace(text, r"^(\d+)/(\d+)/", "$1-$2-")).otherwise(
            text
        )
        with_seconds = F.regexp_replace(dashed, r"([ T]\d\d:\d\d)(?= ?[Z+-])", "$1:00")  # 10:00Z
        time = F.coalesce(dashed.try_cast("timestamp"), with_seconds.try_cast("timestamp"))
        iso = F.when(dashed.rlike(_ISO), time)
        return F.when(text.rlike(r"^\d+(\.\d+)?$"), _parse_numeric_time(text)).otherwise(iso)
    raise InputError(
        f"Column '{clicks.columns.ts}' of the clicks table is {data_type.simpleString()}, "
        "not a time. Set clicks.columns.ts to a timestamp, date, ISO text or epoch number."
    )


def _require_known_zone(table: SourceTable, clicks: ClicksConfig, column: Column) -> None:
    field = table.find_field(clicks.columns.ts)
    if clicks.timezone or not (field and field.metadata.get(ZONE_UNKNOWN)):
        return
    zone = table.rows.sparkSession.conf.get("spark.sql.session.timeZone")
    if zone != "UTC":
        with translate_read_errors("clicks"):
            row = table.rows.where(column.isNotNull()).select(column.cast("string")).head()
        raise InputError(
            f"Column '{field.name}' of the clicks table has INT96 times, such as "
            f"'{row[0] if row else ''}', and the files don't say in which zone.\n"
            f"Set clicks.timezone: UTC if Hive wrote them, {zone} if they are local times."
        )


def to_date(column: Column) -> Column:
    """Parse `column` as a yyyyMMdd or ISO date. Invalid values become null."""
    text = column.cast("string")
    return F.coalesce(
        F.try_to_date(text, "yyyyMMdd"),
        F.when(text.rlike(r"^\d{4}-\d\d-\d\d"), text.try_cast("date")),
    )


def _parse_numeric_time(column: Column) -> Column:
    """Parse yyyyMMdd, or an epoch time whose unit is inferred from its magnitude."""
    number = column.try_cast("decimal(26, 6)")
    day = F.try_to_date(number.try_cast("long").cast("string"), "yyyyMMdd")
    instant = F.when(number.between(19_000_101, 21_000_101), day.cast("timestamp"))
    for units_per_second in (1, 10**3, 10**6, 10**9):
        is_in_range = number.between(
            _EARLIEST_SECOND * units_per_second, _LATEST_SECOND * units_per_second
        )
        micros = F.floor(number * F.lit(Decimal(10**6) / units_per_second)).cast("long")
        instant = instant.when(is_in_range, F.timestamp_micros(micros))
    return instant
