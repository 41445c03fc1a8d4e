"""A row's history as the page shows it. This is the page's own format, and no part of the API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import msgspec

from rowline._core.errors import RowlineError
from rowline.questions.answer import Answer, Question, Setup
from rowline.questions.rows import Trace

PATH = "/page/rows"

_MAX_RECORDS = 1000


class RowHistory(Question, kw_only=True, rename="camel"):
    table: str
    where: Sequence[str] = ()
    row_id: Annotated[str, msgspec.Meta(pattern=r"^\d{0,19}$")] = ""

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        import pyarrow as pa

        from rowline.audit import display
        from rowline.audit.stream import RecordStream
        from rowline.rows.json_values import JSON_TEXT

        ids = [int(self.row_id)] if self.row_id else []
        with Trace(table=self.table, where=self.where, row_id=ids).answer(setup) as traced:
            [records] = traced.records.tables
        if len(records) > _MAX_RECORDS:
            raise RowlineError(f"that is over {_MAX_RECORDS:,} changes; use `rowline trace`")
        # Values and row ids are sent as text, because a browser would round long numbers.
        shown = [
            record | {"rowId": None if record["rowId"] is None else str(record["rowId"])}
            for record in display.for_display(records, traced.records.columns)
        ]
        schema = pa.schema(
            [pa.field("record", pa.large_string(), metadata=JSON_TEXT), ("job", pa.string())]
        )
        # The job and the reason stand apart, since they may name a hidden table.
        apart = [{name: each.pop(name) for name in ("job", "reason")} for each in shown]
        rows = [
            x | {"record": msgspec.json.encode(y).decode()}
            for x, y in zip(apart, shown, strict=True)
        ]
        table = pa.Table.from_pylist(rows, schema.append(pa.field("reason", pa.string())))
        yield Answer(RecordStream(table.schema, [table]), traced.ending)
