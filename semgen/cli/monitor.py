"""The command `monitor`, and its summary for a terminal."""

from pathlib import Path
from typing import Annotated

import typer

from semgen import api
from semgen.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    OutputDirectory,
    Overrides,
    prepare_command,
)
from semgen.cli.output import print_result

_PRINTED_DATE_COUNT = 7
_COLUMN_TITLES = {
    "recall": "recall",
    "default_list_recall": "default list",
    "ndcg": "NDCG",
    "hit_rate": "hit rate",
    "gini": "Gini",
}

app = typer.Typer()


@app.command()
def monitor(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM-DD", help="The last published date to show. Default: today."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="YYYY-MM-DD",
            help="The first one, such as the start of an A/B test. Default: 28 days are shown.",
        ),
    ] = None,
    control: Annotated[
        str | None,
        typer.Option(metavar="POOL", help="Compare the others with it. Default: the first pool."),
    ] = None,
    out: OutputDirectory = Path("monitoring"),
    as_json: AsJson = False,
) -> None:
    """Show how the published pools did against the clicks that followed, and compare A/B arms."""
    spark, config = prepare_command(config_file, overrides, date)
    result = api.monitor(spark, config, date, since=since, control=control, out=out)
    print_result(result, print_monitoring, as_json)


def print_monitoring(result: api.Monitoring) -> None:
    """Print the latest dates of each pool in `result`, and then its conclusion."""
    for pool, rows in result.trends.items():
        k = result.default_lists[pool].k
        print(f"Pool {pool}, top {k}")
        _print_row("date", "users", *_COLUMN_TITLES.values())
        for row in [row for row in rows if row["k"] == k][-_PRINTED_DATE_COUNT:]:
            values = ("" if row[name] is None else f"{row[name]:.4f}" for name in _COLUMN_TITLES)
            _print_row(str(row["run_date"]), f"{row['users']:,}", *values)
        print()
    caveats = [result.caveat] if result.trends else []
    print(*result.conclusion, *caveats, f"Report: {result.report}", sep="\n\n")


def _print_row(date: str, users: str, *values: str) -> None:
    widths = (max(len(title), 6) + 2 for title in _COLUMN_TITLES.values())
    print(f"  {date:<10}{users:>12}", *map(str.rjust, values, widths, strict=True), sep="")
