"""The `rowline` command."""

import sys

import typer

from rowline.cli import tables
from rowline.errors import RowlineError

app = typer.Typer(
    help="Say which run changed which rows of a Delta Lake or Iceberg table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
tables.register(app)


def main() -> None:
    try:
        app()
    except RowlineError as error:
        print(f"rowline: {error}", file=sys.stderr)
        sys.exit(1)
