"""The commands that lead from source tables to published pools."""

from pathlib import Path
from typing import Annotated

import typer

from semgen import api, display
from semgen.cli import summaries
from semgen.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    AsJsonInsteadOfText,
    ConfigFile,
    Date,
    OverriddenChecks,
    Overrides,
    PoolNames,
    prepare_command,
)
from semgen.cli.output import print_result
lazy from semgen.demo.tour import run_demo

app = typer.Typer()


@app.command()
def demo(
    directory: Annotated[
        Path,
        typer.Option(
            "--dir", metavar="DIR", help="The directory for the shop's tables, config and output."
        ),
    ] = Path("semgen-demo"),
) -> None:
    """Train, run and evaluate the nightly job on a small simulated shop."""
    typer.echo(run_demo(api.start_session(), directory))


@app.command()
def init(
    clicks: Annotated[
        str,
        typer.Option(metavar="SRC", help="The clicks: a catalog table, or a path or URI of files."),
    ],
    items: Annotated[
        str,
        typer.Option(metavar="SRC", help="The items: a catalog table, or a path or URI of files."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The config file to create. It must not exist.")
    ] = DEFAULT_CONFIG,
    overrides: Overrides = None,
    as_json: AsJsonInsteadOfText = False,
) -> None:
    """Write a commented config for your tables."""
    arguments = (clicks, items, out, overrides or ())
    result = api.init(api.start_init_session(*arguments), *arguments)
    print_result(result, display.print_init_result, as_json, is_text_when_piped=True)


@app.command()
def tokenize(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    refit: Annotated[
        bool,
        typer.Option(
            "--refit", help="Fit new codebooks. Every SID changes, so run semgen train next."
        ),
    ] = False,
    overridden_checks: OverriddenChecks = None,
    as_json: AsJson = False,
) -> None:
    """Give a semantic ID to each item that has none."""
    spark, config = prepare_command(config_file, overrides, date, overridden_checks)
    print_result(
        api.tokenize(spark, config, date, refit=refit), summaries.print_tokenization, as_json
    )


@app.command()
def train(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    overridden_checks: OverriddenChecks = None,
    as_json: AsJson = False,
) -> None:
    """Train the backbones that the pools need, on the clicks before the date."""
    spark, config = prepare_command(config_file, overrides, date, overridden_checks)
    print_result(api.train(spark, config, date), summaries.print_training, as_json)


@app.command()
def run(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    overridden_checks: OverriddenChecks = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Run the checks and estimate time and size, but write nothing."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Publish the date's statistics and every pool. This is the nightly job."""
    spark, config = prepare_command(
        config_file, overrides, date, overridden_checks, read_only=dry_run
    )
    if dry_run:
        print_result(api.dry_run(spark, config, date), summaries.print_dry_run, as_json)
    else:
        print_result(api.run(spark, config, date), summaries.print_run, as_json)


@app.command()
def stats(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    overridden_checks: OverriddenChecks = None,
    as_json: AsJson = False,
) -> None:
    """Write the popularity and user tables."""
    spark, config = prepare_command(config_file, overrides, date, overridden_checks)
    print_result(api.stats(spark, config, date), summaries.print_run, as_json)


@app.command()
def recall(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    pool: PoolNames = None,
    overridden_checks: OverriddenChecks = None,
    as_json: AsJson = False,
) -> None:
    """Decode the pools from the date's statistics."""
    spark, config = prepare_command(config_file, overrides, date, overridden_checks)
    print_result(api.recall(spark, config, date, pool or ()), summaries.print_run, as_json)
