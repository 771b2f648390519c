"""Spark expressions that several stages share."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from semgen.run_date import MICROS_PER_DAY
from semgen.spark.columns import TS


def to_local_day(timezone: str) -> Column:
    """Return the calendar day of `ts` in `timezone`, as days since 1970-01-01."""
    local_micros = F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(TS), timezone))
    return F.floor(local_micros / MICROS_PER_DAY)
