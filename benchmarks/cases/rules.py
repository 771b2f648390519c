"""Times pools with `match` and `max_per` beside the same pool without them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.support.timing import Job, measure_throughput
from benchmarks.support.workload import Workload
from semgen.core.catalog import PoolPlan

_STORE_COUNT, _BRAND_COUNT, _ITEMS_PER_BRAND = 1000, 2000, 3
_HALVINGS = {"half": 1, "1_in_32": 5, "1_in_1024": 10}  # by the share of items that a store sells


def benchmark_rules(
    workload: Workload, pool: PoolPlan, device: str, repeats: int
) -> dict[str, Any]:
    """Return each rule's share of the plain `pool`'s speed, and the memory that it adds."""
    rng, catalog = np.random.default_rng(), workload.catalog
    stores = torch.randint(_STORE_COUNT, (workload.user_count, 1))
    requests = replace(workload.build_requests(), match_values={"main": stores})
    plain = Job(partial(workload.build_decoder(pool, device), requests), workload.user_count)
    plain.call()

    def measure(pool_changes: dict[str, Any], **catalog_changes: Any) -> dict[str, float]:
        before = psutil.Process().memory_info().rss
        changed = replace(workload, catalog=replace(catalog, **catalog_changes))
        decode = partial(changed.build_decoder(replace(pool, **pool_changes), device), requests)
        rates = measure_throughput({"plain": plain, "rule": plain._replace(call=decode)}, repeats)
        mask_bytes = sum(mask.nbytes for mask in changed.catalog.match_masks.values())
        return {
            "share_of_speed": rates["rule"] / rates["plain"],
            "added_gb": (psutil.Process().memory_info().rss - before + mask_bytes) / 1e9,
            "mean_length": float(decode()["main"].lengths.float().mean()),
        }

    results = {}
    for name, halvings in _HALVINGS.items():
        mask = np.full((_STORE_COUNT, -(-len(catalog.rank) // 8)), 255, np.uint8)
        for _ in range(halvings):
            mask &= rng.integers(256, size=mask.shape, dtype=np.uint8)
        masks = {"store": torch.from_numpy(mask)}
        results[f"match, {name}"] = measure({"match": ("store",)}, match_masks=masks)
    # A brand's items have neighbouring SIDs, as they do when SIDs come from text.
    brands = (catalog.trie.leaf.long() * _BRAND_COUNT // len(catalog.rank)).int()
    caps = {"max_per": (("brand", _ITEMS_PER_BRAND),)}
    return results | {"max_per": measure(caps, item_groups={"brand": brands})}
