"""An external model as an installed `nn.Module` class, with its weights in safetensors."""

from __future__ import annotations

import copy
import json
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, ConfigDict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from semgen.config.model import ExternalModelConfig
from semgen.core.models.backbone import UNKNOWN, ExternalBackbone, Histories
from semgen.errors import InputError
from semgen.redaction import redact_arguments

_WEIGHTS_FILE, _MANIFEST_FILE = "model.safetensors", "class.json"


class ClassManifest(BaseModel):
    """The contents of class.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str  # as in `model.architecture`: "package.module:Class"
    arguments: dict[str, Any]  # of its constructor


@dataclass(frozen=True)
class CustomModule:
    """An instance of a class that implements the protocol of docs/own-model.md."""

    format: ClassVar[str] = "class"

    model: Any
    manifest: ClassManifest
    history_length: int

    @classmethod
    def read(cls, directory: Path, settings: ExternalModelConfig) -> CustomModule:
        """Instantiate the class that `settings` names, with the weights in `directory`."""
        arguments = redact_arguments(settings.arguments)  # The manifest is stored and exported.
        if names := [name for name in arguments if arguments[name] != settings.arguments[name]]:
            log.warning("model.arguments: the class gets *** for the credentials in %s", names)
        manifest = ClassManifest(name=str(settings.architecture), arguments=arguments)
        return cls(_build_module(directory, manifest), manifest, settings.history_length)

    def save(self, directory: Path) -> None:
        """Write the weights and class.json to `directory`."""
        weights = {
            name: tensor.contiguous().clone() for name, tensor in self.model.state_dict().items()
        }
        save_file(weights, directory / _WEIGHTS_FILE)
        text = json.dumps(self.manifest.model_dump(), indent=2, sort_keys=True)
        (directory / _MANIFEST_FILE).write_text(text)

    @classmethod
    def load(cls, directory: Path, history_length: int) -> CustomModule:
        """Read what `save` wrote to `directory`, for histories of up to `history_length` items."""
        manifest = ClassManifest.model_validate_json((directory / _MANIFEST_FILE).read_bytes())
        return cls(_build_module(directory, manifest), manifest, history_length)

    @property
    def known_codes(self) -> list[Tensor]:
        return [torch.ones(size, dtype=torch.bool) for size in self.model.codebook_sizes]

    def build_backbone(self, device: torch.device, dtype: torch.dtype) -> ExternalBackbone:
        """Implement `BackboneFactory`: return a backbone on `device`, in `dtype`."""
        return _CustomBackbone(copy.deepcopy(self.model).to(device, dtype), self.history_length)

    def estimate_cells_per_user(self, width: int, full_softmax: bool) -> int:
        """Implement `BackboneFactory`, for a search of `width`, with `full_softmax` or not."""
        return max(width * getattr(self.model, "cells_per_beam", 0), 1)

    def compute_reference_logits(self, history: Tensor, target: Tensor) -> list[Tensor]:
        """Return each level's logits along `target` [depth], after `history` [length, depth].

        The module gets one user without padding, and one beam that visits every level in order.
        """
        slots = torch.zeros(1, len(history), dtype=torch.long)
        context = self.model.encode(Histories(history[None], slots, torch.tensor([len(history)])))
        user, levels = torch.tensor([0]), torch.arange(len(target))
        return [
            self.model.logits(context, user, target.where(levels < level, UNKNOWN)[None], level)[0]
            for level in range(len(target))
        ]


@dataclass(frozen=True)
class _CustomBackbone:
    """Adds `history_length` and a default `log_probs` to a custom module."""

    model: Any
    history_length: int

    def encode(self, histories: Histories) -> Any:
        return self.model.encode(histories)

    def logits(self, context: Any, user: Tensor, codes: Tensor, level: int) -> Tensor:
        return self.model.logits(context, user, codes, level)

    def log_probs(self, context: Any, user: Tensor, codes: Tensor, level: int) -> Tensor:
        if hasattr(self.model, "log_probs"):
            return self.model.log_probs(context, user, codes, level)
        return self.logits(context, user, codes, level).float().log_softmax(1)


def _build_module(directory: Path, manifest: ClassManifest) -> nn.Module:
    name = manifest.name
    try:
        module_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Can't import the model's class {name}: {error}.\n"
            "Install its package on the driver and the executors, or correct model.architecture."
        ) from error
    # This also prevents a stored manifest from calling an arbitrary function.
    if not (isinstance(module_class, type) and issubclass(module_class, nn.Module)):
        raise InputError(f"{name} is not a torch.nn.Module class. Correct model.architecture.")
    try:
        module = module_class(**manifest.arguments)
    except TypeError as error:
        raise InputError(f"Can't instantiate {name}: {error}.\nCheck model.arguments.") from error
    for member in ("codebook_sizes", "encode", "logits"):
        if not hasattr(module, member):
            raise InputError(f"{name} has no `{member}`. See docs/own-model.md for the protocol.")
    _load_weights(module, directory / _WEIGHTS_FILE)
    return module.eval()


def _load_weights(module: nn.Module, file: Path) -> None:
    remedy = f"Check model.arguments, and write {file.name} with `safetensors.torch.save_model`."
    try:
        weights = load_file(file)
        missing, unexpected = module.load_state_dict(weights, strict=False)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Can't load the model's weights: {error}\n{remedy}") from error
    # A file may hold tied weights under only one of their names.
    addresses = {name: tensor.data_ptr() for name, tensor in module.state_dict().items()}
    loaded = {addresses.get(name) for name in weights}
    if mismatched := [*unexpected, *(name for name in missing if addresses[name] not in loaded)]:
        raise InputError(
            f"Weight {mismatched[0]} is in only one of {file.name} and the class's state_dict.\n"
            f"{remedy}"
        )
