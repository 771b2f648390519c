"""The command line's results on stdout, and its log and errors on stderr."""

import logging
import os
import sys
from collections.abc import Callable

import typer

from semgen import display
from semgen.redaction import redact_text

_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}
# PySpark logs a JSON stack trace here for errors that it also raises.
_DISABLED_LOGGERS = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")


class _RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact_text(super().format(record))


def configure_process() -> None:
    """Send semgen's log to stderr, and set the defaults of the libraries."""
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    handler = logging.StreamHandler()
    handler.setFormatter(_RedactingFormatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.getLogger("semgen").addHandler(handler)
    logging.getLogger("semgen").setLevel(logging.INFO)
    # On an interrupt, Py4J logs a stack trace to the root logger, and so gives that a handler.
    logging.getLogger().addFilter(lambda record: "KeyboardInterrupt" not in str(record.msg))
    logging.getLogger("semgen").propagate = False
    for name in _DISABLED_LOGGERS:
        logging.getLogger(name).disabled = True


def print_result[T](
    result: T,
    print_summary: Callable[[T], None],
    as_json: bool,
    *,
    is_text_when_piped: bool = False,
) -> None:
    """Print `result` with `print_summary` on a terminal, and as JSON if piped or `as_json`.

    With `is_text_when_piped`, only `as_json` selects JSON.
    """
    if as_json or not (is_text_when_piped or sys.stdout.isatty()):
        display.print_json(result)
    else:
        print_summary(result)


def print_error(text: str) -> None:
    """Print `text` to stderr, without credentials."""
    typer.echo(redact_text(text), err=True)
