"""Measures the items table, for the comparison with the served date."""

from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from semgen.config import Config
from semgen.config.pools import list_backbone_kinds
from semgen.config.sources import ItemColumns
from semgen.core.models.kinds import MASKED
from semgen.sources.items import has_source_sids, is_available
from semgen.sources.labels import find_optional_column, format_scalar
from semgen.sources.tables import SourceTable, translate_read_errors
from semgen.warehouse.item_sids import SidTable
from semgen.warehouse.store import Store

_VECTOR_ROLES = ("embedding", "text")


@dataclass(frozen=True)
class ItemProfile:
    available_count: int
    # For each optional column that a run uses, by config key: the share of rows with a value.
    filled_shares: dict[str, float]


def measure_items(table: SourceTable, config: Config, *, refit: bool = False) -> ItemProfile:
    """Measure the items `table` in one scan. A column that `config` disables is left out.

    Only labels are read. Any other column has the share 1 if it exists, and otherwise 0. Of
    `embedding` and `text`, only the one that SIDs are built from counts, which `refit` may change.
    """
    names = config.items.columns
    labels = ["category"]
    if MASKED in list_backbone_kinds(config.pools.values()):
        labels.append("diversity_category")
    fills = (F.avg(_has_value(table, names, role).cast("int")) for role in labels)
    with translate_read_errors("items"):
        available_count, *label_shares = table.rows.agg(
            F.count_if(is_available(table, names)), *fills
        ).collect()[0]
    has_sids = has_source_sids(table, names)
    shares = {"sid": has_sids, **dict(zip(labels, label_shares, strict=True))}
    roles = ["available"]
    if not has_sids and (source := _find_vector_source(table, config, refit)) in _VECTOR_ROLES:
        roles.append(str(source))
    for role in roles:
        shares[role] = find_optional_column(table, names, role) is not None
    return ItemProfile(
        available_count,
        {
            f"items.columns.{role}": float(share or 0)
            for role, share in shares.items()
            if dict(names)[role] is not None
        },
    )


def _find_vector_source(table: SourceTable, config: Config, refit: bool) -> str | None:
    """Return tokenize.vectors if it applies, or else the source of the latest stored codebooks."""
    if refit and config.tokenize.vectors:
        return config.tokenize.vectors
    versions = SidTable(Store(table.rows.sparkSession, config.output)).list_versions()
    return versions[-1].codebooks.made_from if versions else config.tokenize.vectors


def _has_value(table: SourceTable, names: ItemColumns, role: str) -> Column:
    if (typed_column := find_optional_column(table, names, role)) is None:
        return F.lit(False)
    return F.isnotnull(F.nullif(format_scalar(*typed_column), F.lit("[]")))
