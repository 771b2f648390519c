"""The registry of decoders."""

from semgen.core.pcp.spec import PCP
from semgen.core.regen.spec import REGEN
from semgen.core.search.spec import DecoderSettings, DecoderSpec

DECODERS: dict[str, DecoderSpec] = {spec.name: spec for spec in (PCP, REGEN)}


def find_decoder(settings: DecoderSettings) -> DecoderSpec:
    """Return the decoder whose settings class `settings` is an instance of."""
    return next(spec for spec in DECODERS.values() if type(settings) is spec.settings_type)


def get_default_decoder(backbone_kind: str) -> DecoderSpec:
    """Return the first registered decoder that uses a backbone of `backbone_kind`."""
    return next(spec for spec in DECODERS.values() if spec.backbone_kind == backbone_kind)
