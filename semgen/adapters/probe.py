"""Reference logits from a model's unmodified forward pass, which its backbone must reproduce.

The check rejects an architecture that an adapter would compute incorrectly. The probe is stored
with the model, so it also detects a later change to transformers or to the user's class.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from semgen.core.models.backbone import UNKNOWN, ExternalBackbone, ItemFeatures
from semgen.core.ragged import Ragged

# Relative to a logit's own magnitude, or to the largest one below `_MASK_MAGNITUDE` if greater.
_TOLERANCE = 2e-4
_MASK_MAGNITUDE = 100  # A mask such as -1e9 must not widen the tolerance of the other logits.


class ProbeError(ValueError):
    """The model fails as a backbone, or its logits differ from the reference."""


@dataclass(frozen=True)
class Probe:
    """Inputs and reference logits of three users, with 0, 1 and all of the items of `history`."""

    history: Tensor  # [history length, depth]
    targets: Tensor  # [rows, depth]
    user: Tensor  # [rows]
    logits: Tensor  # [rows, sum of codebook sizes]

    @classmethod
    @torch.inference_mode()
    def record(
        cls,
        compute_reference_logits: Callable[[Tensor, Tensor], list[Tensor]],
        sids: Tensor,
        history_length: int,
    ) -> Probe:
        """Run `compute_reference_logits` on `history_length` items and targets from `sids`."""
        user = torch.tensor([0, 1, 2, 2])
        generator = torch.Generator().manual_seed(0)
        indices = torch.randint(len(sids), (history_length + len(user),), generator=generator)
        sampled = sids[indices].long()
        history, targets = sampled[:history_length].clone(), sampled[history_length:].clone()
        lengths = _list_history_lengths(history)
        with _translate_model_errors():
            logits = [
                torch.cat(compute_reference_logits(history[: lengths[user_index]], target))
                for user_index, target in zip(user, targets, strict=True)
            ]
        return cls(history, targets, user, torch.stack(logits).float())

    def save(self, file: Path) -> None:
        """Write the probe to the safetensors `file`."""
        tensors = {
            "history": self.history,
            "targets": self.targets,
            "user": self.user,
            "logits": self.logits,
        }
        save_file(tensors, file)

    @classmethod
    def load(cls, file: Path) -> Probe:
        """Read the probe that `save` wrote to `file`."""
        return cls(**load_file(file))

    @torch.inference_mode()
    def check(self, backbone: ExternalBackbone, codebook_sizes: list[int]) -> None:
        """Raise `ProbeError` unless `backbone` returns the reference logits in `codebook_sizes`."""
        if not self.logits.isfinite().all():
            raise ProbeError("the model returns NaN or infinite logits")
        with _translate_model_errors():
            actual = self._score_levels(backbone, backbone.logits)
        shapes = [list(logits.shape) for logits in actual]
        if shapes != (expected := [[len(self.user), size] for size in codebook_sizes]):
            raise ProbeError(f"the logits have the shapes {shapes}, expected {expected}")
        errors, magnitudes = (torch.cat(actual, 1) - self.logits).abs(), self.logits.abs()
        scale = magnitudes.where(magnitudes < _MASK_MAGNITUDE, 0).max()
        is_close = errors <= _TOLERANCE * magnitudes.clamp(min=scale)
        if not is_close.all():
            raise ProbeError(f"the logits differ by up to {float(errors[~is_close].max()):.2g}")

    @torch.inference_mode()
    def compute_probability_on_codes(
        self, backbone: ExternalBackbone, known_codes: list[Tensor]
    ) -> float:
        """Return the minimum, over the levels, of `backbone`'s full-softmax mass on `known_codes`.

        It is near 1 if the input format is the one that the model was trained with.
        """
        levels = zip(self._score_levels(backbone, backbone.log_probs), known_codes, strict=True)
        return min(
            float(log_probs[self.user > 0][:, is_known].exp().sum(1).mean())
            for log_probs, is_known in levels
        )

    def _score_levels(
        self, backbone: ExternalBackbone, score_level: Callable[..., Tensor]
    ) -> list[Tensor]:
        features = ItemFeatures(self.history, torch.zeros(len(self.history), dtype=torch.long))
        lengths = _list_history_lengths(self.history)
        clicks = Ragged.from_lists([list(range(length)) for length in lengths])
        context = backbone.encode(features.build_histories(clicks))
        levels = torch.arange(self.history.shape[1])
        # The deepest level is scored first, as in a search that skips single-child prefixes.
        return [
            score_level(context, self.user, self.targets.where(levels < level, UNKNOWN), level)
            for level in reversed(range(len(levels)))
        ][::-1]


def _list_history_lengths(history: Tensor) -> list[int]:
    return [0, 1, len(history)]


@contextmanager
def _translate_model_errors() -> Iterator[None]:
    """Convert any exception to `ProbeError`, because the block runs third-party code."""
    try:
        yield
    except Exception as error:
        raise ProbeError(f"{type(error).__name__}: {error}") from error
