"""The commands that measure and explain pools."""

from pathlib import Path
from typing import Annotated

import typer

from semgen import api, display
from semgen.cli.options import (
    DEFAULT_CONFIG,
    AsJsonInsteadOfText,
    ConfigFile,
    Date,
    HeldOutDate,
    OutputDirectory,
    Overrides,
    PoolName,
    Split,
    prepare_command,
)
from semgen.cli.output import print_result

app = typer.Typer()


@app.command()
def evaluate(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: HeldOutDate = None,
    split: Split = "next-days",
    out: OutputDirectory = Path("evaluation"),
    as_json: AsJsonInsteadOfText = False,
) -> None:
    """Score every pool against its baselines on held-out clicks, and diagnose the beam."""
    spark, config = prepare_command(config_file, overrides, date)
    result = api.evaluate(spark, config, date, split=split, out=out)
    print_result(result, display.evaluation, as_json, is_text_when_piped=True)


@app.command()
def tune(
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: HeldOutDate = None,
    pool: PoolName = None,
    parameter: Annotated[
        str | None,
        typer.Option(
            help="The setting to sweep: a pcp constant or a decoder's key. "
            "Default: gamma, or for ReGen a grid of strength and coverage_weight."
        ),
    ] = None,
    values: Annotated[
        str, typer.Option(help="The values to try instead of the default grid, as in 1,2,4.")
    ] = "",
    k: Annotated[
        int | None, typer.Option(help="The list length to measure at. Default: the pool's k.")
    ] = None,
    budget: Annotated[
        float, typer.Option(help="The share of Recall@k that the setting may lose; 0.01 is 1%.")
    ] = 0.01,
    value_budget: Annotated[
        float | None,
        typer.Option(help="The share of captured value that may be lost. Default: no limit."),
    ] = None,
    hottest_budget: Annotated[
        float | None,
        typer.Option(
            help="The share of recall on the most popular quintile of items that may be lost. "
            "Default: no limit."
        ),
    ] = None,
    diversity: Annotated[
        float | None,
        typer.Option(
            help="Select the most accurate setting with this Diversity@k, ignoring budgets."
        ),
    ] = None,
    split: Split = "next-days",
    boost: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Solve for the weight of this item column that gives --share or --mean.",
        ),
    ] = None,
    share: Annotated[
        float | None,
        typer.Option(
            help="The share of the top k for which the --boost column is true, as in 0.1."
        ),
    ] = None,
    mean: Annotated[
        float | None, typer.Option(help="The mean of the --boost column over the top k.")
    ] = None,
    share_of: Annotated[
        str | None,
        typer.Option(
            metavar="SQL",
            help="A predicate over the item table that selects the items that --share counts.",
        ),
    ] = None,
    out: OutputDirectory = Path("tuning"),
    as_json: AsJsonInsteadOfText = False,
) -> None:
    """Find a setting within an accuracy budget, or a boost's weight; confirm it on other users."""
    spark, config = prepare_command(config_file, overrides, date)
    result = api.tune(
        spark,
        config,
        date,
        pool=pool,
        parameter=parameter,
        values=values.replace(",", " ").split(),
        k=k,
        budget=budget,
        value_budget=value_budget,
        hottest_budget=hottest_budget,
        diversity=diversity,
        boost=boost,
        share=share,
        mean=mean,
        share_of=share_of,
        split=split,
        out=out,
    )
    print_result(result, display.tuning, as_json, is_text_when_piped=True)


@app.command()
def explain(
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="The user whose search is replayed.")
    ] = None,
    seed: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Instead of --user, the item of a pool with seed: item."),
    ] = None,
    item: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The item to trace. Default: the first of the list."),
    ] = None,
    pool: PoolName = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
    overrides: Overrides = None,
    date: Date = None,
    as_json: AsJsonInsteadOfText = False,
) -> None:
    """Show why a user got their list, and where an item left the beam."""
    spark, config = prepare_command(config_file, overrides, date)
    result = api.explain(spark, config, date, user=user, seed=seed, item=item, pool=pool)
    print_result(result, display.explanation, as_json, is_text_when_piped=True)
