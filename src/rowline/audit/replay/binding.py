"""Ties each table in a query to a version that was read, and each column to its table."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from rowline._core.errors import UnknowableError
from rowline.facets.sql.statement import TableReference, read_reference
from rowline.rows.row_set import TableRows

Resolve = Callable[[TableReference], TableRows]
"""Raises UnknowableError if the run is not known to have read such a table."""

MAX_TABLES = 200
MAX_NODES = 200_000
CLOCK = "rowline:clock"
"""In a node's `meta`, it marks a value that stands for the time of the run."""

_SERIES = (exp.GenerateSeries, exp.Explode, exp.Unnest)
_TYPE = exp.DataType.Type
_CLOCKS = {
    exp.CurrentTimestamp: _TYPE.TIMESTAMPTZ,
    exp.Localtimestamp: _TYPE.TIMESTAMPNTZ,
    exp.CurrentDatetime: _TYPE.TIMESTAMPNTZ,
    exp.CurrentDate: _TYPE.DATE,
}
_RANDOM = (exp.Rand, exp.Randn, exp.Uuid, exp.Shuffle, exp.TableSample)


class BoundQuery(NamedTuple):
    """Each use of a table has a name of its own, and each CTE is written out where it is used."""

    query: exp.Query
    tables: dict[str, TableRows]
    unrepeatable_reason: str | None
    """Why running the query would not give what it gave before."""


def bind(query: exp.Query, dialect: str, resolve: Resolve, now: datetime) -> BoundQuery:
    query = _Inliner().inlined(query, {})
    tables: dict[str, TableRows] = {}
    for table in list(query.find_all(exp.Table)):
        if isinstance(table.this, _SERIES):
            continue
        if not (reference := read_reference(table)):
            raise UnknowableError("the statement reads a file or a table function")
        if len(tables) == MAX_TABLES:
            raise UnknowableError(f"the statement uses tables more than {MAX_TABLES} times")
        tables[name := f"rowline:table{len(tables)}"] = resolve(reference)
        _rename(table, name, query)
    for test in query.find_all(exp.Exists):
        if isinstance(test.this, exp.Select) and test.this.is_star:
            test.this.set("expressions", [exp.Literal.number(1)])
    unrepeatable_reason = _unrepeatable_reason(query)
    _set_clock(query, now)
    return BoundQuery(_qualified(query, dialect, tables), tables, unrepeatable_reason)


class _Inliner:
    def __init__(self) -> None:
        self._nodes = 0

    def inlined(self, node: exp.Query, outer: Mapping[str, exp.CTE]) -> exp.Query:
        self._visit(node, outer)
        return node

    def _visit(self, node: exp.Expr, visible: Mapping[str, exp.CTE]) -> None:
        if clause := node.args.get("with_"):
            if clause.pop().args.get("recursive"):
                raise UnknowableError("rowline cannot replay a recursive query")
            for cte in clause.expressions:
                self._visit(cte.this, visible)
                visible = {**visible, cte.alias: cte}
        inner = node.walk(prune=lambda each: each is not node and bool(each.args.get("with_")))
        for each in list(inner):
            if each is not node and each.args.get("with_"):
                self._visit(each, visible)
            elif isinstance(each, exp.Table) and not each.db and each.name in visible:
                self._replace(each, visible[each.name])

    def _replace(self, table: exp.Table, cte: exp.CTE) -> None:
        self._nodes += sum(1 for _ in cte.walk())
        if self._nodes > MAX_NODES:
            raise UnknowableError("the statement is too large once its CTEs are written out")
        own = table.args.get("alias")
        columns = own.columns if own else []
        columns = [*columns, *cte.args["alias"].copy().columns[len(columns) :]]
        alias = exp.TableAlias(this=own.this if own else table.this, columns=columns)
        kept = {key: table.args.get(key) for key in ("joins", "laterals", "pivots", "sample")}
        table.replace(exp.Subquery(this=cte.this.copy(), alias=alias, **kept))


def _rename(table: exp.Table, name: str, query: exp.Query) -> None:
    if not table.alias:
        own = table.name or name
        for column in query.find_all(exp.Column) if table.db else ():
            if (column.db, column.table) == (table.db, own):
                column.set("db", None)
                column.set("catalog", None)
        table.set("alias", exp.TableAlias(this=exp.to_identifier(own, quoted=True)))
    for key in ("db", "catalog", "version", "when", "hints"):
        table.set(key, None)
    table.set("this", exp.to_identifier(name, quoted=True))


def _unrepeatable_reason(query: exp.Query) -> str | None:
    if random := query.find(*_RANDOM):
        name = f"{random.sql_name().lower()}()" if isinstance(random, exp.Func) else "a sample"
        return f"the statement uses {name}, which differs on each run"
    for each in (limit.parent for limit in query.find_all(exp.Limit)):
        is_inner = each and each.parent_select and not isinstance(each.parent, exp.Exists)
        if each and is_inner and not each.args.get("order"):
            return "the statement has a LIMIT with no ORDER BY, which may take any rows"
    return None


def _set_clock(query: exp.Query, now: datetime) -> None:
    for node in list(query.find_all(exp.Func)):
        is_now = isinstance(node, exp.Anonymous) and node.name.lower() == "now"
        if kind := _TYPE.TIMESTAMPTZ if is_now else _CLOCKS.get(type(node)):
            text = now.date().isoformat() if kind == _TYPE.DATE else now.isoformat()
            node.replace(exp.cast(exp.Literal.string(text), kind)).meta[CLOCK] = True


def _qualified(query: exp.Query, dialect: str, tables: Mapping[str, TableRows]) -> exp.Query:
    columns: dict[str, object] = {
        name: {field.name.lower(): _sql_type(field.type) for field in rows.columns.type}
        for name, rows in tables.items()
    }
    try:
        schema = MappingSchema(columns, dialect=dialect, normalize=False)
        query = qualify(query, dialect, schema=schema, max_nodes=MAX_NODES)
        query = pushdown_projections(query)
        return annotate_types(query, schema, dialect=dialect)
    except SqlglotError as error:
        cause = str(error).partition("\n")[0].partition(". Line")[0]
        raise UnknowableError(f"the statement does not fit the tables read: {cause}") from None


def _sql_type(kind: pa.DataType) -> exp.DataType:
    """sqlglot translates some functions by the types of their arguments."""
    if pa.types.is_struct(kind):
        fields = [
            exp.ColumnDef(
                this=exp.to_identifier(each.name.lower(), True), kind=_sql_type(each.type)
            )
            for each in kind
        ]
        return exp.DataType(this=_TYPE.STRUCT, expressions=fields, nested=True)
    if pa.types.is_map(kind):
        parts = [_sql_type(kind.key_type), _sql_type(kind.item_type)]
        return exp.DataType(this=_TYPE.MAP, expressions=parts, nested=True)
    if pa.types.is_list(kind):
        parts = [_sql_type(kind.value_type)]
        return exp.DataType(this=_TYPE.ARRAY, expressions=parts, nested=True)
    if pa.types.is_decimal(kind):
        return exp.DataType.build(f"DECIMAL({kind.precision}, {kind.scale})")
    if pa.types.is_timestamp(kind):
        return exp.DataType.build("TIMESTAMPTZ" if kind.tz else "TIMESTAMPNTZ")
    return exp.DataType.build(_PLAIN_TYPES.get(kind, "UNKNOWN"))


_PLAIN_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.date32(): "DATE",
    pa.large_string(): "TEXT",
    pa.large_binary(): "VARBINARY",
}
