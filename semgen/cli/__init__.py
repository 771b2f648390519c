"""The command line. It calls `api`, and imports Spark only once the arguments are valid."""

import sys
import traceback

import typer

from semgen.cli import analysis, load, monitor, operations, pipeline
from semgen.cli.output import configure_process, print_error
from semgen.errors import SemgenError, translate_full_disk


def build_app() -> typer.Typer:
    """Assemble the commands into one Typer application."""
    app = typer.Typer(
        help="Nightly candidate pools from click tables, by semantic-ID generative retrieval.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in (pipeline, operations, analysis, monitor):
        app.add_typer(module.app)
    app.add_typer(load.app, name="load")
    return app


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    configure_process()
    try:
        with translate_full_disk():
            build_app()(prog_name="semgen")
    except SemgenError as error:
        print_error(f"semgen: {error}")
        sys.exit(error.exit_code)
    except Exception:
        print_error(traceback.format_exc())
        sys.exit(1)
