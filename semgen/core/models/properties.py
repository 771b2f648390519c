"""What a stored backbone requires of its inputs, and what its training log showed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelProperties:
    """The defaults describe a format-1 model. The field names are keys of config.json."""

    orders_ties_by_item_id: bool = True  # otherwise by `clicks.columns.sequence`, then by a hash
    reads_trends: bool = False  # whether it needs `Catalog.trends`
    excludes_seen: bool = True  # the value of `exclude_seen: auto`
    repeat_share: float | None = None  # of the training targets, which decided `excludes_seen`


FORMAT_1_PROPERTIES = ModelProperties()


def get_model_properties(backbone: object) -> ModelProperties:
    """Return the properties of `backbone`. The backbone protocols don't require them."""
    return getattr(backbone, "properties", FORMAT_1_PROPERTIES)
