"""The root config model, and the settings of `run`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, override

from pydantic import (
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from semgen.config.checks import ChecksConfig
from semgen.config.mlflow import MlflowConfig
from semgen.config.model import ExternalModelConfig
from semgen.config.pools import PoolConfig
from semgen.config.sources import ClicksConfig, ItemsConfig, UsersConfig
from semgen.config.tokenize import TokenizeConfig
from semgen.config.training import TrainConfig
from semgen.config.values import (
    BASE_DIRECTORY,
    TABLE_NAME,
    Days,
    Location,
    Name,
    Section,
    Settings,
    Text,
    Weight,
    Width,
    Zone,
)
from semgen.core.search.spec import ExcludeSeen
from semgen.core.seeds import USER_SEED
from semgen.errors import InputError
from semgen.redaction import redact_config


class OutputConfig(Section):
    """A directory or URI (a plain string in the config), or a catalog schema."""

    model_config = ConfigDict(serialize_by_alias=True)

    path: Location | None = Field(
        default=None,
        description="The directory or URI of the tables. A path without a scheme is always local, "
        "so write `hdfs:///path` for HDFS. On a cluster, every node must mount a local directory.",
    )
    catalog_schema: Text | None = Field(
        default=None,
        alias="schema",
        description="A schema in a persistent catalog, such as `catalog.db`, to use instead of "
        "`path`.",
    )


class PcpConfig(Section):
    gamma: Weight = Field(
        default=0.5,
        description="The calibration strength γ: a user's α is between 0 and γ, and 0 is the "
        "uncalibrated search. The useful value depends on the model, so choose it with `semgen "
        "tune`.",
    )
    beta: float = Field(
        default=4,
        ge=0,
        description="The steepness β with which α rises with the user's `s_niche`. At 0, α is γ/2 "
        "for every user.",
    )
    delta: float = Field(
        default=1.1,
        gt=0,
        description="The offset δ in log(C + δ), where C is a prefix's popularity. A larger value "
        "weakens the calibration.",
    )
    rho: float = Field(
        default=2,
        gt=0,
        le=100,
        description="The exponent ρ of the power mean that gives a prefix's popularity from its "
        "items'. A larger value gives the most popular items more weight.",
    )
    quantile: float = Field(
        default=0.99,
        gt=0,
        le=1,
        description="The quantile of a category's click counts at which an item's popularity "
        "reaches 1.",
    )
    popularity_days: Days = Field(
        default=30, description="The number of days of clicks that item popularity counts."
    )
    min_category_items: int = Field(
        default=100,
        ge=0,
        description="A category with fewer items than this is sparse, and uses the quantile of "
        "all items instead of its own.",
    )
    min_category_clicks: int = Field(
        default=1000,
        ge=0,
        description="A category with fewer clicks than this in `popularity_days` is sparse too.",
    )
    window_days: Days = Field(
        default=30,
        description="The number of days of a user's clicks that their `s_niche` and α are "
        "computed from.",
    )
    tau_days: float = Field(
        default=30,
        gt=0,
        description="The decay time τ of a click's weight in `s_niche`, which is exp(−age / τ).",
    )
    prior_weight: float = Field(
        default=5,
        ge=0,
        description="The weight of `prior_mean` in `s_niche`, in clicks. It keeps a user with few "
        "recent clicks near the prior.",
    )
    prior_mean: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] = Field(
        default=0.5,
        description="The `s_niche` of a user with no recent click. `auto` uses the mean over all "
        "users' clicks, and centres α on it. Use that if the mean is well under 0.5, where α "
        "would otherwise fall with a user's activity.",
    )
    count: Literal["every_click", "once_per_day"] = Field(
        default="every_click",
        description="With `once_per_day`, only a user's last click on an item each day counts "
        "toward popularity and α, so that repeated clicks count once.",
    )


class EvaluateConfig(Section):
    days: Days = Field(
        default=7,
        description="The number of days of clicks that the `next-days` split holds out. Set it to "
        "how long a list is in use.",
    )
    ks: Annotated[tuple[Width, ...], Field(max_length=10)] = Field(
        default=(10, 100),
        description="The list lengths at which metrics are reported, besides each pool's `k`. "
        "Those above a pool's `k` are skipped.",
    )
    gammas: Annotated[tuple[Weight, ...], Field(max_length=20)] = Field(
        default=(2, 8), description="The values of γ on a PCP pool's frontier."
    )
    strengths: Annotated[tuple[Weight, ...], Field(max_length=20)] = Field(
        default=(4, 12), description="The values of `strength` (λ) on a ReGen pool's frontier."
    )
    coverage_weights: Annotated[tuple[Weight, ...], Field(max_length=20)] = Field(
        default=(1, 3),
        description="The values of `coverage_weight` (μ) on a ReGen pool's frontier, and of its "
        "MMR baseline's weight.",
    )


class RecallConfig(Section):
    shard_users: int = Field(
        default=500_000,
        ge=1,
        description="The number of users in a shard. Finished shards are stored until the date is "
        "published, so a retry decodes only the others.",
    )
    max_shards: int = Field(
        default=20,
        ge=1,
        le=1000,
        description="The largest number of shards. With more users, each shard exceeds "
        "`shard_users`.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto",
        description="The device that Spark's tasks run models on. `auto` uses the GPU that Spark "
        "assigns or, in local mode, the machine's GPUs, and otherwise the CPU; `cuda` refuses to "
        "decode without a GPU.",
    )


class Config(Section):
    clicks: ClicksConfig = Field(
        description="The table of clicks or other events, with one row for each."
    )
    items: ItemsConfig = Field(description="The table of items, with one row for each.")
    users: UsersConfig | None = Field(
        default=None,
        description="An optional table of further users, who get a cold-start list if they have "
        "no click. A string is short for `{source: ...}`.",
    )
    output: OutputConfig = Field(
        description="The location of the Delta tables that semgen writes. A string is short for "
        "`{path: ...}`."
    )
    timezone: Zone = Field(
        default="UTC",
        description="The time zone of the job, such as `Asia/Shanghai`. A run for a date reads "
        "only the clicks before 00:00 on that date in this zone.",
    )
    lookback_days: Days | None = Field(
        default=None,
        description="The number of days of clicks that are read. It bounds who gets a list, their "
        "history and seen items, training and the statistics. The default is all history; a large "
        "shop might set 90.",
    )
    pcp: PcpConfig = Field(
        default=PcpConfig(),
        description="The constants of the popularity statistics and of each user's calibration "
        "strength α.",
    )
    tokenize: TokenizeConfig = Field(
        default=TokenizeConfig(),
        description="How SIDs are built for items that have none. All but "
        "`max_shared_codes_share` apply only at the first fit and at `semgen tokenize --refit`.",
    )
    train: TrainConfig = Field(
        default=TrainConfig(), description="How the built-in backbones are trained."
    )
    model: ExternalModelConfig | None = Field(
        default=None,
        description="An external model that serves the PCP pools instead of the built-in "
        "backbone. The item table must hold the SIDs that it was trained on. `semgen train` "
        "registers it, so run that again after any change here.",
    )
    pools: dict[Name, PoolConfig] = Field(
        default={"main": PoolConfig()},
        min_length=1,
        description="The candidate pools, by name. A name has up to 64 letters, digits, `_` and "
        "`-`. The default is one pool, `main`, with default settings.",
    )
    recall: RecallConfig = Field(
        default=RecallConfig(), description="How a run divides its decoding."
    )
    checks: ChecksConfig = Field(
        default=ChecksConfig(),
        description="The limits of the checks that stop a run before it publishes anything.",
    )
    retention_days: Days | None = Field(
        default=None,
        description="`semgen maintain` deletes the dates that are over this many days before the "
        "oldest date that a configured pool serves. By default, every date is kept.",
    )
    evaluate: EvaluateConfig = Field(
        default=EvaluateConfig(),
        description="What `semgen evaluate` and `semgen tune` hold out and report.",
    )
    mlflow: MlflowConfig = Field(
        default=MlflowConfig(),
        validate_default=True,
        description="Where runs are tracked and models are registered.",
    )
    spark: Settings = Field(
        default={},
        description="Further Spark settings, such as `{spark.log.level: WARN}`, which turns "
        "Spark's log on. They apply only if semgen starts the session, so not under "
        "`spark-submit` or `SPARK_REMOTE`.",
    )
    delta_jars: Location | None = Field(
        default=None,
        description="A directory of Delta's jars, for a machine that can't reach Maven Central. "
        "The default is `SEMGEN_DELTA_JARS`, or else a download to `~/.cache/semgen`, whose "
        "`jars` directory you can copy.",
    )
    _base_directory: Path

    @override
    def model_post_init(self, context: Any) -> None:
        """Take the base directory of relative paths from the validation `context`."""
        self._base_directory = (context or {}).get(BASE_DIRECTORY) or Path.cwd()

    @field_validator("users", mode="before")
    @classmethod
    def _expand_users_shorthand(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @field_validator("output", mode="before")
    @classmethod
    def _expand_output_shorthand(cls, value: Any) -> Any:
        return {"path": str(value)} if isinstance(value, str | Path) else value

    @field_validator("mlflow")
    @classmethod
    def _mark_external_model(cls, mlflow: MlflowConfig, info: ValidationInfo) -> MlflowConfig:
        mlflow = mlflow.model_copy()
        mlflow._has_external_model = info.data.get("model") is not None
        return mlflow

    @field_validator("pools")
    @classmethod
    def _require_users_table(
        cls, pools: dict[str, PoolConfig], info: ValidationInfo
    ) -> dict[str, PoolConfig]:
        names = [name for name, pool in pools.items() if pool.match]
        if names and "users" in info.data and info.data["users"] is None:
            raise ValueError(f"{names[0]}.match reads the users table; set users to its source")
        return pools

    @field_validator("output")
    @classmethod
    def _validate_output(cls, output: OutputConfig) -> OutputConfig:
        if (output.path is None) == (output.catalog_schema is None):
            raise ValueError("give a directory or URI, or {schema: catalog.db}")
        if output.catalog_schema and not TABLE_NAME.fullmatch(output.catalog_schema):
            raise ValueError(
                "schema is not a name such as catalog.db; quote special characters with backticks"
            )
        return output

    @property
    def base_directory(self) -> Path:
        """The directory that relative paths are resolved against."""
        return self._base_directory

    @property
    def named_event_types(self) -> dict[str, str]:
        """Each event type that the config names, with a key that names it."""
        return dict.fromkeys(self.clicks.events, "clicks.events") | {
            event_type: f"pools.{name}.exclude_seen"
            for name, pool in self.pools.items()
            for event_type in pool.event_types
        }

    @property
    def horizon_days(self) -> int:
        """The number of days that a backbone is trained to predict."""
        return self.train.horizon_days or self.evaluate.days

    def get_validation_exclusion(self, backbone_kind: str) -> ExcludeSeen | None:
        """Return the `exclude_seen` that validates a `backbone_kind`; None for the model's own.

        It is that of the first user pool that the backbone serves.
        """
        values = (
            pool.exclude_seen
            for pool in self.pools.values()
            if pool.backbone_kind == backbone_kind and pool.seed == USER_SEED
        )
        value = next(values, "auto")
        return None if isinstance(value, str) else value

    def select_pools(self, names: Sequence[str]) -> dict[str, PoolConfig]:
        """Return the pools in `names`, or all pools if `names` is empty."""
        if unknown := [name for name in names if name not in self.pools]:
            raise InputError(
                f"There is no pool '{unknown[0]}'. Choose from: {', '.join(self.pools)}."
            )
        return {name: self.pools[name] for name in names or self.pools}

    def dump_redacted(self) -> dict[str, Any]:
        """Return the settings without credentials, for storage and display."""
        return redact_config(self.model_dump(mode="json"))
