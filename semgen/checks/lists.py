"""The checks of decoded lists."""

from collections.abc import Mapping
from dataclasses import dataclass

from semgen.errors import RefusedError

_REMEDY = "Run again, and report a bug if the check still fails."


@dataclass(frozen=True)
class PoolCounts:
    """The measurements of one pool's lists."""

    user_count: int  # the users that match the pool
    list_count: int = 0
    invalid_count: int = 0
    short_count: int = 0
    reused_count: int = 0  # from an earlier date, under `refresh_days`
    mean_alpha: float = 0
    top_item_count: int = 0  # the distinct items in the top tens


def check_every_user_has_a_list(pools: Mapping[str, PoolCounts], max_share: float) -> None:
    """Refuse if one of `pools` has surplus lists, or none for over `max_share` of its users."""
    for name, counts in pools.items():
        if not counts.user_count * (1 - max_share) <= counts.list_count <= counts.user_count:
            raise RefusedError(
                f"Pool {name} has {counts.list_count:,} lists for {counts.user_count:,} users; "
                f"checks.max_incomplete_share={max_share:g}.\n{_REMEDY}"
            )


def check_lists_valid(pools: Mapping[str, PoolCounts]) -> None:
    """Refuse if one of `pools` has an invalid list."""
    for name, counts in pools.items():
        if counts.invalid_count:
            raise RefusedError(
                f"{counts.invalid_count:,} of {counts.list_count:,} lists in pool {name} contain a "
                f"repeated, seen or ineligible item.\n{_REMEDY}"
            )


def check_lists_full(pools: Mapping[str, PoolCounts], max_share: float) -> None:
    """Refuse if over `max_share` of the lists in one of `pools` are short."""
    for name, counts in pools.items():
        if counts.short_count > max_share * counts.list_count:
            raise RefusedError(
                f"{counts.short_count:,} of {counts.list_count:,} lists in pool {name} are shorter "
                f"than min(k, eligible items); checks.max_incomplete_share={max_share:g}.\n"
                + _REMEDY
            )


def check_users_decoded(list_count: int) -> None:
    """Refuse if `list_count`, summed over all pools, is 0."""
    if not list_count:
        raise RefusedError("No user is in any pool. Check the pools' users predicates.")
