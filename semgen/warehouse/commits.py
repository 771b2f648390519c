"""Commits and rolls back the tables of a run, in the order that their specs define."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import groupby

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import POOL, RUN_DATE
from semgen.spark.delta import Commit
from semgen.spark.scope import run_concurrently
from semgen.warehouse.store import RunIdentity, Store, build_superseded_error
from semgen.warehouse.tables import RUNS, TABLES, Stage, TableSpec


def produce_tables(stage: Stage, outputs: Mapping[str, DataFrame]) -> dict[str, DataFrame]:
    """Return the rows of every table of `stage`, by name, from the stage's `outputs`."""
    specs = [spec for spec in TABLES.values() if spec.stage is stage]
    if unknown := outputs.keys() - {spec.name for spec in specs}:
        raise ValueError(f"output {min(unknown)!r} of stage {stage.name} has no TableSpec")
    return {
        spec.name: spec.produce(outputs) if spec.produce else outputs[spec.name]
        for spec in specs
        if spec.name in outputs or not spec.is_optional
    }


def commit_tables(
    store: Store,
    tables: Mapping[str, DataFrame],
    identity: RunIdentity,
    on_commit: Callable[[str, Commit], None],
    only_pools: Collection[str] = (),
    preserved_pools: Collection[str] = (),
) -> None:
    """Replace the rows of `identity`'s date in each of `tables`.

    `on_commit` is called with each table as it commits, so that a partial failure is recorded.
    In a table with pools, `only_pools` (default: all) are replaced, except `preserved_pools`.
    """

    def commit_table(spec: TableSpec) -> None:
        pools = (only_pools, preserved_pools) if spec.has_pools else ()
        on_commit(spec.name, store.replace(spec.name, tables[spec.name], identity, *pools))

    _require_no_later_writer(store, tables, identity)
    specs = _sort_by_commit_order(tables)
    for _, group in groupby(specs, lambda spec: spec.commit_order):
        run_concurrently(store.spark, [partial(commit_table, spec) for spec in group])


def roll_back_tables(
    store: Store,
    identity: RunIdentity,
    only_pools: Collection[str] = (),
    preserved_pools: Collection[str] = (),
) -> Iterator[tuple[str, Commit]]:
    """Delete the rows of `identity`'s date, and yield each commit.

    `only_pools` and `preserved_pools` are as in `commit_tables`.
    """
    for spec in _list_rolled_back_tables(store, only_pools):
        no_rows = store.read(spec.name).limit(0)
        pools = (only_pools, preserved_pools) if spec.has_pools else ()
        yield spec.name, store.replace(spec.name, no_rows, identity, *pools)


def has_rows_to_roll_back(store: Store, date: dt.date, only_pools: Collection[str]) -> bool:
    """Return whether a rollback of `only_pools` (default: all) for `date` would delete rows."""
    condition = F.col(RUN_DATE) == date
    if only_pools:
        condition &= F.col(POOL).isin(*only_pools)
    return any(
        not store.read(spec.name).where(condition).isEmpty()
        for spec in _list_rolled_back_tables(store, only_pools)
    )


def _require_no_later_writer(store: Store, tables: Collection[str], identity: RunIdentity) -> None:
    """Reject a superseded run before its first commit, so that it can't fail between two."""
    if not store.has_table(RUNS.name):
        return
    is_later = (F.col(RUN_DATE) == identity.run_date) & (
        F.unix_micros("started_at") > identity.started_at_micros
    )
    later_runs = store.read(RUNS.name).where(is_later & (F.col("command") != "maintain"))
    for run in later_runs.select("output_versions").collect():
        if shared_tables := set(run.output_versions) & set(tables):
            raise build_superseded_error(identity, min(shared_tables))


def _list_rolled_back_tables(store: Store, only_pools: Collection[str]) -> list[TableSpec]:
    return [
        spec
        for spec in reversed(_sort_by_commit_order(TABLES))
        if spec.is_rolled_back and (spec.has_pools or not only_pools) and store.has_table(spec.name)
    ]


def _sort_by_commit_order(names: Collection[str]) -> list[TableSpec]:
    return sorted((TABLES[name] for name in names), key=lambda spec: spec.commit_order)
