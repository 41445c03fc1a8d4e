"""Changed rows as the page shows them. This is the page's own format, and no part of the API."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import pyarrow as pa

from rowline._core.errors import RowlineError
from rowline.audit import display
from rowline.audit.stream import RecordStream
from rowline.questions.answer import Answer, Question, Setup
from rowline.questions.rows import Changes, Trace
from rowline.rows.json_values import JSON_TEXT

PATH = "/page/rows"

_MAX_RECORDS = 1000
# These stand apart from the record, since they may name a hidden table.
_APART = ("job", "reason")
_SCHEMA = pa.schema(
    [pa.field("record", pa.large_string(), metadata=JSON_TEXT), *((x, pa.string()) for x in _APART)]
)


class PageRows(Question, kw_only=True, rename="camel"):
    """A row's changes, or with `version` those of a commit."""

    table: str
    where: Sequence[str] = ()
    row_id: str = ""
    key: Sequence[str] = ()
    version: str | None = None

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        with self._question().page(setup) as found:
            _, tables, columns, key = found.records
            records = [x for table in tables for x in display.for_display(table, columns, key)]
            ending = found.ending()
        if ending.next and not self.version:
            raise RowlineError(f"that is over {_MAX_RECORDS:,} changes; use `rowline trace`")
        table = pa.Table.from_pylist(list(map(_as_sent, records)), _SCHEMA)
        yield Answer(RecordStream(_SCHEMA, [table]), lambda: ending)

    def _question(self) -> Question:
        table, key, version = self.table, self.key, self.version
        if version:
            return Changes(table=table, key=key, from_=version, to=version, limit=_MAX_RECORDS)
        if self.row_id and not (self.row_id.isdecimal() and len(self.row_id) < 20):
            raise RowlineError("a row id is a whole number, such as 42")
        ids = [int(self.row_id)] if self.row_id else []
        return Trace(table=table, key=key, where=self.where, row_id=ids, limit=_MAX_RECORDS)


def _as_sent(record: dict[str, object]) -> dict[str, object]:
    """Values and row ids are text, because a browser would round long numbers."""
    record["rowId"] = None if record["rowId"] is None else str(record["rowId"])
    apart = {name: record.pop(name) for name in _APART}
    return {**apart, "record": msgspec.json.encode(record).decode()}
