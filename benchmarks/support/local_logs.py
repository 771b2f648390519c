"""Trains semgen's model on a public log in one process, with no Spark.

It uses the tokenizer, trainer and trends of `semgen train`, at their defaults.
"""

from __future__ import annotations

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.support.workload import Workload
from semgen.config.tokenize import TokenizeConfig
from semgen.config.training import TrainConfig
from semgen.core.catalog import Catalog
from semgen.core.history_schema import EVENT, TIME
from semgen.core.ragged import Ragged, compute_offsets
from semgen.core.tie_order import compute_tie_hash
from semgen.core.trie import Trie
from semgen.training.next_days.period import Period
from semgen.training.next_days.task import NextDaysData
from semgen.training.next_days.trends import compute_past_trends
from semgen.training.trainer import train_backbone

_USERS_PER_VALIDATION_USER = 10


def parse_cutoff(date: str) -> int:
    """Return the start of `date` in UTC, in microseconds since 1970."""
    return int(dt.datetime.fromisoformat(date).replace(tzinfo=dt.UTC).timestamp()) * 10**6


def read_items(directory: Path) -> pd.DataFrame:
    """Return the items of the log in `directory`, in the order of their indices."""
    return pd.read_parquet(directory / "items.parquet").sort_values("item_id", ignore_index=True)


def read_sequences(directory: Path, items: pd.DataFrame) -> Ragged:
    """Return each user's clicks on `items`, in the order of a history. The users are shuffled."""
    clicks = pd.read_parquet(directory / "clicks.parquet")
    if "event" in clicks:
        clicks = clicks[clicks["event"] != "cancel"]
    times = pd.to_datetime(clicks["ts"], utc=True).dt.as_unit("us").astype("int64").to_numpy()
    item = pd.Index(items["item_id"]).get_indexer(clicks["item_id"])
    user, user_ids = pd.factorize(clicks["user_id"], sort=True)
    user = np.random.default_rng(0).permutation(len(user_ids))[user]
    tie_hash = list(map(compute_tie_hash, times.tolist(), clicks["item_id"].tolist()))
    order = np.lexsort((tie_hash, times, user))
    order = order[item[order] >= 0]
    features = {TIME: torch.tensor(times[order]), EVENT: torch.zeros(len(order), dtype=torch.long)}
    lengths = torch.tensor(np.bincount(user[order]))
    return Ragged(torch.tensor(item[order]), compute_offsets(lengths), features)


def build_sids(items: pd.DataFrame) -> np.ndarray:
    """Return the `sid` column of `items`, or else SIDs from their `text`."""
    if "sid" in items:
        return np.stack(items["sid"].to_numpy()).astype(np.int32)
    from semgen.tokenize.kmeans import fit_kmeans
    from semgen.tokenize.text import load_text_model
    from semgen.tokenize.unique import assign_unique_sids

    settings = TokenizeConfig()
    model = load_text_model(settings.text_model)
    vectors = torch.tensor(model.encode(items["text"].tolist(), normalize_embeddings=True))
    quantizer = fit_kmeans(vectors, settings)
    codes = quantizer.quantize_latent(quantizer.encode_vectors(vectors)).numpy()
    no_sids = np.empty((0, settings.levels + 1), np.int32)
    return assign_unique_sids(codes, no_sids, settings.codebook_size)


def train_workload(
    sequences: Ragged,
    sids: np.ndarray,
    cutoff: int,
    horizon_days: int,
    kind: str,
    settings: TrainConfig,
) -> Workload:
    """Train a backbone of `kind` under `settings`, on the `sequences` before `cutoff`."""
    known = sequences.filter_values(sequences.features[TIME] < cutoff)
    is_validation = torch.arange(len(known)) % _USERS_PER_VALIDATION_USER == 0
    period = Period(cutoff, horizon_days, is_validation)
    data = NextDaysData(torch.from_numpy(sids), known, period, settings)
    backbone = train_backbone(data, kind).backbone
    trends = compute_past_trends(known, len(sids), [cutoff])[cutoff]
    rank = (-trends.counts[:, -1]).argsort(stable=True).argsort().int()
    catalog = Catalog(data.features, Trie.build(sids), rank, {}, {}, trends=trends)
    return Workload(backbone, catalog, known, torch.zeros(len(known)))
