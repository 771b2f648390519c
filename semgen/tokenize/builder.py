"""Fits codebooks on a bounded sample, and assigns SIDs to the items in Spark."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from torch import Tensor

from semgen.errors import InputError
from semgen.progress import track_progress
from semgen.sources.embeddings import validate_embeddings
from semgen.sources.tables import translate_read_errors
from semgen.spark.arrow import to_list_array, to_matrix
from semgen.spark.columns import CATEGORY, ITEM, ITEM_ID, SID
from semgen.spark.progress import track_inference
from semgen.spark.udf import distribute_artifact, map_with_torch, repartition_for_inference
from semgen.tokenize import collapse, stages, text
from semgen.tokenize.cooccurrence import compute_click_vectors
from semgen.tokenize.inputs import TokenizerInputs
from semgen.tokenize.kmeans import fit_kmeans
from semgen.tokenize.provisional import compute_provisional_codes
from semgen.tokenize.quantizer import Quantizer
from semgen.tokenize.rqvae import fit_rqvae
from semgen.tokenize.unique import assign_unique_sids
from semgen.training.sample import remove_validation_clicks, sample_users
from semgen.warehouse.item_sids import IS_PROVISIONAL

log = logging.getLogger(__name__)

QUANTIZERS = {"kmeans": fit_kmeans, "rqvae": fit_rqvae}
_HASH_BUCKETS = 1_000_000
_MAX_NEIGHBOUR_ROUNDS = 5  # Each reaches the neighbours of the previous one's items.


class SidBuilder:
    """Builds rows of item, item_id, sid and is_provisional from the `vector_source` of `inputs`.

    `fit` writes the codebook files to `directory`, and `extend` reads them from there.
    """

    def __init__(self, inputs: TokenizerInputs, vector_source: str, directory: Path) -> None:
        self._inputs, self._vector_source, self._directory = inputs, vector_source, directory
        self._scope, self._settings = inputs.scope, inputs.config.tokenize

    def fit(self) -> DataFrame:
        """Fit new codebooks, and return a SID for each item that has a vector or a category."""
        log.info("Building SIDs from the items' %s", self._vector_source)
        sids = self._fit_on_clicks() if self._vector_source == "clicks" else self._fit_on_contents()
        remaining_items = self._inputs.items.join(sids, ITEM, "left_anti")
        provisional_sids = build_provisional_sids(
            self._inputs, remaining_items, sids, sids, self._settings.codebook_sizes
        )
        return sids if provisional_sids is None else sids.union(provisional_sids)

    def extend(self, features: DataFrame, used_sids: DataFrame) -> DataFrame | None:
        """Return SIDs from the frozen codebooks, none in `used_sids`; None if there are none.

        `features` is the result of `TokenizerInputs.build_item_features`.
        """
        quantizer = Quantizer.load(self._directory)
        if self._vector_source != "clicks":
            features = self._build_vectors(features, features.count(), quantizer.widths[0])
        if (result := _collect_codes(self._compute_codes(quantizer, features))) is None:
            return None
        items, codes = result
        codebook_size = quantizer.codebooks.shape[1]
        # Many new items may well have one bestseller as their only neighbour.
        if self._vector_source != "clicks":
            self._refuse_collapse(items, codes, codebook_size, collapse.MAX_VARIANTS_IN_EXTENSION)
        return _assign_sids(self._inputs, items, codes, codebook_size, used_sids)

    def _fit_on_contents(self) -> DataFrame:
        source, settings = self._vector_source, self._settings
        contents = self._inputs.read_contents(source, self._inputs.items)
        with translate_read_errors("items"):
            item_count = contents.count()
        if not item_count:
            raise InputError(
                f"No item has any {source}. Check items.columns.{source}, or set "
                "tokenize.vectors to clicks."
            )
        if source == "text":
            base_directory = self._inputs.config.base_directory
            text.save_text_model(settings.text_model, base_directory, self._directory)
        vectors = self._build_vectors(contents, item_count)
        if source == "text":
            all_texts = contents.join(vectors, ITEM, "left")
            item_count = collapse.require_readable_texts(all_texts, item_count, settings)
        quantizer = self._fit_quantizer(self._sample_vectors(vectors, item_count))
        with track_inference(self._scope.spark, "Assigning codes", "items", item_count):
            result = _collect_codes(self._compute_codes(quantizer, vectors))
        assert result is not None
        return self._assign_first_sids(*result)

    def _fit_on_clicks(self) -> DataFrame:
        inputs, train, settings = self._inputs, self._inputs.config.train, self._settings
        sequences = remove_validation_clicks(
            sample_users(inputs.read_clicks().rows, train), inputs.config
        )
        with track_progress("Computing item vectors from the clicks"):
            items, vectors = compute_click_vectors(
                sequences, settings.max_sample_items, settings.seed
            )
        if not len(items):
            raise InputError(
                "SIDs can't be built from these clicks: too few users clicked two different items."
                "\nSet items.columns.text or items.columns.embedding, or raise lookback_days."
            )
        quantizer = self._fit_quantizer(vectors)
        codes = quantizer.quantize_latent(quantizer.encode_vectors(vectors)).numpy()
        sids = self._assign_first_sids(items, codes)
        for _ in range(_MAX_NEIGHBOUR_ROUNDS):
            remaining_items = inputs.items.join(sids, ITEM, "left_anti")
            features = inputs.build_item_features("clicks", remaining_items, sids)
            if features.isEmpty() or (new_sids := self.extend(features, sids)) is None:
                break
            sids = sids.union(new_sids)
        return sids

    def _assign_first_sids(self, items: np.ndarray, codes: np.ndarray) -> DataFrame:
        codebook_size = self._settings.codebook_size
        self._refuse_collapse(items, codes, codebook_size, collapse.MAX_VARIANTS_IN_FIT)
        return _assign_sids(self._inputs, items, codes, codebook_size)

    def _refuse_collapse(
        self, items: np.ndarray, codes: np.ndarray, codebook_size: int, max_variants: int
    ) -> None:
        max_share = self._settings.max_shared_codes_share
        if len(rows := collapse.find_collapsed_rows(codes, codebook_size, max_share, max_variants)):
            raise collapse.build_collapse_error(
                self._inputs.items, items[rows], len(items), self._vector_source, self._settings
            )

    def _build_vectors(
        self, contents: DataFrame, item_count: int, expected_width: int | None = None
    ) -> DataFrame:
        if self._vector_source == "text":
            bundle = distribute_artifact(self._scope.spark, self._copy_text_model)
            texts = repartition_for_inference(contents.select(ITEM, "text"), item_count, ITEM)
            with track_inference(self._scope.spark, "Embedding texts", "items", item_count):
                vectors = map_with_torch(texts, stages.EmbedTexts(bundle), stages.VECTORS_SCHEMA)
                self._scope.cache(vectors).count()
            return vectors
        width = validate_embeddings(contents)
        if expected_width and width != expected_width:
            raise InputError(
                f"New items have embeddings of width {width}, but the codebooks expect "
                f"{expected_width}.\n"
                "Fix the embeddings, or run `semgen tokenize --refit` and then `semgen train`."
            )
        return contents.select(ITEM, "vector")

    def _copy_text_model(self, destination: Path) -> None:
        source = self._directory / text.TEXT_MODEL_DIRECTORY
        shutil.copytree(source, destination, dirs_exist_ok=True)

    def _sample_vectors(self, vectors: DataFrame, item_count: int) -> Tensor:
        """Collect a sample that is selected by a hash, and so independent of partitioning."""
        item_hash = F.xxhash64(ITEM, F.lit(self._settings.seed))
        sample_size = self._settings.max_sample_items
        # Oversample by five standard deviations, so that at least `sample_size` rows pass.
        bucket_limit = _HASH_BUCKETS * (sample_size + 5 * sample_size**0.5 + 10) / item_count
        rows = vectors.where(F.pmod(item_hash, _HASH_BUCKETS) < bucket_limit)
        table = rows.select(item_hash.alias("order"), "vector").toArrow().sort_by("order")
        return torch.from_numpy(to_matrix(table["vector"][:sample_size]))

    def _fit_quantizer(self, vectors: Tensor) -> Quantizer:
        log.info("Fitting %s on %s items", self._settings.quantizer, f"{len(vectors):,}")
        quantizer = QUANTIZERS[self._settings.quantizer](vectors, self._settings)
        quantizer.save(self._directory)
        return quantizer

    def _compute_codes(self, quantizer: Quantizer, features: DataFrame) -> DataFrame:
        is_from_clicks = self._vector_source == "clicks"
        stage_class = stages.QuantizeNeighbours if is_from_clicks else stages.QuantizeVectors
        stage = stage_class(distribute_artifact(self._scope.spark, quantizer.save))
        return map_with_torch(features, stage, stages.CODES_SCHEMA)


def build_provisional_sids(
    inputs: TokenizerInputs,
    items: DataFrame,
    peer_sids: DataFrame,
    used_sids: DataFrame,
    codebook_sizes: Sequence[int],
) -> DataFrame | None:
    """Return provisional SIDs for the `items` of `inputs` that allow one; None if none does.

    They are derived from `peer_sids` (item, sid), fit `codebook_sizes`, and avoid `used_sids`.
    """
    peers = peer_sids.select(ITEM, SID).join(inputs.items.select(ITEM, CATEGORY), ITEM, "inner")
    if (result := _collect_codes(compute_provisional_codes(items, peers, codebook_sizes))) is None:
        return None
    return _assign_sids(inputs, *result, codebook_sizes[-1], used_sids, is_provisional=True)


def _collect_codes(rows: DataFrame) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the item indices of `rows`, sorted, and their codes [items, levels]; None if empty."""
    table = rows.toArrow().sort_by(ITEM)
    return (table[ITEM].to_numpy(), to_matrix(table["codes"])) if len(table) else None


def _assign_sids(
    inputs: TokenizerInputs,
    items: np.ndarray,
    codes: np.ndarray,
    codebook_size: int,
    used_sids: DataFrame | None = None,
    *,
    is_provisional: bool = False,
) -> DataFrame:
    used = np.empty((0, codes.shape[1] + 1), np.int32)
    if used_sids is not None:
        used = to_matrix(used_sids.select(SID).toArrow()[SID])
    sids = assign_unique_sids(codes, used, codebook_size, warn=not is_provisional)
    sid_lists = to_list_array(pa.array(sids.ravel()), torch.full((len(sids),), sids.shape[1]))
    table = pa.table({ITEM: items.astype(np.int32), SID: sid_lists})
    rows = inputs.scope.spark.createDataFrame(table, f"{ITEM} int, {SID} array<int>")
    return rows.join(inputs.items.select(ITEM, ITEM_ID), ITEM, "inner").withColumn(
        IS_PROVISIONAL, F.lit(is_provisional)
    )
