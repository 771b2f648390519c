"""A backbone as a directory: weights in safetensors, the architecture in JSON. No pickle."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from semgen.core.models.autoregressive import Autoregressive
from semgen.core.models.encoder import Architecture
from semgen.core.models.masked import Masked
from semgen.core.models.next_days.encoder import NextDaysArchitecture
from semgen.core.models.next_days.network import NextDays, NextDaysAutoregressive, NextDaysMasked
from semgen.core.models.properties import FORMAT_1_PROPERTIES, ModelProperties
from semgen.core.tensor_files import load_file, save_file

FORMAT_VERSION = 2  # A model that was read from format 1 is written as format 1.

BuiltInBackbone = Autoregressive | Masked | NextDays
NEXT_CLICK_BACKBONES: dict[str, type[Autoregressive | Masked]] = {
    backbone.kind: backbone for backbone in (Autoregressive, Masked)
}
NEXT_DAYS_BACKBONES: dict[str, type[NextDays]] = {
    backbone.kind: backbone for backbone in (NextDaysAutoregressive, NextDaysMasked)
}


class UnknownFormatError(ValueError):
    """The model or bundle has a format that this version of semgen can't read."""


def save_backbone(model: BuiltInBackbone, directory: Path) -> None:
    """Write the weights and architecture of `model` to `directory`, creating it if needed."""
    directory.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), directory / "model.safetensors")
    config = {"format_version": 1, "kind": model.kind, **asdict(model.shape)}
    if model.properties != FORMAT_1_PROPERTIES:
        config |= {"format_version": FORMAT_VERSION, "properties": asdict(model.properties)}
    (directory / "config.json").write_text(json.dumps(config, indent=2))


def load_backbone(directory: Path) -> BuiltInBackbone:
    """Read the backbone that `save_backbone` wrote to `directory`, in eval mode."""
    config = json.loads((directory / "config.json").read_text())
    version, kind = config.pop("format_version"), config.pop("kind")
    if version not in (1, FORMAT_VERSION) or kind not in NEXT_CLICK_BACKBONES:
        raise UnknownFormatError(
            "the model was stored by a later version of semgen: "
            f"format_version={version} with kind={kind!r} is not supported"
        )
    properties = ModelProperties(**config.pop("properties", {}))
    shape: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in config.items()
    }
    model: BuiltInBackbone = (
        NEXT_DAYS_BACKBONES[kind](NextDaysArchitecture(**shape), properties)
        if properties.reads_trends
        else NEXT_CLICK_BACKBONES[kind](Architecture(**shape), properties)
    )
    model.load_state_dict(load_file(directory / "model.safetensors"))
    return model.eval()
