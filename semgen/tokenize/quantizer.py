"""A residual quantizer: an encoder, then at each level the code nearest to the residual."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

_SHAPE_FILE = "quantizer.json"
_WEIGHTS_FILE = "quantizer.safetensors"
_MAX_DISTANCES_PER_CHUNK = 1 << 22


class QuantizerShape(BaseModel):
    """The contents of quantizer.json."""

    widths: list[int]
    levels: int
    size: int  # of each codebook


def build_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Return a ReLU network with the layer `widths`. With one width, it is the identity."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def find_nearest_codes(points: Tensor, codebook: Tensor) -> Tensor:
    """Return the index of the row of `codebook` that is nearest to each row of `points`."""
    squared_norms = codebook.square().sum(1)
    chunks = points.split(max(_MAX_DISTANCES_PER_CHUNK // len(codebook), 1))
    return torch.cat(
        [torch.addmm(squared_norms, chunk, codebook.T, alpha=-2).argmin(1) for chunk in chunks]
    )


class Quantizer(nn.Module):
    """`level_count` codebooks of `codebook_size` vectors, behind an encoder with layer `widths`.

    `widths` starts with the input width and ends with the codebook width. Residual k-means has no
    encoder, and so a single width.
    """

    mean: Tensor
    spread: Tensor  # the standard deviation over all dimensions; the name is a stored key

    def __init__(self, widths: Sequence[int], level_count: int, codebook_size: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("mean", torch.zeros(widths[0]))
        self.register_buffer("spread", torch.ones(()))
        self.encoder = build_mlp(widths)
        self.codebooks = nn.Parameter(torch.zeros(level_count, codebook_size, widths[-1]))

    def fit_scale(self, vectors: Tensor) -> None:
        """Fit the mean of `vectors` and one scale for all dimensions, preserving distance order."""
        self.mean = vectors.mean(0)
        self.spread = (vectors - self.mean).square().mean().sqrt()
        self.spread[self.spread == 0] = 1

    def scale_vectors(self, vectors: Tensor) -> Tensor:
        """Standardize `vectors` [items, input width]."""
        return (vectors - self.mean) / self.spread

    def encode_vectors(self, vectors: Tensor) -> Tensor:
        """Return the latent vectors [items, codebook width] of `vectors`."""
        return self.encoder(self.scale_vectors(vectors))

    @torch.no_grad()
    def quantize_latent(self, latent: Tensor) -> Tensor:
        """Return the codes [items, levels] of the `latent` vectors."""
        codes = []
        for codebook in self.codebooks:
            codes.append(find_nearest_codes(latent, codebook))
            latent = latent - codebook[codes[-1]]
        return torch.stack(codes, 1)

    def lookup_code_vectors(self, codes: Tensor) -> Tensor:
        """Return the vectors [items, levels, width] of `codes`, which sum to a quantized latent."""
        return self.codebooks[torch.arange(len(self.codebooks), device=codes.device), codes]

    def save(self, directory: Path) -> None:
        """Write the weights and the shape to `directory`."""
        level_count, codebook_size, _ = self.codebooks.shape
        save_file(self.state_dict(), directory / _WEIGHTS_FILE)
        shape = QuantizerShape(widths=self.widths, levels=level_count, size=codebook_size)
        (directory / _SHAPE_FILE).write_text(shape.model_dump_json())

    @classmethod
    def load(cls, directory: Path) -> Quantizer:
        """Read the frozen quantizer that `save` wrote to `directory`."""
        shape = QuantizerShape.model_validate_json((directory / _SHAPE_FILE).read_text())
        quantizer = cls(shape.widths, shape.levels, shape.size)
        quantizer.load_state_dict(load_file(directory / _WEIGHTS_FILE))
        return quantizer.requires_grad_(False)
