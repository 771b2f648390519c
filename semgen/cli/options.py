"""The options that several commands share, and the session that they describe."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy from pyspark.sql import SparkSession

from semgen import api
from semgen.errors import InputError
from semgen.redaction import register_secrets


def _require_assignments(overrides: list[str] | None) -> list[str] | None:
    """Reject `--set KEY VALUE` before Typer quotes VALUE, which may be a credential."""
    if any("=" not in override for override in overrides or ()):
        raise InputError("A --set option has no value. Write it as key.path=value.")
    return overrides


DEFAULT_CONFIG = Path("semgen.yaml")
ConfigFile = Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML config.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY.PATH=VALUE",
        help="Overrides a setting. Repeatable.",
        callback=_require_assignments,
    ),
]
Date = Annotated[
    str | None,
    typer.Option(metavar="YYYY-MM-DD", help="Only earlier clicks are known. Default: today."),
]
HeldOutDate = Annotated[
    str | None,
    typer.Option(
        metavar="YYYY-MM-DD", help="The first held-out day. Default: the log's last days."
    ),
]
Split = Annotated[Literal["next-days", "leave-one-out"], typer.Option(help="What is held out.")]
OutputDirectory = Annotated[Path, typer.Option(help="The directory for the results.")]
PoolName = Annotated[str | None, typer.Option(help="Default: the first pool.")]
PoolNames = Annotated[list[str] | None, typer.Option(help="Only this pool. Repeatable.")]
AsJson = Annotated[
    bool,
    typer.Option("--json", help="Print the full result as JSON. The default when stdout is piped."),
]
# For the commands that call `print_result` with `is_text_when_piped`.
AsJsonInsteadOfText = Annotated[
    bool, typer.Option("--json", help="Print the full result as JSON instead of text.")
]
OverriddenChecks = Annotated[
    list[str] | None,
    typer.Option("--override", metavar="CHECK", help="Continue if this check fails. Repeatable."),
]


def prepare_command(
    config_file: Path,
    overrides: list[str] | None,
    date: str | None,
    overridden_checks: list[str] | None = None,
    *,
    read_only: bool = False,
) -> tuple[SparkSession, api.Config]:
    """Load `config_file` with `overrides` and `overridden_checks`, and start its Spark session.

    `date` and `read_only` are as in `api.start_configured_session`.
    """
    config = api.load_config(config_file, overrides or ())
    if overridden_checks:
        names = json.dumps([*config.checks.override, *overridden_checks])
        config = api.load_config(config_file, [*(overrides or ()), f"checks.override={names}"])
    register_secrets(config.model_dump())
    return api.start_configured_session(config, date, read_only=read_only), config
