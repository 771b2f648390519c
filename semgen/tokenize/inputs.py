"""The item data that SIDs are built from. This module must not import torch."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.config import Config
from semgen.errors import InputError
from semgen.sources.clicks import ClickLog
from semgen.sources.embeddings import parse_embedding
from semgen.sources.items import select_by_item
from semgen.sources.labels import find_optional_column, parse_label
from semgen.sources.tables import UNDECODED, SourceTable, build_encoding_error
from semgen.spark.scope import SparkScope
from semgen.tokenize.neighbours import find_neighbours, select_neighbour_clicks

_VISIBLE_CHARACTER = r"[^\p{Z}\p{C}]"


@dataclass(frozen=True)
class TokenizerInputs:
    scope: SparkScope
    config: Config
    table: SourceTable  # the items source
    items: DataFrame  # the result of `read_items`
    read_clicks: Callable[[], ClickLog]  # called only if the vector source is clicks

    def select_vector_source(self) -> str:
        """Return tokenize.vectors, or else the first available of embedding, text and clicks."""
        available = (role for role in ("embedding", "text") if self._has_column(role))
        return self.config.tokenize.vectors or next(available, "clicks")

    def read_contents(self, vector_source: str, items: DataFrame) -> DataFrame:
        """Return item, item_id, and vector or text, for the `items` that have a `vector_source`."""
        columns = self.config.items.columns
        if not self._has_column(vector_source):
            raise InputError(
                f"SIDs are built from the items' {vector_source}, but the table has no such "
                f"column.\nSet items.columns.{vector_source}, or change tokenize.vectors and run "
                "`semgen tokenize --refit`."
            )
        if vector_source == "text":
            name, column = "text", parse_label(self.table, columns, "text")
        else:
            name, column = "vector", parse_embedding(self.table, str(columns.embedding))
        rows = select_by_item(self.table, columns, items, self.table.rows, **{name: column})
        if vector_source == "text":
            self._check_text_encoding(rows)
            return rows.where(rows.text.rlike(_VISIBLE_CHARACTER))
        return rows.where(F.col(name).isNotNull())

    def build_item_features(
        self, vector_source: str, items: DataFrame, sids: DataFrame
    ) -> DataFrame:
        """Return a row for each of `items` that frozen codebooks for `vector_source` can encode.

        `sids` has the columns item and sid, for the items that can serve as neighbours.
        """
        if vector_source == "clicks":
            clicks = select_neighbour_clicks(self.read_clicks())
            return self.scope.cache(find_neighbours(clicks, items, sids))
        return self.read_contents(vector_source, items)

    def _check_text_encoding(self, rows: DataFrame) -> None:
        # Scraped text can contain replacement characters, so an explicit encoding is trusted.
        if self.table.format != "csv" or "encoding" in self.config.items.reader_options:
            return
        if invalid_row := rows.where(rows.text.contains(UNDECODED)).head():
            raise build_encoding_error("items", invalid_row.text[:80])

    def _has_column(self, role: str) -> bool:
        return find_optional_column(self.table, self.config.items.columns, role) is not None
