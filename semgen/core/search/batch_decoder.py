"""Decodes requests in batches of users, encoding each history once for all pools."""

from __future__ import annotations

import copy
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.kernels import uses_cpu_kernels
from semgen.core.models.backbone import (
    AnyBackbone,
    BackboneFactory,
    Histories,
    require_finite_logits,
)
from semgen.core.models.head import FactorizedBackbone
from semgen.core.models.kinds import MASKED
from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.next_days.network import NextDays
from semgen.core.models.next_days.seed_pointer import SeedPointer
from semgen.core.models.properties import get_model_properties
from semgen.core.ragged import find_nonzero, take
from semgen.core.search.batching import (
    disable_tf32,
    estimate_batch_size,
    is_out_of_memory,
)
from semgen.core.search.indexes import SearchIndexes
from semgen.core.search.pool_search import PoolSearch
from semgen.core.search.protocol import CandidateLists, EncodedBatch, Requests
from semgen.core.search.survival import compute_target_survival
from semgen.core.seeds import ITEM_SEED

log = logging.getLogger(__name__)

AnyModel = AnyBackbone | NextDays | BackboneFactory

_SCORES_PER_CANDIDATE = 4  # A candidate item takes the memory of about this many scores.
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


class BatchDecoder:
    """Decodes the lists of `pools` from `catalog` on `device`.

    `backbone` is one backbone, or a mapping with one for each kind that the pools need.
    """

    def __init__(
        self,
        backbone: AnyModel | Mapping[str, AnyModel],
        catalog: Catalog,
        pools: Mapping[str, PoolPlan],
        device: torch.device | str = "cpu",
    ) -> None:
        # Once glibc has freed a block this large it reuses memory, instead of returning each
        # batch's to the system and faulting it in again.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._device = torch.device(device)
        disable_tf32(self._device)
        self._catalog = catalog = catalog.to(self._device)
        self._model_keys = {name: _get_model_key(pool) for name, pool in pools.items()}
        self._backbones = {
            (kind, precision): _prepare_backbone(
                _select_backbone(backbone, kind), self._device, precision
            )
            for kind, precision in dict.fromkeys(self._model_keys.values())
        }
        self._properties = {
            kind: get_model_properties(_select_backbone(backbone, kind))
            for kind, _ in self._backbones
        }
        self._kinds_with_histories = {
            pool.decoder.backbone_kind for pool in pools.values() if pool.settings.reads_histories
        }
        self._items: dict[str, ItemInputs] = {}
        self._forecasts: dict[str, Tensor] = {}
        for (kind, _), model in self._backbones.items():
            if isinstance(model, NextDays) and kind not in self._items:
                self._items[kind] = _build_item_inputs(catalog, kind)
                with torch.inference_mode():
                    self._forecasts[kind] = require_finite_logits(
                        model.forecaster(self._items[kind])
                    )
        item_pool_kinds = {
            name: pool.decoder.backbone_kind
            for name, pool in pools.items()
            if pool.seed == ITEM_SEED and pool.decoder.backbone_kind in self._items
        }
        seed_pointers = {
            kind: SeedPointer(self._items[kind], self._forecasts[kind])
            for kind in set(item_pool_kinds.values())
        }
        self._seed_pointers = {name: seed_pointers[kind] for name, kind in item_pool_kinds.items()}
        forecasts = {
            kind: _average_shared_sids(forecast, catalog.trie.leaf)
            for kind, forecast in self._forecasts.items()
        }
        self.searches = _build_searches(SearchIndexes(catalog, forecasts), pools)
        cache_cells = max(_estimate_cache_cells(backbone, pool) for pool in pools.values())
        score_count = max(
            _count_scores(self._backbones[self._model_keys[name]], catalog, pool)
            for name, pool in pools.items()
        )
        self.batch_size = estimate_batch_size(self._device, score_count, cache_cells)

    @torch.inference_mode()
    def __call__(self, requests: Requests) -> dict[str, CandidateLists]:
        """Return the lists of `requests` by pool, omitting pools that have none of the users.

        A pool that is not in `requests.alpha` is not searched, and its backbone encodes nothing.
        An out-of-memory error halves `batch_size` and retries the batch.
        """
        disable_tf32(self._device)
        requests = requests.to(self._device)
        parts: dict[str, list[CandidateLists]] = {}
        pending = self._sort_users(requests)
        while len(pending):
            rows = pending[: self.batch_size]
            try:
                decoded = dict(self._decode(requests, rows))
            except (RuntimeError, MemoryError) as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = len(rows) // 2
                log.warning("Out of memory: retrying with batch_size=%d", self.batch_size)
                continue
            pending = pending[len(rows) :]
            for name, lists in decoded.items():
                parts.setdefault(name, []).append(lists)
        return {name: CandidateLists.concatenate(lists) for name, lists in parts.items()}

    def iterate_encoded_batches(
        self, requests: Requests
    ) -> Iterator[tuple[Tensor, dict[str, EncodedBatch]]]:
        """Yield (row indices in `requests`, encoded batch by pool) for each batch."""
        requests = requests.to(self._device)
        order = self._sort_users(requests)
        for rows in order.split(self.batch_size) if len(order) else ():
            yield rows, self._encode(requests, rows)

    def _sort_users(self, requests: Requests) -> Tensor:
        """Return the rows of `requests` by history length, which minimizes a batch's padding.

        A match on several columns costs more: it builds a set for each combination in a batch.
        """
        max_length = max(backbone.history_length for backbone in self._backbones.values())
        order = requests.history.lengths.clamp(max=max_length).argsort(stable=True)
        for values in requests.match_values.values():
            for column in values.T if values.shape[1] > 1 else ():
                order = take(order, take(column, order).argsort(stable=True))
        return order

    def _encode(self, requests: Requests, rows: Tensor) -> dict[str, EncodedBatch]:
        users, seen = torch.arange(len(rows), device=rows.device), requests.seen.select_rows(rows)
        excluded = None if requests.excluded is None else requests.excluded.select_rows(rows)
        batches = {}
        keys = {name: key for name, key in self._model_keys.items() if name in requests.alpha}
        for kind, precision in dict.fromkeys(keys.values()):
            backbone = self._backbones[kind, precision]
            history = requests.get_history(self._properties[kind])
            recent, histories = history.keep_last(backbone.history_length, rows), None
            if not isinstance(backbone, NextDays) or kind in self._kinds_with_histories:
                histories = self._catalog.get_features(kind).build_histories(recent)
            if isinstance(backbone, NextDays):
                items = self._items[kind]
                now = items.trends.cutoff if requests.now is None else requests.now
                context, pointer = backbone.encode_users(recent, now, items, self._forecasts[kind])
                require_finite_logits(pointer.logits.sum() + pointer.gate_logits.sum())
            else:
                context, pointer = backbone.encode(cast(Histories, histories)), None
            batches[kind, precision] = EncodedBatch(
                backbone, context, histories, users, seen, pointer, excluded
            )
        by_pool = {name: batches[key] for name, key in keys.items()}
        for name in by_pool.keys() & requests.match_values.keys():
            values = take(requests.match_values[name], rows)
            by_pool[name] = replace(by_pool[name], match_values=values)
        for name in self._seed_pointers.keys() & requests.alpha.keys():
            pointer = self._seed_pointers[name](requests.history.keep_last(1, rows))
            by_pool[name] = replace(by_pool[name], pointer=pointer)
        return by_pool

    def _decode(self, requests: Requests, rows: Tensor) -> Iterator[tuple[str, CandidateLists]]:
        for name, batch in self._encode(requests, rows).items():
            alpha, users = take(requests.alpha[name], rows), rows
            members = find_nonzero(~alpha.isnan())
            if not len(members):
                continue
            if len(members) < len(rows):
                batch = batch.select_users(members)
                alpha, users = take(alpha, members), take(rows, members)
            start_time = time.perf_counter()
            items, result = self.searches[name](batch, alpha, requests.k)
            survival = users.new_empty(0, 2)
            if requests.targets:
                targets = requests.targets.select_rows(users)
                survival = compute_target_survival(self._catalog.trie, result, targets)
            seconds = torch.full_like(alpha, (time.perf_counter() - start_time) / len(users))
            yield name, CandidateLists.from_beam(users, items, seconds, survival)


def _build_item_inputs(catalog: Catalog, kind: str) -> ItemInputs:
    if catalog.trends is None:
        raise ValueError(f"the {kind} backbone reads trends, which the catalog does not have")
    return ItemInputs.build(catalog.get_features(kind), catalog.trends, catalog.trie.leaf >= 0)


def _average_shared_sids(forecast: Tensor, leaf: Tensor) -> Tensor:
    """Scale the log `forecast` [items] so that each `leaf` sums to the mean of its items.

    Every item gets its leaf's score, so a sum would fill the lists with one SID's many items.
    """
    shifted = leaf.long() + 1  # Unavailable items have leaf −1.
    return forecast - take(torch.bincount(shifted), shifted).log()


def _build_searches(indexes: SearchIndexes, pools: Mapping[str, PoolPlan]) -> dict[str, PoolSearch]:
    searches = {pool: PoolSearch(indexes, pool) for pool in set(pools.values())}
    return {name: searches[pool] for name, pool in pools.items()}


def _count_scores(backbone: AnyBackbone | NextDays, catalog: Catalog, pool: PoolPlan) -> int:
    """Count the scores that one user of `pool` needs at once, for codes or for candidate items."""
    sids, trie, settings = catalog.features.sids, catalog.trie, pool.settings
    # A masked backbone scores all positions in one step.
    position_count = trie.depth if pool.decoder.backbone_kind == MASKED else 1
    code_count = settings.width * position_count * (int(sids.max()) + 1)
    if isinstance(backbone, FactorizedBackbone) and uses_cpu_kernels(sids.device):
        code_count = settings.width
    if not (pool.match or pool.max_per or settings.category_penalty):
        return code_count
    # These pools rank every item of the leaves in the beam.
    item_counts = torch.bincount(trie.leaf[trie.leaf >= 0])
    largest_counts = item_counts.topk(min(settings.width, len(item_counts))).values
    return max(code_count, _SCORES_PER_CANDIDATE * int(largest_counts.sum()))


def _estimate_cache_cells(backbones: AnyModel | Mapping[str, AnyModel], pool: PoolPlan) -> int:
    """Estimate the tensor elements that the backbone of `pool` caches for one user."""
    model = _select_backbone(backbones, pool.decoder.backbone_kind)
    if isinstance(model, BackboneFactory):
        return model.estimate_cells_per_user(pool.settings.width, pool.settings.uses_full_softmax)
    return 1


def _get_model_key(pool: PoolPlan) -> tuple[str, str]:
    return pool.decoder.backbone_kind, pool.precision


def _select_backbone(backbones: AnyModel | Mapping[str, AnyModel], kind: str) -> AnyModel:
    backbone = backbones.get(kind) if isinstance(backbones, Mapping) else backbones
    if backbone is None or getattr(backbone, "kind", kind) != kind:
        raise ValueError(f"a pool needs the {kind} backbone, which was not provided")
    return backbone


def _prepare_backbone(
    backbone: AnyModel, device: torch.device, precision: str
) -> AnyBackbone | NextDays:
    """Return a backbone on `device` at `precision`, without modifying `backbone`."""
    if isinstance(backbone, BackboneFactory):
        return backbone.build_backbone(device, _DTYPES[precision])
    if not isinstance(backbone, nn.Module):
        return backbone
    # The copy shares the weights' memory, unless `device` or `precision` converts them.
    shared = {id(weight): nn.Parameter(weight.detach(), False) for weight in backbone.parameters()}
    module = copy.deepcopy(backbone, shared).to(device).eval()
    if isinstance(module, NextDays):
        return module.set_precision(_DTYPES[precision])
    return module.to(_DTYPES[precision])
