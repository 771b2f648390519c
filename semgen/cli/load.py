"""`semgen load`: converts a public benchmark to input tables."""

from pathlib import Path
from typing import Annotated

import typer

from semgen import api
from semgen.cli import summaries
from semgen.cli.options import AsJson
from semgen.cli.output import print_result

app = typer.Typer(help="Turn a public benchmark's files into input tables.", no_args_is_help=True)

OutputDirectory = Annotated[
    Path, typer.Option(help="The directory for clicks.parquet and items.parquet.")
]


@app.command()
def amazon(
    reviews: Annotated[
        list[Path], typer.Argument(help="The review files: .csv or .jsonl, gzipped or not.")
    ],
    out: OutputDirectory,
    meta: Annotated[
        Path | None, typer.Option(help="The meta_*.jsonl file, for categories, titles and prices.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert files of Amazon Reviews 2023."""
    result = api.load_amazon(api.start_session(), reviews, out, meta)
    print_result(result, summaries.print_loaded_tables, as_json)


@app.command()
def letter(
    inter: Annotated[Path, typer.Argument(help="The .inter.json file, with each user's items.")],
    index: Annotated[Path, typer.Argument(help="The .index.json file, with each item's SID.")],
    out: OutputDirectory,
    item: Annotated[
        Path | None, typer.Option(help="The .item.json file, for the items' titles.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert a data set of LETTER or MiniOneRec, with its SIDs."""
    print_result(api.load_letter(inter, index, out, item), summaries.print_loaded_tables, as_json)
