"""Executor stages that convert text to vectors, and vectors or neighbours to codes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyspark.sql import types as T
from torch import Tensor

from semgen.core.ragged import take
from semgen.spark.arrow import to_list_array, to_matrix, to_ragged, to_tensor
from semgen.spark.columns import ITEM
from semgen.spark.udf import Output, Worker
from semgen.tokenize.quantizer import Quantizer
from semgen.tokenize.text import find_readable_texts, load_text_model

_TEXT_BATCH_SIZES = {"cpu": 32, "cuda": 512}

VECTORS_SCHEMA = T.StructType().add(ITEM, T.IntegerType()).add("vector", T.ArrayType(T.FloatType()))
CODES_SCHEMA = T.StructType().add(ITEM, T.IntegerType()).add("codes", T.ArrayType(T.IntegerType()))


@dataclass(frozen=True)
class EmbedTexts:
    """Maps rows of item and text to `VECTORS_SCHEMA`, omitting texts that the model can't read."""

    bundle: str

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker on `device` from the files in `directory`."""
        model = load_text_model(str(directory), str(device))

        def embed(rows: pa.Table) -> Tensor:
            # Padding perturbs a vector, so equal texts are embedded once to get equal codes.
            texts = rows["text"].combine_chunks().dictionary_encode()
            vectors = model.encode(
                texts.dictionary.to_pylist(),
                batch_size=_TEXT_BATCH_SIZES[device.type],
                normalize_embeddings=True,
                show_progress_bar=False,
            )
            return torch.as_tensor(vectors).float()[to_tensor(texts.indices)]

        def embed_readable_texts(rows: pa.Table) -> Iterator[Output]:
            readable = rows.filter(find_readable_texts(model, rows["text"].to_pylist()))
            if len(readable):
                yield from _build_worker("vector", embed)(readable)

        return embed_readable_texts


@dataclass(frozen=True)
class QuantizeVectors:
    """Maps rows of `VECTORS_SCHEMA` to `CODES_SCHEMA`."""

    bundle: str

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker on `device` from the files in `directory`."""
        quantizer = Quantizer.load(directory).to(device)

        def quantize(rows: pa.Table) -> Tensor:
            vectors = torch.from_numpy(to_matrix(rows["vector"])).to(device)
            return quantizer.quantize_latent(quantizer.encode_vectors(vectors)).int()

        return _build_worker("codes", quantize)


@dataclass(frozen=True)
class QuantizeNeighbours:
    """Maps rows of `find_neighbours` to `CODES_SCHEMA`, via the neighbours' mean latent vector."""

    bundle: str

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker on `device` from the files in `directory`."""
        quantizer = Quantizer.load(directory).to(device)
        level_count, _, width = quantizer.codebooks.shape

        def quantize(rows: pa.Table) -> Tensor:
            codes = to_ragged(rows["sids"]).values
            sids = codes.view(-1, level_count + 1).to(device)
            row_index = torch.repeat_interleave(
                to_tensor(pc.list_value_length(rows["weights"])).long()
            )
            weight = to_tensor(pc.list_flatten(rows["weights"])).float()
            share = (weight / take(torch.bincount(row_index, weight), row_index)).to(device)
            weighted = quantizer.lookup_code_vectors(sids[:, :level_count]).sum(1) * share[:, None]
            mean = weighted.new_zeros(len(rows), width).index_add_(
                0, row_index.to(device), weighted
            )
            return quantizer.quantize_latent(mean).int()

        return _build_worker("codes", quantize)


def _build_worker(column: str, compute: Callable[[pa.Table], Tensor]) -> Worker:
    """Return a worker that yields item, and the rows of `compute`'s result as `column`."""

    def process_batch(rows: pa.Table) -> Iterator[pa.Table]:
        values = compute(rows).cpu()
        lists = to_list_array(values.flatten(), torch.full((len(values),), values.shape[1]))
        yield pa.table({ITEM: rows[ITEM], column: lists})

    return process_batch
