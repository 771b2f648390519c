"""The settings of the input tables."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import Field

from semgen.config.values import Section, Settings, TableOrLocation, Text, Zone
from semgen.core.history_schema import encode_event


class SourceConfig(Section):
    source: TableOrLocation = Field(
        description="A catalog table, or a path or URI of Delta, Parquet, CSV or JSON Lines files."
    )
    format: Literal["delta", "parquet", "csv", "json"] | None = Field(
        default=None, description="The format of the files. Set it if their names don't show it."
    )
    options: Settings = Field(
        default={},
        description="Options for Spark's reader, such as `sep`, `encoding` or `timestampFormat`.",
    )
    column_names: tuple[Text, ...] = Field(
        default=(), description="The column names of a CSV file that has no header."
    )

    @property
    def reader_options(self) -> dict[str, str]:
        """`options` with lowercase names, except Hadoop's case-sensitive dotted names."""
        return {
            name if "." in name else name.lower(): value for name, value in self.options.items()
        }

    @property
    def referenced_names(self) -> set[str]:
        """The words in the column names and the predicate of this source."""
        values = self.model_dump(include={"columns", "where", "date_column"})
        return set(re.findall(r"\w+", str([*values.pop("columns").values(), *values.values()])))


class ClickColumns(Section):
    user_id: Text = Field(
        default="user_id",
        description="The column of user IDs, which are text, integers, decimals or Parquet UUIDs.",
    )
    item_id: Text = Field(
        default="item_id",
        description="The column of item IDs. A field of an array, such as `basket.item_id`, gives "
        "one click for each element.",
    )
    ts: Text = Field(
        default="ts",
        description="The column of times: timestamps, dates, text with the year first, or epoch "
        "numbers. Other text needs `timestampFormat` in `clicks.options`.",
    )
    event: Text | None = Field(
        default="event",
        description="The optional column of event types. It is used if the table has a column of "
        "the default name, and null turns it off.",
    )
    sequence: Text | None = Field(
        default=None,
        description="A column that orders the clicks with equal times. The default is a hash, "
        "which gives a model no order to learn. A model from release 0.1.0 always orders them by "
        "item ID.",
    )

    @property
    def orders_ties_by_item_id(self) -> bool:
        """Whether `sequence` names the column of the item IDs."""
        return self.sequence == self.item_id


class ClicksConfig(SourceConfig):
    columns: ClickColumns = Field(
        default=ClickColumns(),
        description="The names of the table's columns. A dotted name reads a nested field.",
    )
    where: Text | None = Field(
        default=None,
        description="A SQL predicate that selects the rows to read, such as `event = 'click'`.",
    )
    timezone: Zone | None = Field(
        default=None,
        description="The time zone of times that carry none. The default is the job's `timezone`.",
    )
    date_column: Text | None = Field(
        default=None,
        description="A partition column that limits the scan to the days that are read. It holds "
        "dates, or values such as `2026-03-31` or `20260331`.",
    )
    events: dict[Text, Annotated[float, Field(ge=0)]] = Field(
        default={},
        description="The weight of each event type as a training and evaluation target, such as "
        "`{view: 1, purchase: 10}`. Any other type has weight 1. A type of weight 0 is still part "
        "of the history; use `clicks.where` to drop it.",
    )

    @property
    def id_column(self) -> str:
        """The column whose arrays, if any, give one row for each element."""
        return self.columns.item_id

    @property
    def event_weights(self) -> dict[int, float]:
        """`events`, keyed by `encode_event`. Any other type has weight 1."""
        return {encode_event(event_type): weight for event_type, weight in self.events.items()}


class ItemColumns(Section):
    item_id: Text = Field(
        default="item_id", description="The column of item IDs, which must be unique."
    )
    sid: Text | Annotated[tuple[Text, ...], Field(min_length=1)] | None = Field(
        default="sid",
        description="The column of semantic IDs, as an array or as text such as `12-7-201` or "
        "`<a_12><b_7>`, or a list of columns with one code each. A SID has at most 16 codes, each "
        "at most 65,535. With no such column, semgen builds the SIDs.",
    )
    embedding: Text | None = Field(
        default="embedding",
        description="The column of vectors to build SIDs from. Distances are Euclidean, so "
        "normalise vectors that are meant for cosine similarity.",
    )
    category: Text | None = Field(
        default="category",
        description="The column of categories, within which popularity is scaled. Of a path, the "
        "second level is used. With no such column, all items share one scale.",
    )
    category_separator: Text | None = Field(
        default=" > ",
        description="The text between the levels of a category path. With null, the whole text is "
        "the category. It must be set if most categories hold another separator, such as `/`.",
    )
    available: Text | None = Field(
        default="available",
        description="The column that says whether an item may be listed. An item with false, 0 or "
        "null is never listed.",
    )
    text: Text | None = Field(default="text", description="The column of text to build SIDs from.")
    title: Text | None = Field(
        default="title",
        description="The column that names an item in reports and in `explain`. "
        "An item without a title is shown by its `text`, or else by its ID.",
    )
    value: Text | None = Field(
        default="value",
        description="The column of each item's bid or price, from which `evaluate` and `tune` "
        "compute captured value.",
    )
    diversity_category: Text | None = Field(
        default="diversity_category",
        description="The column of the categories that diversity controls and metrics count. A "
        "path is kept whole. With no such column, `category` is used.",
    )


class ItemsConfig(SourceConfig):
    columns: ItemColumns = Field(
        default=ItemColumns(),
        description="The names of the table's columns. All but `item_id` are optional: each is "
        "used if the table has a column of its default name, and null turns it off.",
    )

    @property
    def id_column(self) -> str:
        return self.columns.item_id


class UserColumns(Section):
    user_id: Text = Field(default="user_id", description="The column of user IDs.")


class UsersConfig(SourceConfig):
    columns: UserColumns = Field(
        default=UserColumns(), description="The names of the table's columns."
    )

    @property
    def id_column(self) -> str:
        return self.columns.user_id


AnySource = ClicksConfig | ItemsConfig | UsersConfig
