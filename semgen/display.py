"""Prints results to a terminal. Text from the user's data is never interpreted as markup."""

import dataclasses
import datetime as dt
import json
import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

lazy from semgen.commands.evaluate import Evaluation
lazy from semgen.commands.explain import Explanation
lazy from semgen.commands.init import InitResult
lazy from semgen.commands.status import Status
lazy from semgen.commands.tune import TuneResult
lazy from semgen.evaluate.report import tables

_MAX_PRINTED_ITEMS = 10
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(result: Any) -> None:
    """Print `result` as JSON: a dataclass as its fields, and other objects as text."""

    def to_serializable(value: Any) -> Any:
        if not dataclasses.is_dataclass(value):
            return str(value)
        fields = _to_fields(value)
        if isinstance(fields.get("config"), str):  # A run's settings are in `runs.config`.
            del fields["config"]
        return fields

    print(json.dumps(result, indent=2, default=to_serializable))


def print_status(result: Status) -> None:
    """Print the published pools and the recent runs of `result`."""
    published = ", ".join(f"{pool} of {date}" for pool, date in result.published.items())
    print(f"Consumers get: {published or 'nothing'}")
    if retired := ", ".join(f"{pool} as of {date}" for pool, date in result.retired.items()):
        print(f"Retired: {retired}")
    for sentence in result.falls.values():
        print(sentence)
    for run in result.runs:
        started_at = f"{run['started_at'].astimezone(dt.UTC):%Y-%m-%d %H:%M:%S} UTC"
        print(f"\n{started_at}  {run['command']} {run['run_date']}  {run['status']}")
        versions, timings = run["model_versions"].items(), run["timings"].items()
        details = {
            "checks": describe_checks(run["checks"], run["overridden_checks"]),
            "models": ", ".join(f"{name} v{version}" for name, version in versions),
            "seen": _describe_exclusions(run.get("exclude_seen") or {}),
            "seconds": ", ".join(f"{step} {seconds:.0f}" for step, seconds in timings),
            "warnings": "\n".join(run["warnings"]),
            "error": "\n".join((run["error"] or "").strip().splitlines()[:4]),
        }
        print_details(details)


def print_details(details: Mapping[str, str]) -> None:
    """Print each of `details` that has a text, indented, after its label."""
    for label, text in details.items():
        if text:
            print(f"  {label:<9}" + text.replace("\n", "\n" + " " * 11))


def print_init_result(result: InitResult) -> None:
    """Print the config file of `result`, the keys to review, and the next commands."""
    print(f"Wrote {result.config}")
    for title, notes in (("Edit", result.to_edit), ("Decide", result.to_decide)):
        if notes:
            print(f"\n{title}:", *(f"  {key}: {text}" for key, text in notes.items()), sep="\n")
    option = f"--config {shlex.quote(str(result.config))}"
    print(f"\nThen:\n  semgen train {option}\n  semgen run --dry-run {option}")


def evaluation(result: Evaluation) -> None:
    """Print the verdicts, the metrics and the diagnosis of `api.evaluate`'s `result`."""
    for verdict in result.verdicts.values():
        print(f"{verdict.sentence}\n")
    for table in result.tables:
        first_lines = [[cell.partition("\n")[0] for cell in row] for row in table.rows]
        _print_table(dataclasses.replace(table, rows=first_lines, note=""))
    for finding in result.diagnosis:
        print(f"{finding.title}. {finding.sentence}\n")
    print(f"Intervals and charts: {result.report}")


def tuning(result: TuneResult) -> None:
    """Print the tables, the verdict and the config lines of `api.tune`'s `result`."""
    for table in result.tables:
        _print_table(table)
    print(f"Charts: {result.report}\n\n{result.sentence}")
    if result.config_lines:
        print(f"\n{result.config_lines}")


def explanation(result: Explanation) -> None:
    """Print the history, the list and the search trace of `api.explain`'s `result`."""
    origin = f"in pool {result.pool}, model version {result.model_version}"
    if result.user_id is None:  # The seed is the whole history, and α does not depend on S_niche.
        print(f"Seed {_describe_item(result, result.history[0])} {origin}")
        print(f"α {result.alpha:.4f}\n")
    else:
        percentile = result.s_niche_percentile
        percentile_text = "" if percentile is None else f" (percentile {percentile:.0f})"
        print(f"User {result.user_id} {origin}")
        print(f"S_niche {result.s_niche:.4f}{percentile_text}, α {result.alpha:.4f}\n")
        _print_history(result)
    _print_list(result)
    traced_item = f"Item {_describe_item(result, result.item_id)}"
    if steps := [_to_fields(step) for step in result.levels]:
        header = ["Δ" if name == "log_ratio" else name for name in steps[0]]
        rows = [[tables.format_cell(value) for value in step.values()] for step in steps]
        _print_table(tables.Table(traced_item, header, rows))
    elif result.item_id is not None:
        print(traced_item)
    print(result.sentence)


def _print_history(result: Explanation) -> None:
    if not result.history:
        print("History: none\n")
        return
    latest = result.history[-_MAX_PRINTED_ITEMS:]
    print(f"History, latest first ({len(latest)} of {len(result.history):,} clicks):")
    print(*(f"  {_describe_item(result, item_id)}" for item_id in reversed(latest)), "", sep="\n")


def _print_list(result: Explanation) -> None:
    """Print the head of the list in `result`, and the traced item if it ranks lower."""
    ranks = [
        rank
        for rank, item_id in enumerate(result.item_ids, 1)
        if rank <= _MAX_PRINTED_ITEMS or item_id == result.item_id
    ]
    print(f"List, by rank and score ({len(ranks)} of {len(result.item_ids):,} items):")
    for rank in ranks:
        item = _describe_item(result, result.item_ids[rank - 1])
        print(f"  {rank:>3}  {result.scores[rank - 1]:>7.3f}  {item}")
    print()


def _describe_item(result: Explanation, item_id: Any) -> str:
    """Return `item_id` and its title in `result`, without control characters."""
    text = str(item_id)
    title = result.titles.get(text, text)
    return _CONTROL_CHARACTERS.sub(" ", text if title == text else f"{text}  {title}")


def _to_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `instance` by name, without copying their values."""
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _describe_exclusions(exclude_seen: Mapping[str, str]) -> str:
    return ", ".join(f"{pool} exclude_seen={value}" for pool, value in exclude_seen.items())


def describe_checks(results: Mapping[str, bool], overridden: Collection[str]) -> str:
    """Count the passed checks in `results`, and name the failed and `overridden` ones."""
    if not results:
        return ""
    failed = [
        f"{name} (overridden)" if name in overridden else name
        for name, has_passed in results.items()
        if not has_passed
    ]
    summary = f"{sum(results.values())} passed"
    return f"{summary}; failed: {', '.join(failed)}" if failed else summary


def _print_table(table: tables.Table) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(table.header):
        grid.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 160
    console.print(table.title, table.note, grid, sep="\n" if table.note else "")
