"""`explain`: one user's search, replayed on the driver from the date's statistics and model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext, open_context
from semgen.commands.steps.availability import ignore_source_availability
from semgen.commands.steps.models import compute_pool_key, require_model
from semgen.commands.steps.retirement import select_unretired_pools
from semgen.commands.steps.seed_explanation import read_seed_request, select_explained_pool
from semgen.commands.steps.statistics import read_stored_statistics
from semgen.core.models.properties import get_model_properties
from semgen.core.search.protocol import TraceStep
from semgen.errors import InputError
from semgen.recall.decode import translate_logit_errors
from semgen.recall.histories import build_model_histories
from semgen.recall.planner import Planner
from semgen.recall.replay import Replay, replay_search
from semgen.recall.requests import Arm, build_cold_request, build_request_rows, parse_requests
from semgen.registry.resolution import ModelRequest, ResolvedModel, resolve_model
from semgen.sources.inputs import read_item_attributes, read_user_clicks
from semgen.sources.item_attributes import ItemAttributes
from semgen.sources.users import read_user_attributes
from semgen.spark.columns import AVAILABLE, ITEM, SID, USER_ID
from semgen.warehouse.pools import find_published_list


@dataclass(frozen=True)
class Explanation:
    user_id: str | None  # None in a pool with seed: item, whose seed is the one item of history
    pool: str
    model_version: int
    history: list[Any]  # the item IDs that the model read, oldest first
    s_niche: float  # the user's preference for unpopular items, from 0 to 1
    s_niche_percentile: float | None  # None if the user gets the default list
    alpha: float
    item_ids: list[Any]  # the list, best first
    scores: list[float]
    item_id: Any  # the requested item, or else the first of the list
    levels: Sequence[TraceStep]  # the item's path through the search; empty if never searched
    sentence: str
    titles: dict[str, str]  # of the history, the list and item_id, by the item's ID as text


def explain_list(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    user: str | int | None,
    item: str | int | None,
    pool_name: str | None,
    seed: str | int | None = None,
) -> Explanation:
    """See `api.explain`."""
    user_id = None if user is None else str(user)
    with open_context(spark, config, date, "explain") as context:
        config, scope = context.config, context.scope
        name = select_explained_pool(config, pool_name, user, seed)
        pool = select_unretired_pools(context, [name])[name]
        run = context.store.find_publishing_run(name, context.run_date.date, pool.seed)
        resolved = _load_model(context, name, run)
        pool = pool.resolve_defaults(get_model_properties(resolved.model.backbone))
        models, statistics = {pool.backbone_kind: resolved.model}, read_stored_statistics(context)
        attributes = read_item_attributes(scope, config, statistics.item_popularity)
        planner = Planner(models, ignore_source_availability(attributes) if run else attributes)
        arms, user_statistics, is_member = {name: Arm(pool, statistics)}, None, True
        if user_id is None:
            request, published = read_seed_request(context, planner, arms, str(seed), bool(run))
        else:
            clicks = read_user_clicks(scope, config, context.run_date, attributes.items, user_id)
            histories = build_model_histories(clicks, planner.inputs, models.values())
            is_user = F.col(USER_ID).cast("string") == user_id
            user_statistics = statistics.user_alpha.where(is_user).head()
            user_rows = read_user_attributes(
                scope, attributes, {name: pool}, statistics.user_alpha, user_id
            )
            request = (
                build_request_rows(histories, arms, attributes=user_rows).where(is_user).toArrow()
            )
            is_member = len(request) > 0
            if not is_member:
                request = build_cold_request(spark, arms).toArrow()
            published = _find_published_items(context, name, user_id, is_member) if run else None
        requests, alphas = parse_requests(request, [name])
        replay, replayed = _replay_list(planner, arms, request, item)
        if published is not None and replayed != published:
            # A `recall` leaves out the items that became unavailable after the statistics.
            planner = Planner(models, attributes)
            replay, replayed = _replay_list(planner, arms, request, item)
        item_ids = planner.items.ids
        member_statistics = user_statistics if is_member else None
        s_niche = member_statistics.s_niche if member_statistics else statistics.prior_mean
        history, traced_item = requests.history.values.tolist(), replay.traced_item
        traced_items = [] if traced_item is None else [traced_item]
        titles = _read_titles(attributes, item_ids, {*history, *replay.items, *traced_items})
        exclusion = None
        if traced_item is not None and not replay.steps:
            exclusion = _find_exclusion_reason(context, planner, attributes, traced_item)

    sentences = [f"The item was never searched: {exclusion}." if exclusion else replay.sentence]
    if pool.category_weight and replay.steps and replay.steps[-1].kept:
        sentences.append(
            f"The first item of each category gains {pool.category_weight:g} on the others in "
            "the list."
        )
    if not is_member:
        reason = (
            f"is outside pools.{name}.users"
            if user_statistics
            else f"has no click before {context.run_date.date}"
        )
        sentences.insert(0, f"User {user_id} {reason}, so this is the pool's default list.")
    if published is None:
        sentences.append(
            f"Pool {name} has no recorded lists for {context.run_date.date}: this is the list that "
            "`semgen recall` would publish."
        )
    elif replayed != published:
        sentences.insert(
            0,
            f"This replay is not the published list: it has {len({*replayed} & {*published})} of "
            f"its {len(published)} items, at ranks that may differ. The source tables or the "
            "statistics have changed since, or the executors rounded close scores differently.",
        )
    return Explanation(
        user_id=user_id,
        pool=name,
        model_version=resolved.version.number,
        history=[item_ids[index].as_py() for index in history],
        s_niche=s_niche,
        s_niche_percentile=member_statistics.s_niche_percentile if member_statistics else None,
        alpha=float(alphas[name][0]),
        item_ids=replayed,
        scores=replay.scores,
        item_id=None if traced_item is None else item_ids[traced_item].as_py(),
        levels=replay.steps,
        sentence=" ".join(sentences),
        titles=titles,
    )


def _read_titles(
    attributes: ItemAttributes, item_ids: pa.Array, items: Collection[int]
) -> dict[str, str]:
    """Return the title in `attributes` of each of the indices `items`, by its ID in `item_ids`."""
    # One array literal, because `isin` makes a JVM call for each value.
    is_selected = F.expr(f"array_contains(array({', '.join(map(str, [-1, *items]))}), {ITEM})")
    rows = attributes.read_titles().where(is_selected).collect()
    return {str(item_ids[row[ITEM]].as_py()): row.title for row in rows}


def _find_exclusion_reason(
    context: RunContext, planner: Planner, attributes: ItemAttributes, item: int
) -> str | None:
    """Return why no pool of `planner` can list `item`; None if some pool may.

    `attributes` has the items as the statistics stored them, and the current item table.
    """
    is_item, date = F.col(ITEM) == item, context.run_date.date
    [stored] = attributes.items.where(is_item).select(SID, AVAILABLE).collect()
    reasons = []
    if not stored[AVAILABLE]:
        reasons.append(f"it was unavailable on {date}")
    if stored[SID] is None:
        reasons.append("it has no SID")
    elif not planner.items.has_sid[item]:
        reasons.append("its SID has a code that the model lacks, until the next `semgen train`")
    if not reasons and planner.inputs.select_eligible(None, "items").where(is_item).isEmpty():
        reasons.append(f"it has become unavailable since the statistics of {date} were computed")
    return ", and ".join(reasons) or None


def _load_model(context: RunContext, pool: str, run: Row | None) -> ResolvedModel:
    """Load the version with which `run` published `pool`, or else the one that a run would use."""
    tracker, run_date = context.connect_tracker(), context.run_date
    name = context.config.mlflow.get_registered_name(context.config.pools[pool].backbone_kind)
    if run is None:
        return require_model(context, ModelRequest(name, run_date))
    number = run.model_versions.get(name)
    resolved = resolve_model(tracker, ModelRequest(name, run_date, number)) if number else None
    if not resolved or compute_pool_key(context.config, pool, resolved) != run.pool_keys.get(pool):
        raise InputError(
            f"Pool {pool} was published for {run_date.date} with other settings, or by a model "
            f"that MLflow no longer has.\nUse the settings in runs.config of run {run.run_id}, or "
            f"publish the current ones with `semgen run --date {run_date.date}`."
        )
    return resolved


def _find_published_items(
    context: RunContext, pool: str, user_id: str, is_member: bool
) -> list[Any] | None:
    """Return the items published for `user_id` in `pool`, if the date's search can replay them.

    `is_member` is whether the current config and clicks put the user in the pool.
    """
    date = context.run_date.date
    if (row := find_published_list(context.store, pool, date, user_id)) is None:
        return None
    has_own_list = USER_ID in row.asDict()
    if has_own_list != is_member:
        raise InputError(
            f"User {user_id} was {'in' if has_own_list else 'outside'} pool {pool} when it was "
            f"published for {date}, but pools.{pool}.users, the users table or the clicks have "
            "changed.\n"
            f"Restore them, or publish again with `semgen run --date {date}`."
        )
    if has_own_list and row.age_days:
        decoded_date = context.run_date.add_days(-row.age_days).date
        raise InputError(
            f"The list of user {user_id} was decoded for {decoded_date}, and kept under "
            f"pools.{pool}.refresh_days. Give --date {decoded_date}."
        )
    return row.item_ids


def _replay_list(
    planner: Planner, arms: Mapping[str, Arm], request: pa.Table, item: str | int | None
) -> tuple[Replay, list[Any]]:
    """Replay `request` in the one pool of `arms`, tracing `item`; also return the list's IDs."""
    [pool], item_ids = arms, planner.items.ids
    contents, item_index = planner.build_bundle(arms), _find_item_index(item_ids, item)
    with translate_logit_errors():
        replay = replay_search(contents, pool, request, item_index)
    return replay, [item_ids[index].as_py() for index in replay.items]


def _find_item_index(item_ids: pa.Array, item: str | int | None) -> int | None:
    if item is None:
        return None
    if (index := pc.index(item_ids.cast(pa.string()), str(item)).as_py()) < 0:
        raise InputError(f"There is no item '{item}' in that date's item_popularity. Check --item.")
    return index
