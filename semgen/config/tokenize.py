"""The settings of `tokenize`. All but max_shared_codes_share apply only when codebooks are fit."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from semgen.config.values import MAX_CODEBOOK_SIZE, Section, Text
from semgen.core.search.spec import MAX_SID_DEPTH

DEFAULT_TEXT_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MAX_SIDS = 2**62  # SIDs are compared as 64-bit integers.


class TokenizeConfig(Section):
    vectors: Literal["embedding", "text", "clicks"] | None = Field(
        default=None,
        description="The source of the items' vectors: their `embedding` column, their `text` "
        "column through `text_model`, or the `clicks` that they share. The default is the first "
        "of these that the items have. Text needs the `text` extra.",
    )
    quantizer: Literal["kmeans", "rqvae"] = Field(
        default="kmeans",
        description="The quantizer that turns vectors into codes: residual k-means, or an RQ-VAE, "
        "which is fitted on the driver's GPU if there is one.",
    )
    levels: int = Field(
        default=3,
        ge=1,
        lt=MAX_SID_DEPTH,
        description="The number of quantized codes. A SID has one more, which makes it unique.",
    )
    codebook_size: int = Field(
        default=256,
        ge=2,
        le=MAX_CODEBOOK_SIZE,
        description="The number of codes at each level. Its power to `levels` + 1 must not exceed "
        "2^62.",
    )
    text_model: Text = Field(
        default=DEFAULT_TEXT_MODEL,
        description="The hub name or directory of a sentence-transformers model with safetensors "
        "weights. The default is multilingual; `sentence-transformers/all-MiniLM-L6-v2` is better "
        "if all text is English. Codebooks keep the model that they were fitted with.",
    )
    max_sample_items: int = Field(
        default=100_000,
        ge=2,
        description="The largest number of items that the codebooks are fitted on.",
    )
    rqvae_steps: int = Field(
        default=2000, ge=1, description="The number of training steps of the RQ-VAE."
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="The random seed of the sample and of the quantizer."
    )
    max_unreadable_text_share: float = Field(
        default=0.1,
        ge=0,
        le=1,
        description="The fit fails and stores nothing if `text_model` can't read over this share "
        "of the texts, and more than two. A text is unreadable if at least half of its tokens are "
        "unknown.",
    )
    max_shared_codes_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The fit fails and stores nothing if over this share of the items, and more "
        "than ten, get the same codes. The limit also applies to over 256 new items with "
        "embeddings or text, which a run then leaves out with a warning.",
    )

    @model_validator(mode="after")
    def _validate_sid_count(self) -> TokenizeConfig:
        if self.codebook_size ** (self.levels + 1) > _MAX_SIDS:
            raise ValueError(
                "codebook_size ** (levels + 1) exceeds 2^62 SIDs; lower levels or codebook_size"
            )
        return self

    @property
    def codebook_sizes(self) -> tuple[int, ...]:
        """The size of each level. The last code disambiguates items whose other codes collide."""
        return (self.codebook_size,) * (self.levels + 1)
