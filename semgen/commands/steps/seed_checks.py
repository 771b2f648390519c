"""Keeps each pool's name in one of the two tables of lists."""

from collections.abc import Mapping

from semgen.config.pools import PoolConfig, group_pools_by_seed
from semgen.errors import InputError
from semgen.warehouse.pools import read_pool_states
from semgen.warehouse.store import Store
from semgen.warehouse.tables import LIST_TABLES


def require_unchanged_seeds(store: Store, pools: Mapping[str, PoolConfig]) -> None:
    """Refuse if one of `pools` has rows in `store` for another seed, which would never expire."""
    for seed, group in group_pools_by_seed(pools).items():
        for stored_seed, spec in LIST_TABLES.items():
            if stored_seed != seed and (states := read_pool_states(store, spec, group)):
                name = min(states)
                raise InputError(
                    f"Pool {name} has seed: {seed}, but it was published to {spec.name} with "
                    f"seed: {stored_seed}.\nGive the pool a new name. That retires the old lists."
                )
