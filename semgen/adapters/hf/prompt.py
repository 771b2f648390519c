"""A model's input format as token IDs, so that the executors need no tokenizer."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from semgen.adapters.hf.code_tokens import NO_TOKEN, CodeTokens
from semgen.core.models.backbone import Histories

Sids = Sequence[Sequence[int]]


class Prompt(BaseModel):
    """The token IDs of the codes and of the text around them; the contents of prompt.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    codes: CodeTokens
    before: list[int]
    separator: list[int]
    after: list[int]
    empty: list[int]  # the whole prompt of a user with no history

    def encode_sid(self, sid: Sequence[int]) -> list[int]:
        """Return the token of each code of `sid`."""
        return [tokens[code] for tokens, code in zip(self.codes, sid, strict=True)]

    def encode_history(self, history: Sids) -> list[int]:
        """Return the whole prompt for the SIDs of `history`."""
        body = [token for sid in history for token in (*self.separator, *self.encode_sid(sid))]
        return [*self.before, *body[len(self.separator) :], *self.after] if body else self.empty

    def encode_batch(self, histories: Histories) -> tuple[Tensor, Tensor]:
        """Return the left-padded token IDs [users, T] of `histories`, and the non-padding mask."""
        rows = zip(histories.codes.tolist(), histories.lengths.tolist(), strict=True)
        prompts = [self.encode_history(codes[:length]) for codes, length in rows]
        # At least 2, because a causal model's prefill excludes the last token.
        max_length = max(2, *map(len, prompts))
        padded = [[NO_TOKEN] * (max_length - len(prompt)) + prompt for prompt in prompts]
        ids = torch.tensor(padded, device=histories.codes.device)
        return ids.clamp(min=0), ids != NO_TOKEN

    def count_max_tokens(self, history_length: int) -> int:
        """Count the input tokens for `history_length` items and the target's longest prefix."""
        depth = len(self.codes)
        return len(self.encode_history([[0] * depth] * history_length)) + depth - 1
