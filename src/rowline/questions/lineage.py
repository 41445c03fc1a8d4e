"""The questions about lineage that may take long, or that run a user's SQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec
from msgspec import Meta, structs

from rowline._core.errors import ForbiddenError
from rowline._core.settings import Settings
from rowline.questions.answer import Answer, Ending, Question, Setup
from rowline.questions.rows import Key, Table

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline.facets.alerts import Alert
    from rowline.store.session import Session


class Sql(Question, kw_only=True):
    """One SELECT on the views table_lineage, column_lineage, commits, runs and schema_changes."""

    needs_values: ClassVar[bool] = False

    query: Annotated[str, Meta(max_length=100_000)]

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.stream import RecordStream
        from rowline.store.queries import guest_sql, user_sql
        from rowline.store.row_arrays import as_table

        with _reading(setup) as session:
            result = user_sql.run(session, guest_sql.checked(session, self.query))
        table = as_table(result)
        yield Answer(RecordStream(table.schema, [table]), lines=tuple(result.columns))


class Alerts(Question, kw_only=True):
    """What the rules say of past commits, or of a branch. It notifies nobody."""

    needs_values: ClassVar[bool] = False

    table: Table | None = None
    since: str | None = None
    rule: Sequence[str] = ()
    when: Annotated[str, Meta(description="A condition to try on the view commits.")] | None = None
    branch: str | None = None
    key: Key = ()

    @contextmanager
    def answer(self, setup: Setup) -> Iterator[Answer]:
        from rowline.audit.stream import RecordStream
        from rowline.rules.listing import list_alerts
        from rowline.store import visibility
        from rowline.store.queries.guest_sql import checked_condition

        options, view, ending = self.options(setup), visibility.current(), Ending()
        if self.when and view:
            raise ForbiddenError("--when reads every table's commits; use `rowline sql`")
        if self.when and setup.is_guest:
            with _reading(setup) as session:
                options["when"] = checked_condition(session, self.when)
        settings = (setup.settings or Settings().checked()).of_command("alerts", **options)
        found = list_alerts(self.table, settings, options, ending.notices.append)
        table = _as_table(x for x in found if not (view and view.hides(x.table, x.path)))
        yield Answer(RecordStream(table.schema, [table]), lambda: ending)


def _as_table(alerts: "Iterable[Alert]") -> "pa.Table":
    import pyarrow as pa

    from rowline.facets.alerts import Alert

    def kind(annotation: object) -> pa.DataType:
        kinds = {"tuple": pa.list_(pa.string()), "datetime": pa.timestamp("us", "UTC")}
        kinds["int"] = pa.int64()
        return next((own for word, own in kinds.items() if word in str(annotation)), pa.string())

    fields = structs.fields(Alert)
    rows = [{each.encode_name: getattr(x, each.name) for each in fields} for x in alerts]
    return pa.Table.from_pylist(rows, pa.schema((x.encode_name, kind(x.type)) for x in fields))


def alerts_of(answer: Answer) -> "list[Alert]":
    from rowline.facets.alerts import Alert

    return msgspec.convert(
        [x for each in answer.records.tables for x in each.to_pylist()], list[Alert]
    )


@contextmanager
def _reading(setup: Setup) -> "Iterator[Session]":
    from rowline._core.address import Address
    from rowline.store.database import Database
    from rowline.store.store import store_location, store_url

    url = store_url(store_location(setup.options.get("store"), setup.options.get("state")))
    with closing(Database(Address(url))) as database, database.reading() as session:
        yield session
