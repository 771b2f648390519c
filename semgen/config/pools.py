"""The settings of a pool: the keys that all pools have, and those of the pool's decoder."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import (
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    create_model,
    field_validator,
    model_validator,
)

from semgen.config.item_pools import build_item_pool_values
from semgen.config.values import Days, Section, Text, Weight, Width
from semgen.core.decoders import DECODERS
from semgen.core.models.properties import FORMAT_1_PROPERTIES, ModelProperties
from semgen.core.pcp.spec import PCP
from semgen.core.search.spec import DecoderSettings, DecoderSpec, ExcludeSeen, PoolChanges
from semgen.core.seeds import ITEM_SEED, USER_SEED, Seed

_MAX_RULE_COLUMNS = 8


def _validate_exclude_seen(value: Any, handler: Callable[[Any], Any]) -> Any:
    """Report one error, where pydantic would report one for each type of the union."""
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("give auto, true, false, or event types such as [purchase]") from None


_ExcludeSeenSetting = Annotated[
    Literal["auto"] | bool | Annotated[tuple[Text, ...], Field(min_length=1)],
    WrapValidator(_validate_exclude_seen),
]


class _CommonPoolKeys(Section):
    """The keys that every pool has."""

    seed: Seed = Field(
        default=USER_SEED,
        exclude_if=lambda seed: seed == USER_SEED,  # The default leaves `runs.pool_keys` as it is.
        description="With `user`, the pool has a list for each user, in `candidates`. With `item`, "
        "it has a list of similar items for each available item, in `item_candidates`.",
    )
    decoder: str = Field(
        default=PCP.name,
        description="The search that builds the lists: `pcp`, a beam search with popularity "
        "calibration, or `regen`, a masked decoder with a diversity control. Each has its own "
        "backbone and further keys.",
    )
    k: Width = Field(
        default=100,
        description="The number of items in each list. A list is shorter only if no eligible "
        "item can be added.",
    )
    beam: Width = Field(
        default=128,
        description="The number of prefixes that each step of the search keeps, or `k` if that is "
        "larger. `mmr` and `coverage_weight` can change which items are listed only if it exceeds "
        "`k`.",
    )
    exclude_seen: _ExcludeSeenSetting = Field(
        default="auto",
        description="Which of the items that the user clicked in the lookback are left out: all "
        "with `true`, none with `false`, or those with an event of one of the listed types, such "
        "as `[purchase]`. With `auto`, seen items are listed if at least 2% of the model's "
        "training targets were repeats, and left out for an external model or one from release "
        "0.1.0.",
    )
    gamma: Weight | None = Field(
        default=None,
        description="The pool's calibration strength γ. The default is `pcp.gamma`. ReGen applies "
        "it in another way than PCP, so tune each pool's separately.",
    )
    personalize: bool = Field(
        default=True,
        description="Whether α depends on the user's preference for unpopular items. With "
        "`false`, it is γ/2 for every user.",
    )
    boosts: dict[Text, Annotated[float, Field(ge=-1000, le=1000)]] = Field(
        default={},
        description="A weight for each item column to promote, such as `{bid: 2, listed_on: 1}`. "
        "A column holds numbers, booleans, dates or timestamps, which are replaced by their rank "
        "from 0 to 1. A weight is on the scale of α, and a negative one demotes.",
    )
    users: Text | None = Field(
        default=None,
        description="A SQL predicate over the columns of `user_alpha` and of the users table that "
        "selects the pool's users, such as `pmod(xxhash64(user_id), 100) < 5`. The default is "
        "every user. `evaluate` and exported bundles ignore it.",
    )
    where: Text | None = Field(
        default=None,
        description="A SQL predicate over the item table's columns that selects the items that "
        "the pool may list. The default is every available item.",
    )
    # While empty, these are not dumped, so they leave `runs.pool_keys` as it is.
    match: dict[Text, Text] = Field(
        default={},
        max_length=_MAX_RULE_COLUMNS,
        exclude_if=operator.not_,
        description="Maps a column of the users table to an item column, a value or an array, that "
        "must contain the user's value. A user with no value is not filtered.",
    )
    max_per: dict[Text, Width] = Field(
        default={},
        max_length=_MAX_RULE_COLUMNS,
        exclude_if=operator.not_,
        description="Maps an item column to the most items that a list may hold for each of its "
        "values. Items with no value are not limited.",
    )
    precision: Literal["float32", "bfloat16"] = Field(
        default="float32",
        description="The number format of the model's computation. In `float32`, scores agree "
        "within 1e-4 across batches and devices; `bfloat16` has no such guarantee.",
    )
    optional: bool = Field(
        default=False,
        description="Whether the other pools are still published if this one fails. An optional "
        "pool is decoded separately, which costs one more encoding of its users' histories.",
    )
    max_stale_days: Annotated[int, Field(ge=0)] = Field(
        default=3,
        description="The number of days for which a failing optional pool keeps its last lists, "
        "before it is retired.",
    )
    refresh_days: Days | None = Field(
        default=None,
        description="A user with no new click keeps their list for up to this many days, unless "
        "the model or the pool's settings change. A kept list loses ineligible items, but follows "
        "no trend and gains no new item. By default, every run decodes every list.",
    )
    min_kept_share: Annotated[float, Field(ge=0, le=1)] = Field(
        default=0.9,
        description="Under `refresh_days`, a kept list is decoded again once it has less than "
        "this share of a full list's items.",
    )


class PoolConfig(_CommonPoolKeys):
    """One entry of `pools`. The decoder's parameters are the model's extra fields."""

    model_config = ConfigDict(extra="allow")
    _explicit_keys: frozenset[str] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _apply_decoder_spec(cls, values: Any) -> Any:
        """Validate the decoder's parameters, and fill in its defaults."""
        if not isinstance(values, dict):
            return values
        if (spec := DECODERS.get(str(values.get("decoder", PCP.name)))) is None:
            return values
        common = {key: value for key, value in values.items() if key in cls.model_fields}
        specific = {key: value for key, value in values.items() if key not in common}
        for other in DECODERS.values():
            if misplaced := specific.keys() & other.parameters.keys() - spec.parameters.keys():
                raise ValueError(f"{min(misplaced)} needs decoder: {other.name}")
        if common.get("gamma") in (None, ""):
            common.pop("gamma", None)
        if common.get("seed") == ITEM_SEED:
            defaults = build_item_pool_values(common, spec)
            specific = {key: defaults.pop(key) for key in spec.diversity_controls} | specific
            common |= defaults
        # The common keys are validated here too, so that one error lists every invalid key.
        validated = build_pool_model(spec.name).model_validate(common | specific)
        parameters = {key: value for key, value in validated if key in spec.parameters}
        return {**spec.pool_defaults, **common, **parameters}

    @model_validator(mode="wrap")
    @classmethod
    def _record_explicit_keys(cls, values: Any, handler: Callable[[Any], PoolConfig]) -> PoolConfig:
        pool = handler(values)
        if isinstance(values, dict):
            pool._explicit_keys = frozenset(values)
        return pool

    @field_validator("decoder", mode="before")
    @classmethod
    def _require_registered_decoder(cls, name: Any) -> Any:
        if str(name) not in DECODERS:
            raise ValueError(f"Input should be {' or '.join(map(repr, DECODERS))}")
        return name

    @property
    def spec(self) -> DecoderSpec:
        return DECODERS[self.decoder]

    @property
    def parameters(self) -> dict[str, Any]:
        """The values of the decoder-specific keys."""
        return self.model_extra or {}

    @property
    def backbone_kind(self) -> str:
        return self.spec.backbone_kind

    @property
    def category_weight(self) -> float:
        """The score that an item gains by adding a category to its list."""
        return self.parameters[key] if (key := self.spec.category_weight) else 0

    @property
    def event_types(self) -> tuple[str, ...]:
        """The event types that `exclude_seen` names."""
        return self.exclude_seen if isinstance(self.exclude_seen, tuple) else ()

    def resolve_exclude_seen(self, properties: ModelProperties) -> ExcludeSeen:
        """Return `exclude_seen`, with auto replaced by the choice in the model's `properties`."""
        return properties.excludes_seen if self.exclude_seen == "auto" else self.exclude_seen

    def resolve_defaults(self, properties: ModelProperties) -> PoolConfig:
        """Return the pool with the defaults of its parameters for a model with `properties`."""
        defaults = self.spec.format_1_defaults if properties == FORMAT_1_PROPERTIES else {}
        if self.seed == ITEM_SEED:
            defaults = {
                key: defaults[key] for key in defaults.keys() - self.spec.diversity_controls
            }
        return self.apply_changes(
            {key: defaults[key] for key in defaults.keys() - self._explicit_keys}
        )

    def build_settings(self, properties: ModelProperties) -> DecoderSettings:
        """Build the settings of the pool's search, for a model with `properties`."""
        exclude_seen = self.resolve_exclude_seen(properties)
        return self.spec.settings_type(
            self.k, self.beam, exclude_seen, **self.resolve_defaults(properties).parameters
        )

    def apply_changes(self, changes: PoolChanges) -> PoolConfig:
        """Return a copy with `changes`, unvalidated, so a baseline can set any search setting.

        If `changes` names another decoder, that decoder's parameters start at their defaults.
        """
        pool = self
        if changes.get("decoder", self.decoder) != self.decoder:
            common = self.model_dump(include=set(PoolConfig.model_fields))
            pool = PoolConfig.model_validate(common | {"decoder": changes["decoder"]})
        pool = pool.model_copy(update=changes)
        pool._explicit_keys = pool._explicit_keys.union(changes)
        return pool


def group_pools_by_seed(pools: Mapping[str, PoolConfig]) -> dict[Seed, dict[str, PoolConfig]]:
    """Return the user pools and then the item pools of `pools`, omitting a seed that has none."""
    seeds: tuple[Seed, ...] = (USER_SEED, ITEM_SEED)
    return {
        seed: group
        for seed in seeds
        if (group := {name: pool for name, pool in pools.items() if pool.seed == seed})
    }


def list_backbone_kinds(pools: Iterable[PoolConfig]) -> list[str]:
    """Return the distinct kinds of backbone that `pools` need, sorted."""
    return sorted({pool.backbone_kind for pool in pools})


@cache
def build_pool_model(decoder: str) -> type[Section]:
    """Build a model of the common keys and of the parameters of `decoder`.

    Types and defaults come from the settings class, and bounds and descriptions from the spec.
    """
    spec = DECODERS[decoder]
    types, defaults = get_type_hints(spec.settings_type), spec.settings_type()
    fields: dict[str, Any] = {}
    for key, parameter in spec.parameters.items():
        field = Field(
            getattr(defaults, key),
            ge=parameter.minimum,
            le=parameter.maximum,
            description=parameter.description,
        )
        fields[key] = (types[key], field)
    return create_model(f"{decoder} pool", __base__=_CommonPoolKeys, **fields)
