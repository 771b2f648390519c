"""The item table's columns that pools and reports use, keyed by `item`."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config import Config
from semgen.errors import InputError
from semgen.sources.items import is_available, select_by_item
from semgen.sources.labels import (
    SCALAR_TYPE,
    find_optional_column,
    format_match_value,
    parse_label,
    parse_value_list,
    to_text,
)
from semgen.sources.tables import TEXT, SourceTable, apply_predicate, translate_read_errors
from semgen.spark.columns import ITEM_ID

MAX_TITLE_LENGTH = 80


@dataclass(frozen=True)
class ItemAttributes:
    """The indexed items, and the source tables from which further columns are read."""

    config: Config
    tables: dict[str, SourceTable]
    items: DataFrame  # item, item_id, category, sid, available

    def select_eligible(self, where: str | None, key: str) -> DataFrame:
        """Return the `item` of each available item that satisfies the predicate `where`.

        `key` is the config key of `where`, for error messages.
        """
        table = self.tables["items"]
        available = is_available(table, self.config.items.columns)
        return self._select_by_item(apply_predicate(table.rows, where, key).where(available))

    def read_labels(self, role: str) -> DataFrame:
        """Return `item` and `label`, the text of the optional column `role`."""
        table = self.tables["items"]
        return self._select_by_item(
            table.rows, label=parse_label(table, self.config.items.columns, role)
        )

    def read_titles(self) -> DataFrame:
        """Return `item` and `title`: the item's title, else its text, else its ID, on one line.

        A column that the config does not name is used only if it holds scalars.
        """
        table, names = self.tables["items"], self.config.items.columns
        labels = [
            parse_label(table, names, role)
            for role in ("title", "text")
            if (column := find_optional_column(table, names, role))
            and (role in names.model_fields_set or isinstance(column[1], SCALAR_TYPE))
        ]
        item_id = table.require_id_column(names.item_id, "item_id").cast("string")
        title = F.regexp_replace(F.coalesce(*labels, item_id), r"[\s\p{Cc}]+", " ")
        shortened = F.concat(F.left(title, F.lit(MAX_TITLE_LENGTH - 1)), F.lit("…"))
        return self._select_by_item(
            table.rows, title=F.when(F.length(title) > MAX_TITLE_LENGTH, shortened).otherwise(title)
        )

    def has_column(self, role: str) -> bool:
        """Return whether the item table has the optional column `role`."""
        return (
            find_optional_column(self.tables["items"], self.config.items.columns, role) is not None
        )

    def read_numbers(self, name: str, key: str) -> DataFrame:
        """Return `item` and `number`, from the numeric, boolean or time column `name`.

        NaN and infinity become null. `key` is the config key of `name`, for error messages.
        """
        table = self.tables["items"]
        text = F.nullif(F.trim(table.require_column(name, key)[0].cast("string")), F.lit(""))
        as_time = F.when(text.rlike(r"^\d{4}-\d\d-\d\d"), text.try_cast("timestamp"))
        conversions = (text.try_cast("double"), text.try_cast("boolean"), as_time)
        number = F.coalesce(*(conversion.cast("double") for conversion in conversions))
        with translate_read_errors("items"):
            invalid_row = table.rows.where(text.isNotNull() & number.isNull()).select(text).head()
        if invalid_row:
            raise InputError(
                f"Column '{name}' of the items table contains '{invalid_row[0][:80]}', "
                f"which is not a number.\nWrite numbers as 1234.5, or change {key}."
            )
        return self._select_by_item(table.rows, number=F.when(F.abs(number) < float("inf"), number))

    def read_values(self, name: str, key: str) -> DataFrame:
        """Return `item` and `label`, the text of column `name`, whose config key is `key`."""
        table = self.tables["items"]
        column, data_type = table.require_column(name, key)
        if not isinstance(data_type, SCALAR_TYPE):
            raise InputError(
                f"Column '{name}' of the items table is {data_type.simpleString()}. "
                f"Give {key} a column with one value for each item."
            )
        return self._select_by_item(table.rows, label=format_match_value(column, data_type))

    def read_value_lists(self, name: str, key: str) -> DataFrame:
        """Return `item` and `values`, the array of column `name`, whose config key is `key`.

        The column may hold one value, an array, or a list that is serialized as text.
        """
        table = self.tables["items"]
        column, data_type = table.require_column(name, key, allow_list=True)
        if isinstance(data_type, TEXT):
            column = parse_value_list(to_text(column))
        elif isinstance(data_type, SCALAR_TYPE):
            column = F.array(column)
        elif not (
            isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, SCALAR_TYPE)
        ):
            raise InputError(
                f"Column '{name}' of the items table is {data_type.simpleString()}. "
                f"Give {key} an item column with a value, or an array of values, for each item."
            )
        return self._select_by_item(table.rows, values=column)

    def _select_by_item(self, rows: DataFrame, **columns: Column) -> DataFrame:
        table, names = self.tables["items"], self.config.items.columns
        return select_by_item(table, names, self.items, rows, **columns).drop(ITEM_ID)
