"""The settings of MLflow tracking and of the model registry."""

from typing import Annotated

from pydantic import Field

from semgen.config.values import Location, Section, Text
from semgen.core.models.kinds import AUTOREGRESSIVE

_NAME_PART = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}"
# Unity Catalog's names are catalog.schema.model.
ModelName = Annotated[str, Field(pattern=rf"^({_NAME_PART}\.){{0,2}}{_NAME_PART}$")]


class MlflowConfig(Section):
    tracking_uri: Text | None = Field(
        default=None,
        description="The URI of the MLflow server or database. The default is "
        "`MLFLOW_TRACKING_URI`, or else `mlflow.db` beside the config.",
    )
    experiment: Text = Field(
        default="semgen",
        description="The experiment that records each command's run. On Databricks, give a "
        "workspace path.",
    )
    artifact_location: Location | None = Field(
        default=None,
        description="The directory or URI for the files of a new experiment. By default a server "
        "chooses it, and otherwise it is `mlflow-artifacts`, beside a SQLite database or else "
        "beside the config. Set it before the first command if the drivers don't share that "
        "directory.",
    )
    model_name: ModelName = Field(
        default="semgen",
        description="The registered name of PCP's backbone. ReGen's has `-masked` added, and an "
        "external model's `-given`. Give each shop its own name. In Unity Catalog, write "
        "`catalog.schema.name`.",
    )
    shop: Text | None = Field(
        default=None,
        description="The ID of the shop that owns the registered models, which stops another shop "
        "from training under the same name. The default is derived from `output`. If you rename "
        "or recreate the output, set the value that the error names.",
    )
    model_owner: Text | None = Field(
        default=None,
        description="The ID of another shop, whose registered models this config may serve but "
        "not train. The error that refuses such a model gives the ID.",
    )
    model_cache: Location | None = Field(
        default=None,
        description="The directory for the copies of the models that a run uses during an MLflow "
        "outage, so it must outlast the driver. The default is `model-cache` beside the config.",
    )
    connect_timeout_seconds: float = Field(
        default=60,
        gt=0,
        le=3600,
        description="The time limit for connecting to MLflow, after which it counts as an outage.",
    )
    max_outage_days: int = Field(
        default=7,
        ge=0,
        description="During an outage, a cached model serves only if MLflow selected it for a "
        "date at most this many days earlier.",
    )
    _has_external_model: bool = False

    def get_registered_name(self, backbone: str) -> str:
        """Return the MLflow model name for the `backbone` kind.

        An external model has a separate name, so a built-in model is never loaded instead.
        """
        if backbone == AUTOREGRESSIVE and self._has_external_model:
            return f"{self.model_name}-given"
        return self.model_name if backbone == AUTOREGRESSIVE else f"{self.model_name}-{backbone}"
