"""`rowline why`."""

from contextlib import ExitStack

import typer

from rowline._core.text import printable
from rowline.cli import options
from rowline.cli.output import refuse_terminal
from rowline.cli.progress import spinner
from rowline.questions.options import WhyOptions


def why(
    table: options.Table,
    given: WhyOptions,
    where: options.Where = None,
    format: options.RowFormat = options.AuditFormat.table,
) -> None:
    """Show the upstream rows behind a row, or the upstream change that moved it.

    Example: rowline why ./lake/revenue --where country=DE --changed
    """
    from rowline.cli.rows import write_records
    from rowline.questions.asking import ask
    from rowline.questions.rows import Why

    refuse_terminal(format)
    in_words = {"text": True, "limit": 0} if format == options.AuditFormat.table else {}
    with ExitStack() as stack:
        with spinner("Replaying"):
            question = {**given, **in_words, "table": table, "where": where}
            answer = stack.enter_context(ask(Why, question))
        if not in_words:
            write_records(answer.records, format)
        for line in answer.ending().lines:
            typer.echo(printable(line))
