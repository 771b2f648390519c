"""Timed click sequences, and next-days backbones with random weights."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np
import torch

from semgen.core.models.files import NEXT_DAYS_BACKBONES
from semgen.core.models.kinds import MASKED
from semgen.core.models.next_days.encoder import NextDaysArchitecture
from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.properties import ModelProperties
from semgen.core.ragged import Ragged
from semgen.core.trend_schema import MICROS_PER_DAY
from tests.reference.next_days import Mixture

CUTOFF = 20_000 * MICROS_PER_DAY


def build_sequences(histories):
    """Convert `histories` of (time, item) or (time, item, event) to a `Ragged`."""
    clicks = [(*click, 0)[:3] for history in histories for click in history]
    times, items, events = torch.tensor(clicks, dtype=torch.long).view(-1, 3).T.contiguous()
    sequences = Ragged.from_lengths(items, torch.tensor(list(map(len, histories))))
    return Ragged(items, sequences.offsets, {"ts": times, "event": events})


def add_times(rng, histories, days=60):
    """Give each item of `histories` a distinct, ascending time in the `days` before CUTOFF."""
    return [
        list(
            zip(
                np.sort(CUTOFF - 1 - rng.integers(days * MICROS_PER_DAY, size=len(items))).tolist(),
                items,
                strict=True,
            )
        )
        for items in histories
    ]


def build_random_backbone(kind, sizes, seed=0):
    torch.manual_seed(seed)
    properties = ModelProperties(orders_ties_by_item_id=False, reads_trends=True)
    shape = NextDaysArchitecture(tuple(sizes), 0, history_length=20, event_types=(0, 7), width=8)
    backbone = NEXT_DAYS_BACKBONES[kind](shape, properties).eval().requires_grad_(False)
    for parameter in backbone.parameters():
        parameter.normal_(std=0.3)
    return backbone


@torch.no_grad()
def encode_reference_user(backbone, catalog, problem, history, excluded=()):
    """Return one user's inputs for the reference searches.

    They are the network's preferences as a function of the known codes, the mixture, and `problem`
    with the pointer's items ranked first.
    """
    items = ItemInputs.build(catalog.features, catalog.trends, catalog.trie.leaf >= 0)
    forecast = backbone.forecaster(items)
    clicks = build_sequences([history[-backbone.history_length :]])
    state, logits = backbone.encode_users(clicks, catalog.trends.cutoff, items, forecast)
    weights = {
        item: math.exp(logit)
        for item, logit in zip(logits.pairs.tolist(), logits.logits.tolist(), strict=True)
        if item not in excluded
    }
    total = sum(weights.values()) + (gate := math.exp(logits.gate_logits))
    pointer = {item: weight / total for item, weight in weights.items()}
    rank = [(-pointer.get(item, 0), rank) for item, rank in enumerate(problem.rank)]

    @cache
    def compute_preferences(codes):
        padded = torch.tensor([[*codes, *[-1] * (catalog.trie.depth - len(codes))]])
        level = () if backbone.kind == MASKED else (len(codes),)
        return backbone.logits(state, torch.tensor([0]), padded, *level)[0].tolist()

    counts = Counter(compress(problem.sids, problem.available))
    shares = forecast.exp() / torch.tensor([max(counts[sid], 1) for sid in problem.sids])
    mixture = Mixture(gate / total, (shares / shares.sum()).tolist(), pointer)
    return compute_preferences, mixture, replace(problem, rank=rank)
