"""The questions as Python functions. Their arguments are named as the commands' options are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from rowline._core.arguments import TableArgument, Where
from rowline._core.settings import Settings, log, with_settings
from rowline.questions.options import (
    AlertsOptions,
    BlameOptions,
    ChangesOptions,
    DiffOptions,
    LocateOptions,
    TraceOptions,
    WhyOptions,
)

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline.facets.alerts import Alert


def trace(
    table: TableArgument,
    where: Where | None = None,
    *,
    row_id: int | Sequence[int] | None = None,
    **options: Unpack[TraceOptions],
) -> pa.Table:
    """Return every change to the rows that ever matched `where`, or that have these row ids."""
    given = with_settings("trace", options, TraceOptions)
    return _reader("trace", given, table=table, where=where, row_id=row_id).read_all()


def changes(table: TableArgument, **options: Unpack[ChangesOptions]) -> pa.RecordBatchReader:
    """Return each insert, update and delete in a range of commits, with the row before and after.

    Where the changes are not known, a record's `change` is "gap", and its `reason` says why.
    A `cursor` file moves on once the last batch has been read, unless there was a gap.
    """
    from rowline.questions.asking import ask_changes

    given = {**with_settings("changes", options, ChangesOptions), "table": table}

    def stream() -> Iterator[Any]:
        with ask_changes(given) as (answer, move_cursor):
            yield answer.records.schema
            yield from answer.records.tables
            move_cursor(answer.ending().position)

    return _as_reader(stream())


@overload
def diff(
    table: TableArgument,
    other: TableArgument | None = None,
    *,
    summary: Literal[False] = False,
    **options: Unpack[DiffOptions],
) -> pa.RecordBatchReader: ...


@overload
def diff(
    table: TableArgument,
    other: TableArgument | None = None,
    *,
    summary: Literal[True],
    **options: Unpack[DiffOptions],
) -> dict[str, Any]: ...


def diff(
    table: TableArgument,
    other: TableArgument | None = None,
    *,
    summary: bool = False,
    **options: Unpack[DiffOptions],
) -> pa.RecordBatchReader | dict[str, Any]:
    """Return the rows in which two versions or two tables differ; with `summary`, their counts."""
    from rowline.audit.formats import as_json

    given = with_settings("diff", options, DiffOptions)
    records = _reader("diff", given, table=table, other=other, summary=summary)
    return next(as_json(records.read_all(), ())) if summary else records


def blame(table: TableArgument, **options: Unpack[BlameOptions]) -> pa.RecordBatchReader:
    """Return each live row with the commit and the run that last changed it.

    Where that is not known, a record's `change` is "present", and its `reason` says why.
    """
    return _reader("blame", with_settings("blame", options, BlameOptions), table=table)


def why(table: TableArgument, where: Where, **options: Unpack[WhyOptions]) -> pa.RecordBatchReader:
    """Return the upstream rows behind the rows that match; with `changed`, those that moved them.

    Tables differ in their columns, so a record has its row as JSON text.
    """
    return _reader("why", with_settings("why", options, WhyOptions), table=table, where=where)


def locate(
    table: TableArgument, where: Where | None = None, **options: Unpack[LocateOptions]
) -> pa.Table:
    """Return each place that still holds these people's values, with the statements that clear it.

    No record means that nothing is left, and that everything could be read.
    """
    given = with_settings("locate", options, LocateOptions)
    return _reader("locate", given, table=table, where=where).read_all()


def alerts(table: TableArgument | None = None, **options: Unpack[AlertsOptions]) -> list[Alert]:
    """What the rules in the settings say of past commits, oldest first. It notifies nobody.

    `rule` chooses among those rules and the ready-made ones, and `when` is a condition to try.
    With `branch`, only that branch's own commits are judged. An alert's `status` is undecided
    where a rule needs something that is not known.
    """
    from rowline.questions.asking import ask
    from rowline.questions.lineage import Alerts, alerts_of

    given = with_settings("alerts", options, AlertsOptions)
    with ask(Alerts, {**given, "table": table}, settings=Settings()) as answer:
        found = alerts_of(answer)
        for notice in answer.ending().notices:
            log.warning("rowline: %s", notice)
    return found


def _reader(name: str, options: Mapping[str, Any], **arguments: object) -> pa.RecordBatchReader:
    from rowline.questions.asking import QUESTIONS, ask

    def stream() -> Iterator[Any]:
        with ask(QUESTIONS[f"/api/v1/{name}"], {**options, **arguments}) as answer:
            yield answer.records.schema
            yield from answer.records.tables
            answer.ending()

    return _as_reader(stream())


def _as_reader(stream: Iterator[Any]) -> pa.RecordBatchReader:
    """The stream's first step gives the schema, or raises what is wrong with the question."""
    from rowline.audit.stream import RecordStream

    return RecordStream(next(stream), stream).reader()
