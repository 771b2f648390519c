"""The champion model, as a warm start for training and as the baseline for promotion."""

from __future__ import annotations

import json
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from mlflow.exceptions import MlflowException
from torch import Tensor

from semgen.core.catalog import Catalog
from semgen.core.models.backbone import ItemFeatures, NonFiniteLogitsError
from semgen.core.models.files import BuiltInBackbone
from semgen.core.models.properties import get_model_properties
from semgen.core.ragged import find_nonzero
from semgen.core.search.spec import ExcludeSeen
from semgen.core.trie import Trie
from semgen.errors import RefusedError
from semgen.registry.failures import CorruptArtifactError, is_not_found, translate_mlflow_errors
from semgen.registry.model import Model, remove_sids
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.registry.tracking import MlflowRun, Tracker
from semgen.registry.versions import ModelVersion
from semgen.spark.arrow import ItemArrays
from semgen.training.sample import TrainingSample
from semgen.training.task import WarmStart
from semgen.training.validation import (
    ValidationSet,
    build_validation_catalog,
    compute_mean_score,
    compute_ndcg_at_100,
)

log = logging.getLogger(__name__)

_HELD_OUT_FILE = "held_out.json"


@dataclass(frozen=True)
class ChampionComparison:
    champion_version: int
    held_out_clicks: int
    champion_ndcg_at_100: float
    new_ndcg_at_100: float

    @property
    def is_champion_better(self) -> bool:
        return self.new_ndcg_at_100 < self.champion_ndcg_at_100


@dataclass(frozen=True)
class Champion:
    version: ModelVersion
    model: Model
    features: ItemFeatures  # of the sample's items
    is_unseen: Tensor  # [sampled users]: whether `model` was trained without the user's last click
    is_readable: np.ndarray  # [sampled items]: whether `model` knows the item's codes

    @classmethod
    def find(
        cls, tracker: Tracker, request: ModelRequest, sample: TrainingSample
    ) -> Champion | None:
        """Load the model for `request` through `tracker`, if it supports `sample`'s items.

        A model whose files are corrupt counts as none. Any other failure to download it is raised,
        since the new model would otherwise be promoted without a comparison.
        """
        all_items = np.ones(len(sample.sids), bool)
        items = ItemArrays(sample.item_ids, sample.sids.numpy(), all_items, all_items)
        try:
            if (resolved := resolve_model(tracker, request)) is None:
                return None
            version, model = resolved.version, resolved.model
            items = remove_sids(items, model.find_unreadable_new_items(items))
            features = model.build_item_features(items)
        except (CorruptArtifactError, RefusedError) as error:
            cause = str(error).partition("\n")[0]
            log.warning("Training a replacement for the current %s model. %s", request.name, cause)
            return None
        is_later = sample.users.last_time >= int(version.cutoff.timestamp()) * 1_000_000
        was_held_out = torch.isin(sample.users.last_key, _load_held_out_keys(tracker, version))
        return cls(version, model, features, is_later | was_held_out, items.has_sid)

    def build_warm_start(self, sample: TrainingSample, *, is_next_days: bool) -> WarmStart | None:
        """Return a warm start, if the backbone has that objective and `sample`'s codebook sizes."""
        backbone = self.model.backbone
        if (
            not isinstance(backbone, BuiltInBackbone)
            or backbone.properties.reads_trends != is_next_days
        ):
            return None
        if sample.codebook_sizes not in (None, backbone.shape.codebook_sizes):
            return None
        if not self.is_readable.all():
            return None
        return WarmStart(backbone, self.features.slots, self.is_unseen)

    def compare(
        self,
        challenger: Model,
        kind: str,
        validation: Sequence[ValidationSet],
        exclude_seen: ExcludeSeen | None,
    ) -> ChampionComparison | None:
        """Score the champion and `challenger`, both of `kind`, on the challenger's `validation`.

        Only targets that neither model was trained on count. If there are none, all count. The
        result is None if the champion reads trends and `validation` has none. `exclude_seen` is as
        in `compute_ndcg_at_100`.
        """
        if get_model_properties(self.model.backbone).reads_trends and not all(
            part.trends for part in validation
        ):
            return None
        unseen = [part.select_rows(find_nonzero(self._is_unseen(part))) for part in validation]
        parts = unseen if any(len(part.users) for part in unseen) else validation

        def score_model(model: Model, catalog: Catalog) -> float:
            return compute_mean_score(
                compute_ndcg_at_100(model.backbone, kind, catalog, parts, exclude_seen)
            )

        catalog = build_validation_catalog(self.features)
        if not self.is_readable.all():  # As in a run, the champion can't list those items.
            trie = Trie.build(self.features.sids.numpy(), self.is_readable)
            catalog = replace(catalog, trie=trie.to(catalog.rank.device))
        try:
            champion_ndcg = score_model(self.model, catalog)
        except NonFiniteLogitsError:
            champion_ndcg = 0.0
        return ChampionComparison(
            champion_version=self.version.number,
            held_out_clicks=sum(len(part.targets.values) for part in parts),
            champion_ndcg_at_100=champion_ndcg,
            new_ndcg_at_100=score_model(challenger, build_validation_catalog(challenger.features)),
        )

    def _is_unseen(self, part: ValidationSet) -> Tensor:
        """Return whether the champion was trained without the targets of each user of `part`."""
        if part.trends is None:
            return self.is_unseen[part.users]
        # No next-days model has trained on a validation user.
        is_later = int(part.trends.cutoff) >= self.version.cutoff.timestamp() * 1_000_000
        return torch.full(
            (len(part.users),), is_later or get_model_properties(self.model.backbone).reads_trends
        )


def log_held_out_keys(run: MlflowRun, sample: TrainingSample, validation: ValidationSet) -> None:
    """Log to `run` the hashes of the last clicks of `sample` that `validation` holds out.

    `Champion.find` reads them when the run's model is the champion.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, _HELD_OUT_FILE)
        path.write_text(json.dumps(sample.users.last_key[validation.users].tolist()))
        run.log_file(path)


@translate_mlflow_errors()
def _load_held_out_keys(tracker: Tracker, version: ModelVersion) -> Tensor:
    """Return the hashes that `log_held_out_keys` stored, unless they were deleted or are corrupt.

    Without them, fewer clicks count as unseen. Only a next-click model has any.
    """
    run_id = tracker.client.get_model_version(version.name, str(version.number)).run_id
    keys = []
    try:
        artifacts = tracker.client.list_artifacts(run_id) if run_id else []
        if any(artifact.path == _HELD_OUT_FILE for artifact in artifacts):
            with tempfile.TemporaryDirectory() as directory:
                path = tracker.download(f"runs:/{run_id}/{_HELD_OUT_FILE}", Path(directory))
                keys = json.loads(path.read_text())
    except (MlflowException, ValueError) as error:
        if isinstance(error, MlflowException) and not is_not_found(error):
            raise
    return torch.tensor(keys, dtype=torch.long)
