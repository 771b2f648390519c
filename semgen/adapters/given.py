"""An external model, and the saving and loading of any backbone, external or built in."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
from pydantic import BaseModel, JsonValue
from torch import Tensor

from semgen.adapters.custom_module import CustomModule
from semgen.adapters.hf.checkpoint import CUSTOM_MODULE_REMEDY
from semgen.adapters.hf.network import HuggingFaceNetwork
from semgen.adapters.hf.prompt_builder import PromptEvidence
from semgen.adapters.probe import Probe, ProbeError
from semgen.adapters.sid_preference import compute_sid_preference
from semgen.config.model import ExternalModelConfig
from semgen.core.models.backbone import ExternalBackbone
from semgen.core.models.files import (
    BuiltInBackbone,
    UnknownFormatError,
    load_backbone,
    save_backbone,
)
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.models.properties import ModelProperties
from semgen.errors import InputError

FORMAT_VERSION = 1
_MANIFEST_FILE, _PROBE_FILE = "given.json", "probe.safetensors"

Network = HuggingFaceNetwork | CustomModule
_NETWORK_CLASSES: dict[str, type[Network]] = {
    HuggingFaceNetwork.format: HuggingFaceNetwork,
    CustomModule.format: CustomModule,
}


class _ManifestHeader(BaseModel):
    """The only key of given.json that a later format version must keep."""

    format_version: JsonValue


class _Manifest(_ManifestHeader):
    """The contents of given.json."""

    format: str  # a key of `_NETWORK_CLASSES`
    history_length: int
    orders_ties_by_item_id: bool = True  # Release 0.1.0 did not write this key.


@dataclass(frozen=True)
class ExternalModel:
    """A `BackboneFactory`, which `BatchDecoder` accepts instead of a built-in backbone."""

    kind: ClassVar[str] = AUTOREGRESSIVE

    network: Network
    probe: Probe
    properties: ModelProperties

    @classmethod
    def read(
        cls,
        directory: Path,
        settings: ExternalModelConfig,
        sids: Tensor,
        tokenizer_directory: Path | None = None,
    ) -> ExternalModel:
        """Read the user's model in `directory`, as `settings` describe, for `sids` [items, depth].

        `tokenizer_directory` defaults to `directory`. Raises `InputError` if batched decoding
        doesn't reproduce the model's reference logits.
        """
        network: Network
        if settings.architecture:
            network = CustomModule.read(directory, settings)
            _require_codebook_sizes(network, sids)
            remedy = (
                "The class must accept an empty history, and a row's logits must not depend on "
                "padding, other rows or earlier calls. See docs/own-model.md."
            )
        else:
            network = HuggingFaceNetwork.read(
                directory, settings, sids, tokenizer_directory or directory
            )
            remedy = f"The adapter doesn't support this architecture. {CUSTOM_MODULE_REMEDY}"
        try:
            probe = Probe.record(network.compute_reference_logits, sids, settings.history_length)
            model = cls(network, probe, ModelProperties(orders_ties_by_item_id=False))
            model.check()
        except ProbeError as error:
            raise InputError(
                f"Batched decoding doesn't reproduce the model's unbatched logits: {error}\n"
                f"{remedy}"
            ) from error
        return model

    @property
    def history_length(self) -> int:
        return self.network.history_length

    @property
    def prompt_evidence(self) -> PromptEvidence:
        if isinstance(self.network, HuggingFaceNetwork):
            return self.network.evidence
        return PromptEvidence()

    def build_backbone(self, device: torch.device, dtype: torch.dtype) -> ExternalBackbone:
        """Implement `BackboneFactory`: return a backbone on `device`, in `dtype`."""
        return self.network.build_backbone(device, dtype)

    def estimate_cells_per_user(self, width: int, full_softmax: bool) -> int:
        """Implement `BackboneFactory`, for a search of `width`, with `full_softmax` or not."""
        return self.network.estimate_cells_per_user(width, full_softmax)

    def build_example_prompt(self, history: Tensor) -> list[int] | None:
        """Return the token IDs of `history` [length, depth], or None for a custom module."""
        if isinstance(self.network, HuggingFaceNetwork):
            return self.network.prompt.encode_history(history.tolist())
        return None

    def compute_digest(self) -> str:
        """Return the SHA-256 of the weights, without the settings."""
        digest = hashlib.sha256()
        for _, weights in sorted(self.network.model.state_dict().items()):
            digest.update(weights.flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def compute_probability_on_codes(self) -> float:
        """Return the lowest probability, over the levels, that the model gives to SID codes."""
        backbone = self._build_float32_backbone()
        return self.probe.compute_probability_on_codes(backbone, self.network.known_codes)

    def compute_sid_preference(self, sids: Tensor) -> float | None:
        """Return how often the model prefers one of `sids` to a recombination of their codes."""
        return compute_sid_preference(self._build_float32_backbone(), self.probe.history, sids)

    def check(self) -> None:
        """Raise `ProbeError` unless the backbone reproduces the probe's logits."""
        codebook_sizes = [len(is_known) for is_known in self.network.known_codes]
        self.probe.check(self._build_float32_backbone(), codebook_sizes)

    def _build_float32_backbone(self) -> ExternalBackbone:
        return self.build_backbone(torch.device("cpu"), torch.float32)


StoredBackbone = BuiltInBackbone | ExternalModel


def save_stored(backbone: StoredBackbone, directory: Path) -> None:
    """Write `backbone`, external or built in, to `directory`."""
    if not isinstance(backbone, ExternalModel):
        return save_backbone(backbone, directory)
    directory.mkdir(parents=True, exist_ok=True)
    backbone.network.save(directory)
    backbone.probe.save(directory / _PROBE_FILE)
    manifest = _Manifest(
        format_version=FORMAT_VERSION,
        format=backbone.network.format,
        history_length=backbone.history_length,
        orders_ties_by_item_id=backbone.properties.orders_ties_by_item_id,
    )
    (directory / _MANIFEST_FILE).write_text(
        manifest.model_dump_json(indent=2, exclude_defaults=True)
    )


def load_stored(directory: Path) -> StoredBackbone:
    """Read the backbone that `save_stored` wrote to `directory`."""
    if not (directory / _MANIFEST_FILE).exists():
        return load_backbone(directory)
    manifest = _read_manifest(directory / _MANIFEST_FILE)
    network = _NETWORK_CLASSES[manifest.format].load(directory, manifest.history_length)
    properties = ModelProperties(orders_ties_by_item_id=manifest.orders_ties_by_item_id)
    return ExternalModel(network, Probe.load(directory / _PROBE_FILE), properties)


def get_known_codes(backbone: StoredBackbone) -> list[Tensor]:
    """Return, for each level, a mask of the codes that `backbone` can read and score."""
    if isinstance(backbone, ExternalModel):
        return backbone.network.known_codes
    return [torch.ones(size, dtype=torch.bool) for size in backbone.shape.codebook_sizes]


def _read_manifest(file: Path) -> _Manifest:
    document = json.loads(file.read_text())
    if _ManifestHeader.model_validate(document).format_version == FORMAT_VERSION:
        manifest = _Manifest.model_validate(document)
        if manifest.format in _NETWORK_CLASSES:
            return manifest
    raise UnknownFormatError("the model was stored by a later version of semgen")


def _require_codebook_sizes(network: CustomModule, sids: Tensor) -> None:
    sizes, required = list(network.model.codebook_sizes), (sids.amax(0) + 1).tolist()
    if len(sizes) != len(required) or any(
        size < minimum for size, minimum in zip(sizes, required, strict=True)
    ):
        raise InputError(
            f"The model's codebook_sizes are {sizes}, and the items' SIDs need {required}.\n"
            "Give the items the SIDs that the model was trained on."
        )
