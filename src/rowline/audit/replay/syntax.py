"""Questions about one SELECT in sqlglot's syntax tree, and its text for DuckDB."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from rowline._core.errors import UnknowableError
from rowline.audit.replay.plan import UNBOUNDED

_CLAUSES = {
    *("expressions", "distinct", "from_", "joins", "laterals", "where", "group", "having"),
    *("qualify", "windows", "order", "limit", "offset", "hint"),
}
_MODIFIERS = (exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup)
_BY_EARLIER_ROWS = (exp.RowNumber, exp.Rank, exp.DenseRank)
_BY_PARTITION = (exp.PercentRank, exp.CumeDist, exp.Ntile)


def raw(sql: str) -> exp.Expr:
    """A node that stands for text which is in DuckDB's dialect already."""
    return exp.Var(this=sql)


def duckdb_sql(node: exp.Expr) -> str:
    try:
        return node.sql("duckdb", comments=False, unsupported_level=ErrorLevel.IMMEDIATE)
    except SqlglotError as error:
        raise UnknowableError(f"the statement has no form in DuckDB's SQL: {error}") from None


def limit_sql(query: exp.Expr) -> str:
    clauses = {key: query.args.get(key) for key in ("order", "limit", "offset")}
    return duckdb_sql(exp.Select(**clauses)).removeprefix("SELECT")


def require_supported(select: exp.Select) -> None:
    others = [key.strip("_") for key, value in select.args.items() if value and key not in _CLAUSES]
    others += ["distinct on"] * bool((x := select.args.get("distinct")) and x.args.get("on"))
    others += ["pivot"] * any(item.args.get("pivots") for item in from_items(select))
    if others:
        raise UnknowableError(f"rowline cannot replay a query with {others[0].upper()}")
    select.set("hint", None)
    group = select.args.get("group") or exp.Group()
    for key in ("rollup", "cube"):
        for each in (x for x in group.args.get(key) or () if not x.expressions):  # WITH ROLLUP
            each.set("expressions", group.args.pop("expressions", []))


def _joins(node: exp.Expr) -> list[exp.Join]:
    return node.args.get("joins") or []


def from_items(select: exp.Select) -> Iterator[exp.Expr]:
    def inside(item: exp.Expr) -> Iterator[exp.Expr]:
        is_nested_join = isinstance(item, exp.Subquery) and not item.alias
        yield from inside(item.this) if is_nested_join else [item]
        for join in _joins(item):
            yield from inside(join.this)

    first = select.args.get("from_")
    for item in (*([first.this] if first else ()), *(each.this for each in _joins(select))):
        yield from inside(item)
    yield from select.args.get("laterals") or ()


def displacing_items(select: exp.Select) -> set[int]:
    """The ids of the FROM items in which a new row can remove a row from the result.

    Those are the items that an outer join fills with nulls, or all of them under a HAVING.
    """
    joins = [each for each in own_nodes(select) if isinstance(each, exp.Join)]
    items = list(from_items(select))
    # The SELECT above may filter an aggregate's value, just as HAVING does.
    is_filtered = select.args.get("having") or (select.parent_select and aggregates(select))
    if is_filtered or any(join.side in ("RIGHT", "FULL") for join in joins):
        return set(map(id, items))
    optional = {id(node) for join in joins if join.side for node in join.this.walk()}
    return optional.intersection(map(id, items))


def query_of(item: exp.Expr) -> exp.Query | None:
    """The query of a derived table."""
    if not isinstance(item, exp.Subquery | exp.Lateral) or not isinstance(item.this, exp.Query):
        return None
    query: exp.Query = item.this
    return query


def replace_item(item: exp.Expr, sql: str) -> None:
    text = raw(f"LATERAL {sql}" if isinstance(item, exp.Lateral) else sql)
    item.replace(exp.Table(this=text, joins=item.args.get("joins")))


def semi_joins_to_tests(select: exp.Select) -> None:
    joins = list(_joins(select))
    for place, join in enumerate(joins):
        if join.kind not in ("SEMI", "ANTI"):
            continue
        if any(each.side in ("RIGHT", "FULL") for each in joins[place:]):
            raise UnknowableError("rowline cannot replay a semi-join before a RIGHT or FULL JOIN")
        join.pop()
        match = exp.select("1").from_(join.this).where(join.args.get("on"))
        test = exp.Exists(this=match)
        select.where(exp.not_(test) if join.kind == "ANTI" else test, copy=False)


def own_nodes(select: exp.Select) -> Iterator[exp.Expr]:
    """The SELECT's nodes. A nested query is included, but not the nodes inside it."""
    return select.dfs(prune=lambda node: node is not select and _is_query(node))


def _is_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query) and isinstance(node.unnest(), exp.Query)


def is_subquery(node: exp.Expr, select: exp.Select) -> bool:
    """Whether one of `own_nodes` is a subquery. Replace the derived tables before asking."""
    return node is not select and _is_query(node)


def is_window(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window) and node.arg_key != "windows"


def _is_aggregate(node: exp.Expr) -> bool:
    if not isinstance(node, exp.AggFunc):
        return False
    call: exp.Expr = node
    while isinstance(call.parent, _MODIFIERS) and call.arg_key == "this":
        call = call.parent
    return not (isinstance(call.parent, exp.Window) and call.arg_key == "this")


def aggregates(select: exp.Select) -> bool:
    return bool(select.args.get("group")) or any(map(_is_aggregate, own_nodes(select)))


def deciding_clauses(select: exp.Select) -> Iterator[exp.Expr]:
    """The clauses that filter, join or group rows, and each call that explodes a list."""
    for key in ("where", "group", "having", "qualify", "order"):
        yield from filter(None, [select.args.get(key)])
    yield from select.args.get("windows") or ()
    for node in own_nodes(select):
        if isinstance(node, exp.Join | exp.Explode):
            yield from filter(None, [node.args.get("on") if isinstance(node, exp.Join) else node])
    if (group := select.args.get("group")) and group.args.get("all"):
        yield from (each for each in select.expressions if not each.find(exp.AggFunc))


def _conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    if condition is None:
        return []
    inner = condition.unnest() if isinstance(condition, exp.Paren) else condition
    if not isinstance(inner, exp.And):
        return [inner]
    return [part for each in inner.flatten(unnest=False) for part in _conjuncts(each)]


def filters(select: exp.Select) -> Iterator[tuple[exp.Expr, str | None]]:
    """The conditions that rows must meet. A LEFT JOIN's come with the table that they bind."""
    where = select.args.get("where")
    yield from ((each, None) for each in _conjuncts(where and where.this))
    for join in _joins(select):
        if join.side in ("", "LEFT") and not join.method:
            table = join.this.alias_or_name if join.side else None
            yield from ((each, table) for each in _conjuncts(join.args.get("on")))


class SubqueryUse(NamedTuple):
    compared: list[exp.Expr]
    """The left side of its IN."""
    is_traced: bool
    is_tested: bool
    is_required: bool
    """Whether every row must have a match in it."""
    is_before_grouping: bool


def subquery_use(node: exp.Expr, select: exp.Select) -> SubqueryUse:
    is_in = isinstance(node.parent, exp.In) and node.arg_key == "query"
    test = node.parent if node.parent and (is_in or isinstance(node.parent, exp.Exists)) else None
    path = [test or node]
    while (parent := path[-1].parent) and parent is not select:
        path.append(parent)
    clause, between = path[-1].arg_key, {type(each) for each in path[1:-1]} - {exp.Paren}
    is_early = clause in ("where", "joins", "group", "laterals") or any(map(_is_aggregate, path))
    is_filter = clause in ("where", "joins", "having", "qualify")
    if test:
        left = test.this.expressions if isinstance(test.this, exp.Tuple) else [test.this]
        is_positive = is_filter and between <= {exp.And, exp.Or}
        is_negated = isinstance(path[1:] and path[1], exp.Not) or test.args.get("negate")
        is_required = clause == "where" and between <= {exp.And} and not is_negated
        is_tested = bool(is_negated or not is_positive)
        is_traced = not (is_filter and is_negated and between <= {exp.And, exp.Or, exp.Not})
        is_traced |= sum(isinstance(each, exp.Not) for each in path) > 1
        return SubqueryUse(left if is_in else [], is_traced, is_tested, is_required, is_early)
    query = node.unnest()
    is_summary = not isinstance(query, exp.Select) or aggregates(query)
    is_tested = is_filter and (is_summary or isinstance(node.parent, exp.Any | exp.All))
    return SubqueryUse([], not is_tested, is_tested, False, is_early)


def _window_part(window: exp.Expr, select: exp.Select, key: str) -> object:
    """A window may take its partition, order and frame from a named one."""
    named = {each.name: each for each in select.args.get("windows") or ()}
    while not window.args.get(key) and window.alias in named:
        window = named.pop(window.alias)
    return window.args.get(key)


def partition(window: exp.Expr, select: exp.Select) -> list[exp.Expr]:
    keys = _window_part(window, select, "partition_by")
    return keys if isinstance(keys, list) else []


def frame_values(window: exp.Expr, select: exp.Select) -> tuple[str, str, str]:
    """For each row: its partition's keys, and the places of its first and its last peer."""
    keys = ", ".join(map(duckdb_sql, partition(window, select)))
    order = _window_part(window, select, "order")
    clauses = f"PARTITION BY {keys} " * bool(keys)
    clauses += duckdb_sql(order) if isinstance(order, exp.Order) else ""
    number = f"dense_rank() OVER (ORDER BY {keys})" if keys else "0"
    return number, f"rank() OVER ({clauses})", f"count(*) OVER ({clauses})"


def reach(window: exp.Expr, select: exp.Select) -> tuple[int, int]:
    """How many rows before and after a row's peers can affect its value."""
    call, frame = window.this, _window_part(window, select, "spec")
    if isinstance(call, exp.Lag | exp.Lead):
        rows = _rows(call.args.get("offset") or exp.Literal.number(1))
        if rows < UNBOUNDED:
            return (rows, 0) if isinstance(call, exp.Lag) else (0, rows)
    if call.find(exp.Lag, exp.Lead) or isinstance(call, _BY_PARTITION):
        return UNBOUNDED, UNBOUNDED
    if isinstance(call, _BY_EARLIER_ROWS) or not isinstance(frame, exp.WindowSpec):
        return UNBOUNDED, 0

    def rows_to(end: str, side: str) -> int:
        if frame.text(f"{end}_side").upper() != side:
            return 0
        return _rows(frame.args[end]) if frame.text("kind").upper() == "ROWS" else UNBOUNDED

    # A frame that lies wholly on one side is found by counting the rows up to it.
    return rows_to("start", "PRECEDING"), rows_to("end", "FOLLOWING")


def _rows(bound: object) -> int:
    is_number = isinstance(bound, exp.Literal) and bound.is_int
    return min(int(str(bound)), UNBOUNDED) if is_number else UNBOUNDED
