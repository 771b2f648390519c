"""Assigns SIDs, attaches them to a command's inputs, and stores them after its checks."""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.errors import InputError, RefusedError
from semgen.registry.codebooks import download_codebooks, store_codebooks
from semgen.registry.tracking import MlflowRun
from semgen.run_date import RunDate
from semgen.sources.clicks import ClickLog
from semgen.sources.inputs import Inputs
from semgen.sources.item_index import join_item_index
from semgen.sources.tables import translate_read_errors
from semgen.spark.columns import AVAILABLE, ITEM, ITEM_ID, SID
from semgen.tokenize.collapse import format_item_ids, summarize_items
from semgen.tokenize.inputs import TokenizerInputs
from semgen.tokenize.provisional import allows_provisional_sid
from semgen.warehouse.item_sids import (
    IS_PROVISIONAL,
    Codebooks,
    SidTable,
    SidUpdate,
    StoredSids,
    select_active_version,
)
from semgen.warehouse.tables import ITEM_SIDS

# These import torch, which is needed only when SIDs are built.
lazy from semgen.registry.model import Model
lazy from semgen.tokenize.builder import SidBuilder, build_provisional_sids
lazy from semgen.tokenize.quantizer import Quantizer

log = logging.getLogger(__name__)

_MAX_COMMIT_ATTEMPTS = 5  # An attempt fails when another job has added SIDs first.
_MISSING_VECTOR_CAUSES = {
    "embedding": "their embedding is null",
    "text": "their text is blank, or the text model can't read it",
    "clicks": "no user has clicked them near an item whose SID is from clicks",
}


@dataclass(frozen=True)
class TokenizeResult:
    version: int
    made_from: str
    codebook_sizes: list[int]
    fitted: bool
    items_added: int
    items_without_sid: int
    codebooks_mlflow_run_id: str
    items_provisional: int  # whose SID is provisional now
    items_replaced: int  # whose provisional SID this command replaced


def attach_run_sids(context: RunContext, inputs: Inputs) -> Inputs:
    """Return `inputs` with the stored SIDs, extended to new items unless that fails.

    `store_run_sids` writes the new ones.
    """
    if inputs.has_source_sids:
        return inputs
    record = context.record
    stored = SidTable(context.store).require_active_version(context.run_date)
    update = SidUpdate(stored.codebooks, stored, context.run_date, record.run_id)
    record.add_tokenized_items(0)
    if context.tracker and not context.is_dry_run:
        tokenizer_inputs = _build_tokenizer_inputs(context, inputs, inputs.clicks)
        try:
            if extension := _extend_sids(context, tokenizer_inputs, stored, record.run_id):
                update = extension
                _report_items_without_vector(context, tokenizer_inputs, update)
        except InputError as error:
            record.warn(f"New items are left out of this run. {error}")
    context.sid_update = update
    return _attach_stored_sids(context, inputs, stored, update.select_sids())


def store_run_sids(context: RunContext) -> None:
    """Write the SIDs that `attach_run_sids` assigned, once `context`'s run has published.

    The published tables are valid without them, so a failure is only a warning.
    """
    if (update := context.sid_update) is None or update.rows is None:
        return
    table, reason = SidTable(context.store), "Another job stored other SIDs first."
    try:
        if table.commit(update) is not None:
            context.record.add_tokenized_items(update.added_count + update.replaced_count)
            return
        if table.find_equal_commit(update) is not None:
            return
    except Exception as error:
        reason = context.format_error(error).partition("\n")[0]
    context.record.warn(f"The new SIDs were not stored; the next run assigns them again. {reason}")


def attach_training_sids(context: RunContext, inputs: Inputs) -> Inputs:
    """Return `inputs` with SIDs for all items, fitting codebooks if `context`'s date has none.

    `store_training_sids` writes the new ones.
    """
    if inputs.has_source_sids:
        return inputs
    tokenizer_inputs = _build_tokenizer_inputs(context, inputs, inputs.clicks)
    update, _ = _assign_sids(context, tokenizer_inputs, refit=False)
    context.sid_update = update
    return inputs.with_sids(context.scope, update.select_sids(), update.codebooks.codebook_sizes)


def store_training_sids(context: RunContext, inputs: Inputs) -> Inputs:
    """Write the SIDs that `attach_training_sids` assigned; return `inputs` with their version."""
    if (update := context.sid_update) is None:
        return inputs
    table = SidTable(context.store)
    if (version := table.commit(update)) is None:
        version = table.find_equal_commit(update)
    if version is None:
        raise _build_conflict_error(table)
    return replace(inputs, output_versions={ITEM_SIDS.name: version})


def mark_provisional_items(context: RunContext, model: Model) -> Model:
    """Return `model` with the items whose SIDs in `context` are provisional, and so may change."""
    if context.sid_update is None:
        return model
    rows = context.sid_update.select_sids().where(IS_PROVISIONAL).select(ITEM_ID)
    return model.with_provisional_items(rows.toArrow()[ITEM_ID].combine_chunks())


def attach_leakage_free_sids(
    context: RunContext,
    inputs: Inputs,
    known_clicks: DataFrame,
    run_date: RunDate,
    is_time_split: bool,
) -> Inputs:
    """Return `inputs` with SIDs that depend on no clicks but `known_clicks`. Nothing is stored.

    If `is_time_split`, the stored SIDs of `run_date` qualify even if they were made from clicks.
    """
    if inputs.has_source_sids:
        return inputs
    stored = SidTable(context.store).find_active_version(run_date)
    if stored and (is_time_split or stored.codebooks.made_from != "clicks"):
        return _attach_stored_sids(context, inputs, stored, stored.select_known_on(run_date))
    clicks = replace(inputs.clicks, rows=known_clicks, all_rows=known_clicks, outliers=())
    tokenizer_inputs = _build_tokenizer_inputs(context, inputs, clicks)
    with tempfile.TemporaryDirectory() as directory:
        vector_source = tokenizer_inputs.select_vector_source()
        sids = SidBuilder(tokenizer_inputs, vector_source, Path(directory)).fit()
    return inputs.with_sids(context.scope, sids, context.config.tokenize.codebook_sizes)


def ensure_sids(context: RunContext, inputs: TokenizerInputs, *, refit: bool) -> TokenizeResult:
    """Store a SID for each item of `inputs`, with new codebooks if `refit` or if there are none."""
    table, run_date = SidTable(context.store), context.run_date
    for _ in range(_MAX_COMMIT_ATTEMPTS):
        update, result = _assign_sids(context, inputs, refit=refit)
        if table.commit(update) is not None:
            break
        if refit:
            raise _build_conflict_error(table)
    else:
        raise _build_conflict_error(table)
    if refit and result.version > 1:
        log.warning("The SIDs have changed. Run `semgen train --date %s` next", run_date.date)
    return result


def _assign_sids(
    context: RunContext, inputs: TokenizerInputs, *, refit: bool
) -> tuple[SidUpdate, TokenizeResult]:
    """Assign SIDs in an MLflow run, which holds any new codebooks. No table is written."""
    run_date, settings = context.run_date, context.config.tokenize
    tracker = context.connect_tracker()
    context.store.require_writable()
    versions = SidTable(context.store).list_versions()
    stored = None if refit else select_active_version(versions, run_date)
    with tracker.track_run("tokenize", f"tokenize {run_date.date}") as mlflow_run:
        if stored:
            update = _extend_sids(context, inputs, stored, mlflow_run.id) or SidUpdate(
                stored.codebooks, stored, run_date, mlflow_run.id
            )
        else:
            update = _fit_codebooks(context, inputs, mlflow_run, versions)
        codebooks, added_count = update.codebooks, update.added_count
        missing_count, provisional_count = _report_items_without_vector(context, inputs, update)
        mlflow_run.log_params({"run_date": run_date.date, "sid_version": codebooks.version})
        mlflow_run.log_metrics(
            {"rows": {"items_added": added_count, "items_without_sid": missing_count}}
        )
    configured = (settings.vectors or codebooks.made_from, list(settings.codebook_sizes))
    if configured != (codebooks.made_from, codebooks.codebook_sizes):
        log.warning("The tokenize settings have changed. They apply at `semgen tokenize --refit`")
    return update, TokenizeResult(
        version=codebooks.version,
        made_from=codebooks.made_from,
        codebook_sizes=codebooks.codebook_sizes,
        fitted=stored is None,
        items_added=added_count,
        items_without_sid=missing_count,
        codebooks_mlflow_run_id=codebooks.mlflow_run_id,
        items_provisional=provisional_count,
        items_replaced=update.replaced_count,
    )


def _attach_stored_sids(
    context: RunContext, inputs: Inputs, stored: StoredSids, sids: DataFrame
) -> Inputs:
    return replace(
        inputs.with_sids(context.scope, sids, stored.codebooks.codebook_sizes),
        output_versions={ITEM_SIDS.name: stored.table_version},
    )


def _build_tokenizer_inputs(
    context: RunContext, inputs: Inputs, clicks: ClickLog
) -> TokenizerInputs:
    return TokenizerInputs(
        context.scope, context.config, inputs.tables["items"], inputs.items, lambda: clicks
    )


def _fit_codebooks(
    context: RunContext, inputs: TokenizerInputs, mlflow_run: MlflowRun, versions: list[StoredSids]
) -> SidUpdate:
    run_date, vector_source = context.run_date, inputs.select_vector_source()
    with tempfile.TemporaryDirectory() as directory:
        sids = SidBuilder(inputs, vector_source, Path(directory)).fit()
        store_codebooks(context.connect_tracker(), mlflow_run.id, Path(directory))
    codebooks = Codebooks(
        version=1 + max((stored.codebooks.version for stored in versions), default=0),
        made_from=vector_source,
        cutoff=run_date.micros,
        codebook_sizes=list(context.config.tokenize.codebook_sizes),
        mlflow_run_id=mlflow_run.id,
    )
    cutoffs = (stored.codebooks.cutoff for stored in versions)
    if later_cutoffs := [cutoff for cutoff in cutoffs if cutoff > run_date.micros]:
        end_date = RunDate.from_micros(min(later_cutoffs), run_date.timezone).date
        log.warning("These SIDs apply only before %s, for which others were fitted", end_date)
    return _add_sids(context, SidUpdate(codebooks, None, run_date, mlflow_run.id), sids)


def _extend_sids(
    context: RunContext, inputs: TokenizerInputs, stored: StoredSids, run_id: str
) -> SidUpdate | None:
    """Assign SIDs to the items that `stored` lacks or has a provisional SID for; None if none."""
    codebooks, run_date = stored.codebooks, context.run_date
    states = join_item_index(stored.select_replaceable(run_date), inputs.items, "inner")
    is_new = F.isnull("is_replaceable")
    pending_items = inputs.items.join(states.drop(ITEM_ID), ITEM, "left").where(
        is_new | F.col("is_replaceable")
    )
    [(pending_count, provisional_candidate_count)] = pending_items.agg(
        F.count("*"), F.count_if(is_new & allows_provisional_sid())
    ).collect()
    if not pending_count:
        return None
    known_sids = stored.select_known_on(run_date).where(~F.col(IS_PROVISIONAL))
    peer_sids = join_item_index(known_sids, inputs.items, "inner").select(ITEM, SID)
    features = inputs.build_item_features(codebooks.made_from, pending_items, peer_sids)
    sids, used_sids = None, stored.select_used_sids()
    with translate_read_errors("items"):
        has_features = not features.isEmpty()
    if has_features:
        tracker = context.connect_tracker()
        with download_codebooks(tracker, codebooks.mlflow_run_id, Quantizer.load) as directory:
            sids = SidBuilder(inputs, codebooks.made_from, directory).extend(features, used_sids)
    if provisional_candidate_count:
        remaining_items = pending_items.where(is_new)
        if sids is not None:
            remaining_items = remaining_items.join(sids, ITEM, "left_anti")
            peer_sids = peer_sids.union(sids.select(ITEM, SID))
            used_sids = used_sids.union(sids.select(SID))
        provisional_sids = build_provisional_sids(
            inputs, remaining_items, peer_sids, used_sids, codebooks.codebook_sizes
        )
        if provisional_sids is not None:
            sids = provisional_sids if sids is None else sids.union(provisional_sids)
    update = SidUpdate(codebooks, stored, run_date, run_id)
    return update if sids is None else _add_sids(context, update, sids)


def _add_sids(context: RunContext, update: SidUpdate, sids: DataFrame) -> SidUpdate:
    """Return `update` with a copy of `sids` that no longer depends on the source tables."""
    SidTable(context.store).require_same_id_type(sids)
    sids = sids.select(ITEM_ID, SID, IS_PROVISIONAL)
    table = sids.toArrow()
    rows = context.spark.createDataFrame(table, sids.schema)
    replaced_count = update.base.rows.join(rows, ITEM_ID, "left_semi").count() if update.base else 0
    log.info("Assigned SIDs to %s items", f"{len(table):,}")
    return replace(
        update, rows=rows, added_count=len(table) - replaced_count, replaced_count=replaced_count
    )


def _report_items_without_vector(
    context: RunContext, inputs: TokenizerInputs, update: SidUpdate
) -> tuple[int, int]:
    """Name such items in warnings; return how many have no SID, and a provisional one."""
    sids = join_item_index(update.select_sids(), inputs.items, "inner").select(ITEM, IS_PROVISIONAL)
    has_no_sid = F.isnull(IS_PROVISIONAL)
    [(missing_count, unlisted, provisional)] = (
        inputs.items.join(sids, ITEM, "left")
        .agg(
            F.count_if(has_no_sid),
            summarize_items(has_no_sid & F.col(AVAILABLE)),
            summarize_items(F.col(IS_PROVISIONAL)),
        )
        .collect()
    )
    cause = _MISSING_VECTOR_CAUSES[update.codebooks.made_from]
    for summary, outcome in (
        (provisional, "a provisional SID from their category"),
        (unlisted, "no SID, and can't be listed until they have a vector or a category"),
    ):
        if summary.item_count:
            context.record.warn(
                f"{summary.item_count:,} items, such as {format_item_ids(summary.sample_ids)}, "
                f"have {outcome}: {cause}."
            )
    return missing_count, provisional.item_count


def _build_conflict_error(table: SidTable) -> RefusedError:
    return RefusedError(
        f"Delta rejected the new SIDs for {table.location}, as another job stored others first.\n"
        "Run this again when fewer dates are running. If rows were deleted from the table, "
        "restore them, or run `semgen tokenize --refit`."
    )
