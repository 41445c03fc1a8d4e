"""The questions about rows. Their fields and docstrings are those of the API and of the tools."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, field

from rowline._core.text import counted
from rowline.audit import api, verbs
from rowline.questions.answer import Answer, Ending, Question, Setup

if TYPE_CHECKING:
    import pyarrow as pa

Table = Annotated[str, Meta(description="A name or the end of one, NAMESPACE#NAME, or a location.")]
Where = Annotated[Sequence[str], Meta(description="Each is COLUMN=VALUE, such as country=DE.")]
Key = Annotated[Sequence[str], Meta(description="The columns that identify a row with no row id.")]
Ref = Annotated[str, Meta(description="A version, a time, a branch or a tag.")]

_PAIRED = {"row-id": "by row id", "key": "by key", "files": "by files"}


class _Paired(Question, kw_only=True, rename="camel"):
    table: Table
    key: Key = ()
    by: Literal["id", "key"] | None = None


class Trace(_Paired, kw_only=True):
    """Every change to the rows that ever matched, with the commit and the run that made it."""

    where: Where = ()
    row_id: Sequence[int] = ()
    branch: str | None = None

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.display import schema_notes
        from rowline.audit.stream import RecordStream

        history = api.open_history(self.table, options := self.options(setup), statistics=True)
        with api.open_tracer(history, self.where, self.row_id, options, setup.progress) as tracer:
            found = tracer.run()
        notices, notes = _some(tracer.authors.notice()), list(schema_notes(history))
        ending = Ending(gaps=_gaps(found), notices=notices, lines=notes)
        key = history.shown_key(self.key)
        yield Answer(RecordStream(found.schema, [found], history.columns.all, key), lambda: ending)


class Changes(_Paired, kw_only=True):
    """Each insert, update and delete in a range of commits, or by one run."""

    from_: Ref | None = field(default=None, name="from")
    to: Ref | None = None
    run: str | None = None
    branch: str | None = None
    net: bool = False
    where: Where = ()
    columns: Sequence[str] = ()
    after: Annotated[str, Meta(description="A record's `position`, to go on from.")] | None = None

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        feed, gaps = api.open_changes(self.table, self.options(setup), setup.progress), list[str]()

        def tables() -> Iterator["pa.Table"]:
            for table in feed.records.tables:
                gaps.extend(_gaps(table))
                yield table

        def ending() -> Ending:
            return Ending(gaps=gaps, position=None if gaps else feed.end())

        yield Answer(feed.records._replace(tables=tables()), ending)


class Diff(_Paired, kw_only=True):
    """The rows in which two versions, or two tables, differ. By default, the last commit's."""

    other: Table | None = None
    base: Ref | None = None
    head: Ref | None = None
    columns: Sequence[str] = ()
    summary: Annotated[bool, Meta(description="Only count the rows.")] = False

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.stream import RecordStream
        from rowline.facets.schema import describe_schema_change

        difference, records = verbs.open_diff(self.table, self.other, self.options(setup))
        if self.summary:
            records = RecordStream((counts := difference.summary(records)).schema, [counts])

        def ending() -> Ending:
            ends = (each.version or "an empty table" for each in (difference.base, difference.head))
            return Ending(lines=[f"From {' to '.join(ends)}, {_PAIRED[difference.basis]}"])

        yield Answer(records, ending, tuple(map(describe_schema_change, difference.schema_changes)))


class Blame(_Paired, kw_only=True):
    """Each live row, with the commit and the run that last changed it."""

    at: Ref | None = None
    where: Where = ()
    column: str | None = None

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        blamed, records = verbs.open_blame(self.table, self.options(setup), setup.progress)

        def ending() -> Ending:
            gaps = [f"for {counted(n, 'row')}: {reason}" for reason, n in blamed.unknown.items()]
            return Ending(gaps=gaps, notices=_some(blamed.authors.notice()))

        yield Answer(records, ending)


class Why(Question, kw_only=True, rename="camel"):
    """The upstream rows behind some rows. With `changed`, the upstream commit that moved them."""

    table: Table
    where: Where = ()
    changed: Annotated[bool, Meta(description="Explain the rows' last change instead.")] = False
    at: Ref | None = None
    column: Annotated[str, Meta(description="Only changes to this column.")] | None = None
    key: Key = ()
    depth: int | None = None
    replay_timeout: float | None = None
    text: Annotated[bool, Meta(description="Also explain it in words, in `lines`.")] = False

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.stream import RecordStream
        from rowline.audit.why import api, text

        with api.open_question(self.table, self.where, self.options(setup)) as question:
            flag = "" if setup.is_guest else text.store_flag(setup.options)
            lines = list(text.lines(question, self.where, flag)) if self.text else []
            yield Answer(RecordStream(*question.records()), lambda: Ending(lines=lines))


class Locate(Question, kw_only=True, rename="camel"):
    """Each place that still holds a person's values, with the statements that clear it."""

    table: Table
    where: Where = ()
    where_file: Annotated[str, Meta(description="The file's name, for messages.")] | None = None
    people: Annotated[str, Meta(description="Its CSV text, one line per person.")] | None = None
    downstream: bool = False
    tag: Sequence[str] = ()
    key: Key = ()
    text: Literal["table", "sql", "html"] | None = None

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.locate import api, receipt, records, text
        from rowline.audit.stream import RecordStream

        with api.open_search(self.table, self.where, self.options(setup), self.people) as search:
            places = [*search.in_tables(), *search.in_own_state()]
            lines = list(text.lines(search, places, self.text))
        ending = Ending(lines=lines, notices=[*search.notes, receipt.summary(places)])
        yield Answer(RecordStream(records.SCHEMA, [records.as_table(places)]), lambda: ending)


def _gaps(records: "pa.Table") -> list[str]:
    import pyarrow.compute as pc

    return list(records["reason"].filter(pc.equal(records["change"], "gap")).to_pylist())


def _some(notice: str | None) -> list[str]:
    return [notice] if notice else []
