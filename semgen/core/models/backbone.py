"""The protocols that a search requires of a model, and the model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from semgen.core.ragged import Ragged, pad, take

UNKNOWN = -1


class NonFiniteLogitsError(ValueError):
    """The backbone returned NaN or infinite logits."""

    def __str__(self) -> str:
        return "the model returned NaN or infinite logits"


def require_finite_logits(logits: Tensor) -> Tensor:
    """Return `logits` in float32. Raise `NonFiniteLogitsError` if one is NaN or infinite."""
    logits = logits.float()
    if not logits.sum().isfinite():
        raise NonFiniteLogitsError
    return logits


@dataclass(frozen=True)
class Histories:
    """Users' clicks, oldest first. Entries past a user's length are padding."""

    codes: Tensor  # [users, max length, depth]
    slots: Tensor  # [users, max length], as in `ItemFeatures`
    lengths: Tensor  # [users]
    # Each [users, max length]: see `history_schema`.
    features: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ItemFeatures:
    """The backbone's inputs for each item of the catalog."""

    sids: Tensor  # [items, depth]
    slots: Tensor  # [items]: the item's row in the model's item embedding, 0 if it has none

    def build_histories(self, clicks: Ragged) -> Histories:
        """Look up the items of `clicks`, and pad them and their per-event features with 0."""
        lengths = clicks.lengths
        codes = pad(take(self.sids, clicks.values).long(), lengths, 0)
        slots = pad(take(self.slots, clicks.values).long(), lengths, 0)
        features = {name: pad(values, lengths, 0) for name, values in clicks.features.items()}
        return Histories(codes, slots, lengths, features)

    def to(self, device: torch.device) -> ItemFeatures:
        """Return the features on `device`."""
        return ItemFeatures(self.sids.to(device), self.slots.to(device))


class _EncodingBackbone(Protocol):
    """A history is encoded once and shared by all of its beams."""

    @property
    def history_length(self) -> int:
        """The maximum number of a user's latest clicks that `encode` receives."""

    def encode(self, histories: Histories) -> Any:
        """Encode `histories` into a context, which the search passes unchanged to `logits`."""


class Backbone(_EncodingBackbone, Protocol):
    """A model for a left-to-right search. `encode` and `logits` must be pure."""

    def logits(self, context: Any, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """Score the code at `level`: `user` [R], `codes` [R, depth] -> a new [R, codebook].

        `user` indexes `context`. `codes` holds the prefix, then `UNKNOWN`. The search makes no call
        for a prefix with one child, so `codes` can hold a code that this backbone never scored.
        """


class ExternalBackbone(Backbone, Protocol):
    """A backbone that also supports decoding without renormalization over the legal codes."""

    def log_probs(self, context: Any, user: Tensor, codes: Tensor, level: int) -> Tensor:
        """As `logits`, after a log-softmax over the model's whole vocabulary."""


@runtime_checkable
class BackboneFactory(Protocol):
    """A model that is too large to copy for each precision, or to run at any batch size."""

    def build_backbone(self, device: torch.device, dtype: torch.dtype) -> ExternalBackbone:
        """Return a backbone that runs on `device` in `dtype`."""

    def estimate_cells_per_user(self, width: int, full_softmax: bool) -> int:
        """Estimate one user's peak tensor elements at beam `width`, with `full_softmax` or not."""


class MaskedBackbone(_EncodingBackbone, Protocol):
    """A model for a search that fixes positions in any order. Both methods must be pure."""

    def logits(self, context: Any, user: Tensor, codes: Tensor) -> Tensor:
        """Score every `UNKNOWN` code: `user` [R], `codes` [R, depth] -> [R, depth, max codebook].

        `user` indexes `context`. The tensor must be new, and finite even where it is not read: at
        the fixed positions, and past the end of a shorter codebook.
        """


AnyBackbone = Backbone | MaskedBackbone
