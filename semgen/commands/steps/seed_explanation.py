"""What `explain` does differently for a pool with `seed: item`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.config import Config
from semgen.config.pools import group_pools_by_seed
from semgen.core.seeds import ITEM_SEED, USER_SEED, Seed
from semgen.errors import InputError
from semgen.recall.item_seeds import build_seed_requests
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm
from semgen.spark.columns import ITEM_ID
from semgen.warehouse.pools import find_published_item_list

_OPTIONS = {USER_SEED: "--user", ITEM_SEED: "--seed"}


def select_explained_pool(config: Config, name: str | None, user: object, seed_item: object) -> str:
    """Return `name`, or else the first pool of `config` that has lists of the given kind.

    Exactly one of `user` and `seed_item` must be given, and it must suit the pool's `seed`.
    """
    if (user is None) == (seed_item is None):
        raise InputError("Give either --user, or --seed for a pool with seed: item.")
    seed: Seed = USER_SEED if seed_item is None else ITEM_SEED
    name = name or next(iter(group_pools_by_seed(config.pools).get(seed, config.pools)))
    if (pool_seed := config.select_pools([name])[name].seed) != seed:
        raise InputError(
            f"Pool {name} has seed: {pool_seed}. Give {_OPTIONS[pool_seed]} instead of "
            f"{_OPTIONS[seed]}, or another --pool."
        )
    return name


def read_seed_request(
    context: RunContext, planner: Planner, arms: Mapping[str, Arm], item_id: str, is_published: bool
) -> tuple[pa.Table, list[Any] | None]:
    """Return the request of the seed `item_id` in the one pool of `arms`, and its stored list.

    The list is None unless the pool `is_published` for `context`'s date.
    """
    [pool], date = arms, context.run_date.date
    items = planner.inputs.items.where(F.col(ITEM_ID).cast("string") == item_id)
    request = build_seed_requests(items, arms, context.run_date.micros).toArrow()
    if not len(request):
        raise InputError(
            f"Item '{item_id}' has no list for {date}: it is unknown or unavailable, or has no "
            "SID. Check --seed."
        )
    row = find_published_item_list(context.store, pool, date, item_id) if is_published else None
    return request, row.item_ids if row else None
