"""Serves lists from an exported bundle at request time, without Spark."""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import accumulate
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from semgen.core.alpha import to_micros
from semgen.core.bundle_format import BackboneLoader, BundleContents, load_item_ids
from semgen.core.history_schema import EVENT, TIME, encode_event
from semgen.core.match_columns import format_match_value, format_scalar
from semgen.core.models.files import load_backbone
from semgen.core.models.properties import get_model_properties
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE, Requests
from semgen.core.search.spec import MAX_WIDTH
from semgen.core.seeds import ITEM_SEED, USER_SEED, Seed
from semgen.core.tie_order import build_sequence_key, compute_tie_hash

# An item ID, a time with a zone, and optionally an event type and a sequence value.
Click = tuple[Any, dt.datetime] | tuple[Any, dt.datetime, Any] | tuple[Any, dt.datetime, Any, Any]


@dataclass(frozen=True)
class Recommendation:
    """One user's list, best first, and the α that it was decoded with."""

    item_ids: list[Any]
    scores: list[float]
    alpha: float


class _ParsedClick(NamedTuple):
    micros: int
    item: int
    event: int
    sequence: Any


class Bundle:
    """The bundle that `semgen export` wrote to `folder`, loaded on `device`.

    Load it once, and call `recommend` for each request. `load_model` reads a backbone's directory.
    """

    def __init__(
        self,
        folder: str | Path,  # Release 0.1.0 has this name, and callers may use it as a keyword.
        device: torch.device | str = "cpu",
        load_model: BackboneLoader = load_backbone,
    ) -> None:
        contents = BundleContents.load(Path(folder), load_model)
        if (serving := contents.serving) is None:
            raise ValueError(f"{folder} has no serving data; write it with `semgen export`")
        self.cutoff, self.pools = serving.cutoff, list(contents.pools)
        self._seeds = {name: plan.seed for name, plan in contents.pools.items()}
        self._item_ids = load_item_ids(Path(folder))
        self._key_type = Decimal if isinstance(self._item_ids[0], Decimal) else str
        self._index_by_id = {
            self._key_type(item_id): item for item, item_id in enumerate(self._item_ids)
        }
        self._alpha_estimators = serving.alpha_estimators
        self._popularity, self._has_sid = serving.popularity.numpy(), serving.has_sid.numpy()
        self._sequence_source = serving.sequence_source
        self._properties = {
            name: get_model_properties(contents.backbones[plan.decoder.backbone_kind])
            for name, plan in contents.pools.items()
        }
        rows_by_key = {
            key: {value: row for row, value in enumerate(column.values)}
            for key, column in contents.match_columns.items()
        }
        # By pool and users column, in the order of `PoolPlan.match`: each value's mask row.
        self._match_rows = {
            name: {contents.match_columns[key].user_column: rows_by_key[key] for key in plan.match}
            for name, plan in contents.pools.items()
        }
        self._decoder = BatchDecoder(contents.backbones, contents.catalog, contents.pools, device)
        for pool in self.pools:  # Loads or compiles the kernels, so that no request waits for that.
            self._decode([[]], pool, self.cutoff, k=None, match=None, exclude=None)

    def recommend(
        self,
        histories: Sequence[Iterable[Click]],
        pool: str | None = None,
        now: dt.datetime | None = None,
        *,
        k: int | None = None,
        match: Sequence[Mapping[str, Any]] | None = None,
        exclude: Sequence[Iterable[Any]] | None = None,
    ) -> list[Recommendation]:
        """Return a list from `pool` (default: the first user pool) for each of `histories`.

        A click is (item, time), (item, time, event) or (item, time, event, sequence). Clicks may
        come in any order. Those on unknown items, and those at or after `now`, are skipped. With
        `now=bundle.cutoff`, the lists equal the published ones.

        `k` replaces the pool's. `match` and `exclude` have an entry for each history: the user's
        values by users column of the pool's `match`, such as {"region": "EU"}, and the IDs of
        further items to leave out. A missing or None value filters nothing.
        """
        return self._decode(histories, self._select_pool(pool, USER_SEED), now, k, match, exclude)

    def recommend_similar(
        self,
        item_ids: Sequence[Any],
        pool: str | None = None,
        *,
        k: int | None = None,
        exclude: Sequence[Iterable[Any]] | None = None,
    ) -> list[Recommendation]:
        """Return a list from `pool` (default: the first with `seed: item`) for each of `item_ids`.

        The lists equal the published ones. An unavailable item gets one too, and an unknown item
        gets the pool's default list. `k` and `exclude` are as in `recommend`.
        """
        if not _is_collection(item_ids):
            raise ValueError(f"item_ids must be a list of item IDs, not {item_ids!r}")
        time = self.cutoff.astimezone(dt.UTC) - dt.timedelta(microseconds=1)
        histories = [[(item_id, time)] for item_id in item_ids]
        pool = self._select_pool(pool, ITEM_SEED)
        return self._decode(histories, pool, self.cutoff, k, None, exclude)

    def _select_pool(self, pool: str | None, seed: Seed) -> str:
        """Return `pool`, which must have `seed`, or else the first pool that has it."""
        pool = pool or next((name for name in self.pools if self._seeds[name] == seed), None)
        if pool is None:
            raise ValueError(f"the bundle has no pool with seed: {seed}")
        if pool not in self.pools:
            raise ValueError(f"the bundle has no pool {pool!r}, only {', '.join(self.pools)}")
        if self._seeds[pool] != seed:
            method = "recommend" if seed == ITEM_SEED else "recommend_similar"
            raise ValueError(f"pool {pool} has seed: {self._seeds[pool]}; call {method}")
        return pool

    def _decode(
        self,
        histories: Sequence[Iterable[Click]],
        pool: str,
        now: dt.datetime | None,
        k: int | None,
        match: Sequence[Mapping[str, Any]] | None,
        exclude: Sequence[Iterable[Any]] | None,
    ) -> list[Recommendation]:
        if k is not None and not (isinstance(k, Integral) and 1 <= k <= MAX_WIDTH):
            raise ValueError(f"k must be an integer from 1 to {MAX_WIDTH}, not {k!r}")
        estimator, now = self._alpha_estimators[pool], now or dt.datetime.now(dt.UTC)
        end, start = to_micros(now), estimator.compute_lookback_start(now)
        clicks_by_user = [
            self._sort_clicks(self._parse_clicks(history, start, end), pool)
            for history in histories
        ]
        alphas = [
            estimator.estimate_alpha([click[:2] for click in clicks], self._popularity, now)
            for clicks in clicks_by_user
        ]
        history, user_count = self._build_history(clicks_by_user), len(alphas)
        requests = Requests(
            history,
            history,
            {pool: torch.tensor(alphas, dtype=torch.float32)},
            now=end,
            match_values=self._parse_match(match, pool, user_count),
            excluded=self._parse_exclusions(exclude, user_count),
            k=None if k is None else int(k),
        )
        if (lists := self._decoder(requests).get(pool)) is None:
            return []
        item_ids = [self._item_ids[item] for item in lists.items.tolist()]
        scores, offsets = lists.scores.tolist(), [0, *accumulate(lists.lengths.tolist())]
        return [
            Recommendation(item_ids[first:last], scores[first:last], alphas[user])
            for user, first, last in sorted(
                zip(lists.users.tolist(), offsets[:-1], offsets[1:], strict=True)
            )
        ]

    def _parse_match(
        self, match: Sequence[Mapping[str, Any]] | None, pool: str, user_count: int
    ) -> dict[str, torch.Tensor]:
        """Return `Requests.match_values` for the argument `match` of `recommend`."""
        columns = self._match_rows[pool]
        match = [{}] * user_count if match is None else match
        if len(match) != user_count or not all(isinstance(values, Mapping) for values in match):
            raise ValueError(f"match must be a list of {user_count} dicts, one for each history")
        rows = []
        for values in match:
            if unknown := values.keys() - columns.keys():
                raise ValueError(
                    f"pool {pool} has no match column {unknown.pop()!r}; it has {list(columns)}"
                )
            rows.append([_find_mask_row(values.get(name), columns[name]) for name in columns])
        return {pool: torch.tensor(rows).view(user_count, len(columns))} if columns else {}

    def _parse_exclusions(
        self, exclude: Sequence[Iterable[Any]] | None, user_count: int
    ) -> Ragged | None:
        """Return `Requests.excluded` for the argument `exclude`, skipping unknown items."""
        if exclude is None:
            return None
        if len(exclude) != user_count or not all(map(_is_collection, exclude)):
            raise ValueError(
                f"exclude must be a list of {user_count} lists of item IDs, one for each history"
            )
        return Ragged.from_lists(
            [[item for item in map(self._find_item, ids) if item is not None] for ids in exclude]
        )

    def _parse_clicks(self, history: Iterable[Click], start: float, end: int) -> list[_ParsedClick]:
        """Parse the clicks of `history` on known items, from `start` to `end`, exclusive."""
        clicks = []
        for click in history:
            if not 2 <= len(click) <= 4:
                raise ValueError(f"{click!r} is not (item, time[, event[, sequence]])")
            item, micros = self._find_item(click[0]), to_micros(click[1])
            if item is not None and start <= micros < end:
                event_type, sequence = (*click[2:], None, None)[:2]
                event = encode_event(format_scalar(event_type))
                clicks.append(_ParsedClick(micros, item, event, sequence))
        return clicks

    def _find_item(self, item_id: Any) -> int | None:
        """Return the index of `item_id`. Decimal IDs are compared by value, and others as text."""
        try:
            return self._index_by_id.get(self._key_type(_format_item_id(item_id)))
        except InvalidOperation:
            return None

    def _sort_clicks(self, clicks: list[_ParsedClick], pool: str) -> list[_ParsedClick]:
        """Sort `clicks` as `stats.histories` does for the model of `pool`."""
        if self._properties[pool].orders_ties_by_item_id or self._sequence_source == "item_id":
            return sorted(clicks, key=lambda click: click[:3])
        counts = Counter(click.micros for click in clicks)

        def build_key(click: _ParsedClick) -> tuple[Any, ...]:
            if counts[click.micros] == 1:  # The hash costs more than all the other parsing.
                return (click.micros,)
            sequence = build_sequence_key(click.sequence if self._sequence_source else None)
            tie_hash = compute_tie_hash(click.micros, _format_item_id(self._item_ids[click.item]))
            return click.micros, sequence, tie_hash, click.item, click.event

        return sorted(clicks, key=build_key)

    def _build_history(self, clicks_by_user: list[list[_ParsedClick]]) -> Ragged:
        rows = [[click for click in row if self._has_sid[click.item]] for row in clicks_by_user]
        columns = np.array([click[:3] for row in rows for click in row], np.int64).reshape(-1, 3)
        times, items, events = map(torch.from_numpy, columns.T.copy())
        offsets = torch.tensor([0, *accumulate(map(len, rows))])
        return Ragged(items, offsets, {TIME: times, EVENT: events})


def _format_item_id(item_id: Any) -> str:
    """Return `item_id` as Spark casts it to text, which never has an exponent."""
    return f"{item_id:f}" if isinstance(item_id, Decimal) else str(item_id)


def _find_mask_row(value: Any, row_by_value: Mapping[str, int]) -> int:
    if _is_collection(value):
        raise ValueError(f"a match value must be one text or number, not {value!r}")
    text = format_match_value(value)
    return NO_VALUE if text is None else row_by_value.get(text, UNMATCHED_VALUE)


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)
