"""The bundle: the one directory format of backbones, catalog and pools.

Executors decode from a bundle. `semgen export` writes one with the serving data added, which a
request-time caller needs in place of Spark's statistics.
"""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from semgen.core.alpha import AlphaEstimator
from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.decoders import DECODERS, get_default_decoder
from semgen.core.file_digests import compute_digests, verify_digests
from semgen.core.match_columns import MatchColumn
from semgen.core.models.files import BuiltInBackbone, UnknownFormatError, load_backbone
from semgen.core.models.properties import ModelProperties, get_model_properties
from semgen.core.seeds import USER_SEED
from semgen.core.tensor_files import copy_mode_to_tensor_files, load_file, save_file

FORMAT_VERSION = 2  # A bundle that release 0.1.0 can serve is still written as format 1.
ITEM_IDS_FILE = "item_ids.json"
_MANIFEST_FILE, _CATALOG_FILE = "bundle.json", "catalog.safetensors"
_SERVING_FILE, _MATCH_FILE = "items.safetensors", "match_columns.json"

BackboneLoader = Callable[[Path], Any]
BackboneSaver = Callable[[Any, Path], None]
# What `clicks.columns.sequence` named: the item IDs, another column, or nothing.
SequenceSource = Literal["item_id", "column"] | None


@dataclass(frozen=True)
class ServingData:
    """The data that converts raw clicks into histories and α at request time."""

    cutoff: dt.datetime
    alpha_estimators: Mapping[str, AlphaEstimator]  # by pool
    popularity: Tensor  # [items], float64
    has_sid: Tensor  # [items]
    sequence_source: SequenceSource = None


@dataclass(frozen=True)
class BundleContents:
    """A bundle without its item IDs, which each reader parses into its own container."""

    backbones: Mapping[str, Any]  # by kind
    catalog: Catalog
    pools: Mapping[str, PoolPlan]
    serving: ServingData | None = None
    # By key of `Catalog.match_masks`.
    match_columns: Mapping[str, MatchColumn] = field(default_factory=dict)

    def get_match_columns(self, pool: str) -> list[MatchColumn]:
        """Return the columns of the `match` of `pool`, in the order of its `PoolPlan.match`."""
        return [self.match_columns[key] for key in self.pools[pool].match]

    def save(self, directory: Path, item_ids: Sequence[Any], save_model: BackboneSaver) -> None:
        """Write the bundle and its `item_ids` to `directory`. `save_model` writes a backbone."""
        for kind, backbone in self.backbones.items():
            save_model(backbone, directory / kind)
        self.catalog.save(directory / _CATALOG_FILE)
        if self.match_columns:
            columns = {key: asdict(column) for key, column in self.match_columns.items()}
            (directory / _MATCH_FILE).write_text(json.dumps(columns))
        pools = {name: _serialize_pool(pool) for name, pool in self.pools.items()}
        if serving := self.serving:
            tensors = {"popularity": serving.popularity, "has_sid": serving.has_sid}
            save_file(tensors, directory / _SERVING_FILE)
            for name, entry in pools.items():
                entry["taste"] = asdict(serving.alpha_estimators[name])
        is_format_1 = self._is_format_1()
        manifest: dict[str, Any] = {
            "format_version": 1 if is_format_1 else FORMAT_VERSION,
            "cutoff": serving.cutoff if serving else None,
            "built_in": all(
                isinstance(backbone, BuiltInBackbone) for backbone in self.backbones.values()
            ),
            "pools": pools,
        }
        if serving and not is_format_1:
            manifest["sequence_source"] = serving.sequence_source
        if item_ids and isinstance(item_ids[0], Decimal):  # JSON has them as text.
            manifest["item_id_type"] = "decimal"
        (directory / ITEM_IDS_FILE).write_text(json.dumps(item_ids, default=str))
        if serving:  # An executor's bundle lasts for one run, and each worker would verify it.
            (directory / _MANIFEST_FILE).unlink(missing_ok=True)
            manifest["digests"] = compute_digests(directory)
        (directory / _MANIFEST_FILE).write_text(json.dumps(manifest, indent=2, default=str))
        copy_mode_to_tensor_files(directory / _MANIFEST_FILE)

    def _is_format_1(self) -> bool:
        """Return whether the bundle uses no trends, event types, rules or properties."""
        return (
            self.catalog.trends is None
            and not any(pool.match or pool.max_per for pool in self.pools.values())
            and all(pool.seed == USER_SEED for pool in self.pools.values())
            and all(isinstance(pool.settings.exclude_seen, bool) for pool in self.pools.values())
            and all(
                get_model_properties(backbone) == ModelProperties()
                for backbone in self.backbones.values()
            )
        )

    @classmethod
    def load(cls, directory: Path, load_model: BackboneLoader) -> BundleContents:
        """Read the bundle in `directory`. `load_model` reads a backbone's directory."""
        manifest = json.loads((directory / _MANIFEST_FILE).read_text())
        if manifest["format_version"] not in (1, FORMAT_VERSION):
            raise UnknownFormatError(
                "the bundle was exported by a later version of semgen: its format_version is "
                f"{manifest['format_version']}, and this version reads up to {FORMAT_VERSION}"
            )
        if load_model is load_backbone and not manifest["built_in"]:
            raise ValueError("an external model needs load_model=semgen.adapters.given.load_stored")
        verify_digests(directory, manifest.get("digests", {}))
        entries, serving = manifest["pools"], None
        if manifest["cutoff"]:
            serving = ServingData(
                dt.datetime.fromisoformat(manifest["cutoff"]),
                {name: AlphaEstimator(**entry["taste"]) for name, entry in entries.items()},
                **load_file(directory / _SERVING_FILE),
                sequence_source=manifest.get("sequence_source"),
            )
        has_match = any("match" in entry for entry in entries.values())
        columns = json.loads((directory / _MATCH_FILE).read_text()) if has_match else {}
        kinds = {entry["kind"] for entry in entries.values()}
        return cls(
            {kind: load_model(directory / kind) for kind in kinds},
            Catalog.load(directory / _CATALOG_FILE),
            {name: _deserialize_pool(entry) for name, entry in entries.items()},
            serving,
            {key: MatchColumn(**column) for key, column in columns.items()},
        )


def load_item_ids(directory: Path) -> list[Any]:
    """Return the item IDs of the bundle in `directory`, in the type that they were saved with."""
    item_ids = json.loads((directory / ITEM_IDS_FILE).read_text())
    id_type = json.loads((directory / _MANIFEST_FILE).read_text()).get("item_id_type")
    return list(map(Decimal, item_ids)) if id_type == "decimal" else item_ids


def _serialize_pool(pool: PoolPlan) -> dict[str, Any]:
    """Return the manifest entry of `pool`. It omits empty rules, and a kind's default decoder."""
    kind = pool.decoder.backbone_kind
    entry = {**asdict(pool), "kind": kind}
    for key in ("match", "max_per"):
        if not entry[key]:
            del entry[key]
    if pool.seed == USER_SEED:
        del entry["seed"]
    if pool.decoder is not get_default_decoder(kind):
        entry["decoder"] = pool.decoder.name
    return entry


def _deserialize_pool(entry: Mapping[str, Any]) -> PoolPlan:
    name = entry.get("decoder") or get_default_decoder(entry["kind"]).name
    if name not in DECODERS:
        raise UnknownFormatError(f"the bundle needs the decoder {name!r}, which is not registered")
    settings: dict[str, Any] = {  # JSON has no tuples, and a `PoolPlan` must be hashable.
        key: tuple(value) if isinstance(value, list) else value
        for key, value in entry["settings"].items()
    }
    return PoolPlan(
        DECODERS[name].settings_type(**settings),
        precision=entry["precision"],
        item_filter=entry["item_filter"],
        log_ratio=entry["log_ratio"],
        boost=entry["boost"],
        seed=entry.get("seed", USER_SEED),
        match=tuple(entry.get("match", ())),
        max_per=tuple((key, limit) for key, limit in entry.get("max_per", ())),
    )
