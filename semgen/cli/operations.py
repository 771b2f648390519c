"""The commands that inspect and manage published pools."""

from pathlib import Path
from typing import Annotated

import typer

from semgen import api, display
from semgen.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    AsJsonInsteadOfText,
    ConfigFile,
    Date,
    OutputDirectory,
    OverriddenChecks,
    Overrides,
    PoolNames,
    prepare_command,
)
from semgen.cli.output import print_result

app = typer.Typer()


@app.command()
def check(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    overridden_checks: OverriddenChecks = None,
    as_json: AsJson = False,
) -> None:
    """Check whether the date's clicks are ready. Writes nothing; exits 3 if they are not."""
    spark, config = prepare_command(config_file, overrides, date, overridden_checks)
    print_result(api.check(spark, config, date), display.print_checks, as_json)


@app.command()
def status(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="The number of runs.")] = 10,
    as_json: AsJsonInsteadOfText = False,
) -> None:
    """Show the date that each pool serves, and the latest runs with their checks and timings."""
    spark, config = prepare_command(config_file, overrides, date=None)
    result = api.status(spark, config, limit=limit)
    print_result(result, display.print_status, as_json, is_text_when_piped=True)


@app.command()
def rollback(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    pool: PoolNames = None,
) -> None:
    """Withdraw the date's pools, so that consumers get those of the previous date."""
    spark, config = prepare_command(config_file, overrides, date)
    display.print_json(api.rollback(spark, config, date, pool or ()))


@app.command()
def maintain(
    config_file: ConfigFile = DEFAULT_CONFIG, overrides: Overrides = None, date: Date = None
) -> None:
    """Compact and vacuum the tables, and expire old dates if retention_days is set."""
    spark, config = prepare_command(config_file, overrides, date)
    display.print_json(api.maintain(spark, config, date))


@app.command()
def erase(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    user: Annotated[list[str] | None, typer.Option(help="A user's ID. Repeatable.")] = None,
    users: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A table or file with a user_id column.")
    ] = None,
) -> None:
    """Remove users from every table and date, and from all later commands. This is permanent."""
    spark, config = prepare_command(config_file, overrides, date=None)
    display.print_json(api.erase(spark, config, user or (), source=users))


@app.command()
def export(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    pool: PoolNames = None,
    out: OutputDirectory = Path("bundle"),
) -> None:
    """Write a published date's models and calibrated trie, for serving without Spark."""
    spark, config = prepare_command(config_file, overrides, date)
    typer.echo(api.export(spark, config, date, pool or (), out=out))
