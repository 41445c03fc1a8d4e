"""Rewrites a bound query for DuckDB, so that each row comes with its witnesses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from rowline._core.errors import UnknowableError
from rowline.audit.replay import syntax
from rowline.audit.replay.binding import CLOCK, BoundQuery
from rowline.audit.replay.constants import allowed_ranges, allowed_values
from rowline.audit.replay.plan import (
    Frame,
    Leaf,
    LeafColumn,
    Output,
    Plan,
    Reduction,
    Relation,
    Witness,
    as_lists,
    collected,
    quoted,
    within_limit,
)
from rowline.audit.replay.set_operations import set_operation
from rowline.audit.replay.syntax import duckdb_sql, raw


@dataclass
class _Scope:
    """The tables that a SELECT's columns can name."""

    outer: "_Scope | None"
    tables: dict[str, dict[str, Output]] = field(default_factory=dict)
    is_correlated: bool = False

    def find(self, column: exp.Column) -> Output | None:
        scope: _Scope | None = self
        passed = []
        while scope and column.table not in scope.tables:
            passed.append(scope)
            scope = scope.outer
        if not scope:
            return None
        for each in passed:
            each.is_correlated = True
        found = scope.tables[column.table].get(column.name)
        for leaf, name in found.inputs if found else ():
            leaf.columns.add(name)
        return found


def rewrite(bound: BoundQuery) -> tuple[Plan, Relation]:
    """Plan the replay. The outermost LIMIT is dropped, since stored rows have passed it."""
    rewriter = _Rewriter(bound)
    return rewriter.plan, rewriter.relation(bound.query, None, traced=True, is_result=True)


class _Rewriter:
    def __init__(self, bound: BoundQuery) -> None:
        self.plan, self.tables = Plan(), bound.tables

    def relation(
        self, query: exp.Expr, outer: _Scope | None, *, traced: bool, is_result: bool = False
    ) -> Relation:
        """A query that is not `traced` has no witnesses."""
        first_leaf = len(self.plan.leaves)
        is_limited = bool(query.args.get("limit") or query.args.get("offset"))
        if is_result or not is_limited:
            for clause in ("order", "limit", "offset", "sort", "cluster", "distribute"):
                query.set(clause, None)
        if isinstance(query, exp.Select):
            found = _Select(self, query, outer, traced).relation()
        elif isinstance(query, exp.SetOperation):
            left = self.relation(query.left, outer, traced=traced)
            with self.plan.testing(when=isinstance(query, exp.Except)):
                is_traced = traced and not isinstance(query, exp.Except)
                right = self.relation(query.right, outer, traced=is_traced)
            found = self.limited(set_operation(self.plan, query, left, right), query)
        elif isinstance(query, exp.Subquery):
            inner = self.relation(query.this, outer, traced=traced, is_result=is_result)
            found = self.limited(inner, query)
        else:
            raise UnknowableError(f"rowline cannot replay a query with {query.key.upper()}")
        if is_limited:
            for leaf in self.plan.leaves[first_leaf:]:
                leaf.is_limited = True
                leaf.can_displace |= not is_result
        if is_limited and not is_result:
            found = found._replace(outputs=[each._replace(filters=()) for each in found.outputs])
        within_limit(found.sql)
        return found

    def limited(self, relation: Relation, query: exp.Expr) -> Relation:
        """With the query's ORDER BY and LIMIT, which can name only its outputs."""
        if not (query.args.get("limit") or query.args.get("offset")):
            return relation
        names = [each.name for each in relation.outputs]
        order = query.args.get("order")
        for column in list(order.find_all(exp.Column)) if order else ():
            if column.name not in names:
                raise UnknowableError("rowline cannot replay this ORDER BY")
            self.plan.decided_by([relation.outputs[names.index(column.name)]])
            column.replace(raw(relation.columns[names.index(column.name)]))
        return relation._replace(sql=f"FROM {relation.as_table()} {syntax.limit_sql(query)}")


class _Select:
    def __init__(
        self, rewriter: _Rewriter, select: exp.Select, outer: _Scope | None, traced: bool
    ) -> None:
        syntax.require_supported(select)
        syntax.semi_joins_to_tests(select)
        self._rewriter, self._plan, self._select = rewriter, rewriter.plan, select
        self._scope, self._traced = _Scope(outer), traced
        self._aggregates = syntax.aggregates(select)
        self._windows = [each for each in syntax.own_nodes(select) if syntax.is_window(each)]
        # Each witness with its value. Those of the input are gathered if the SELECT aggregates.
        self._of_input: list[tuple[Witness, str]] = []
        self._of_output: list[tuple[Witness, str]] = []
        self._subqueries: dict[int, Output] = {}

    def relation(self) -> Relation:
        select = self._select
        displacing = syntax.displacing_items(select)
        for item in list(syntax.from_items(select)):
            first = len(self._plan.leaves)
            self._add_table(item)
            for leaf in self._plan.leaves[first:]:
                leaf.can_displace |= bool(self._windows) or id(item) in displacing
        self._add_reductions()
        for node in list(syntax.own_nodes(select)):
            if syntax.is_subquery(node, select):
                self._add_subquery(node)
        outputs = list(map(self._output, select.expressions))
        for clause in syntax.deciding_clauses(select):
            self._plan.decided_by([self._value(clause, outputs)])
        sorted_rows = select.args.get("order") and select.args.get("distinct")
        if sorted_rows or (self._windows and self._traced):
            return self._in_stages(outputs)
        distinct = select.args.pop("distinct", None)
        limits = exp.Select(**{key: select.args.pop(key, None) for key in _LIMITS if distinct})
        found = self._with_witnesses(outputs)
        if distinct:
            return self._rewriter.limited(self._plan.grouped(found, by_values=True), limits)
        return self._plan.staged(found) if self._aggregates and found.witnesses else found

    def _with_witnesses(self, outputs: list[Output], hidden: Sequence[str] = ()) -> Relation:
        of_input = self._of_input
        if self._aggregates:
            gathered = [collected(*each) for each in of_input]
            of_input = list(zip(as_lists(each for each, _ in of_input), gathered, strict=True))
        witnesses = [*of_input, *self._of_output]
        for value in (*(value for _, value in witnesses), *hidden):
            self._select.append("expressions", raw(value))
        sql, is_correlated = duckdb_sql(self._select), self._scope.is_correlated
        return Relation(sql, outputs, [each for each, _ in witnesses], is_correlated)

    def _in_stages(self, outputs: list[Output]) -> Relation:
        """Apply QUALIFY, DISTINCT and LIMIT in later stages, as windows see the rows they drop."""
        select, plan = self._select, self._plan
        if self._scope.is_correlated and self._windows:
            raise UnknowableError("rowline cannot replay a window in a correlated subquery")
        hidden: dict[str, str] = {}
        frames = []
        for window in self._windows if self._traced else ():
            names = plan.new_column(), plan.new_column(), plan.new_column()
            frames.append(Frame(*names, *syntax.reach(window, select)))
            hidden |= zip(names, syntax.frame_values(window, select), strict=True)
        qualify, kept = select.args.pop("qualify", None), plan.new_column()
        hidden[kept] = duckdb_sql(qualify.this) if qualify else "TRUE"
        distinct = select.args.pop("distinct", None)
        limits = exp.Select(**{key: select.args.pop(key, None) for key in _LIMITS})
        all_outputs = [*outputs, *self._sort_keys(limits, outputs)]
        found = self._with_witnesses(all_outputs, list(hidden.values()))
        found = plan.staged(found, list(hidden), frames)
        found = found._replace(sql=f"{found.selected(list(hidden))} WHERE {kept}")
        found = plan.grouped(found, by_values=True) if distinct else found
        found = self._rewriter.limited(found, limits)
        return found._replace(sql=found.selected(outputs=len(outputs)), outputs=outputs)

    def _sort_keys(self, limits: exp.Select, outputs: list[Output]) -> Iterator[Output]:
        """Select each sort key, so that a later step can sort by it."""
        order = limits.args.get("order")
        for key in order.expressions if order else ():
            name = self._plan.new_column().strip('"')
            yield self._value(key.this, outputs)._replace(name=name)
            self._select.append("expressions", exp.alias_(key.this, name, quoted=True))
            key.set("this", exp.column(name, quoted=True))

    def _add_table(self, item: exp.Expr) -> None:
        alias, query = item.alias_or_name, syntax.query_of(item)
        if isinstance(item, exp.Table) and item.name in self._rewriter.tables:
            leaf = self._plan.add_leaf(item.name, self._rewriter.tables[item.name], self._traced)
            self._scope.tables[alias] = {each.name: each for each in _outputs_of(leaf)}
            if item.alias_column_names:
                raise UnknowableError(
                    "rowline cannot replay an alias that renames a table's columns"
                )
            if self._traced:
                witness = Witness(self._plan.new_column(), quoted(leaf.name))
                self._of_input.append((witness, f"{quoted(alias)}.{quoted(leaf.name)}"))
        elif query:
            is_lateral = isinstance(item, exp.Lateral)
            outer = self._scope if is_lateral else self._scope.outer
            found = self._rewriter.relation(query, outer, traced=self._traced)
            self._scope.is_correlated |= found.is_correlated and not is_lateral
            names = item.alias_column_names
            names += [each.name for each in found.outputs[len(names) :]]
            self._scope.tables[alias] = dict(zip(names, found.outputs, strict=True))
            self._of_input += [(x, f"{quoted(alias)}.{x.column}") for x in found.witnesses]
            columns = [*map(quoted, names), *(each.column for each in found.witnesses)]
            syntax.replace_item(item, f"({found.sql}) AS {quoted(alias)} ({', '.join(columns)})")
        else:  # VALUES, a series, or a list that is turned into rows
            value = self._value(item)
            self._plan.decided_by([value])
            self._scope.tables[alias] = dict.fromkeys(item.alias_column_names, value)

    def _add_reductions(self) -> None:
        for condition, only_into in syntax.filters(self._select):
            for compared, allowed in allowed_ranges(condition):
                self._plan.ranges += ((x, allowed) for x in self._own_filters(compared, only_into))
            column, constants = allowed_values(condition)
            for target in self._own_filters(column, only_into):
                self._plan.constants.append((target, constants))
            if isinstance(condition, exp.EQ):
                sides = condition.left.unnest(), condition.right.unnest()
                for one, other in (sides, sides[::-1]):
                    self._reduce(self._column(one), self._own_filters(other, only_into))

    def _reduce(self, source: Output | None, filters: tuple[LeafColumn, ...]) -> None:
        if source and source.domain and filters:
            self._plan.reductions.append(Reduction(source.domain, filters))

    def _column(self, node: exp.Expr | None) -> Output | None:
        return self._scope.find(node) if isinstance(node, exp.Column) else None

    def _own_filters(
        self, node: exp.Expr | None, table: str | None = None
    ) -> tuple[LeafColumn, ...]:
        is_own = isinstance(node, exp.Column) and node.table in self._scope.tables
        found = (
            self._column(node) if is_own and node and table in (None, node.text("table")) else None
        )
        return found.filters if found else ()

    def _add_subquery(self, node: exp.Expr) -> None:
        use = syntax.subquery_use(node, self._select)
        with self._plan.testing(when=use.is_tested):
            traced = self._traced and use.is_traced
            found = self._rewriter.relation(node, self._scope, traced=traced)
        if use.is_required and len(use.compared) == 1:
            [output] = found.outputs
            self._reduce(self._column(use.compared[0]), output.filters)
            self._reduce(
                None if found.is_correlated else output, self._own_filters(use.compared[0])
            )
        compared = list(map(duckdb_sql, use.compared))
        if found.witnesses and not found.is_correlated:
            found = self._plan.staged(found) if found.witnesses[1:] or not compared else found
            groups = self._plan.grouped(found, by_values=bool(compared), decides=False)
        else:
            groups = found
        pairs = zip(groups.columns, compared, strict=False)
        match = " AND ".join(f"{column} = ({value})" for column, value in pairs) or "TRUE"
        into = self._of_input if use.is_before_grouping else self._of_output
        for each in groups.witnesses:
            value = collected(each) if groups.is_correlated else f"min({each.column})"
            witness = Witness(self._plan.new_column(), each.table, groups.is_correlated)
            into.append((witness, f"(SELECT {value} FROM {groups.as_table()} WHERE {match})"))
        values = found.selected(witnesses=False)
        is_bare = isinstance(node.parent, exp.Exists) or not isinstance(node, exp.Subquery)
        text = raw(values if is_bare else f"({values})")
        text.type = node.type
        self._subqueries[id(node.replace(text))] = _combined("", found.outputs)

    def _value(self, node: exp.Expr, outputs: Sequence[Output] = ()) -> Output:
        """What an expression is computed from. It may name the SELECT's own `outputs`."""
        parts = []
        for each in node.walk():
            if isinstance(each, exp.Column) and not each.table:
                parts += [output for output in outputs if output.name == each.name]
            elif found := self._column(each) or self._subqueries.get(id(each)):
                parts.append(found)
            elif each.meta_get(CLOCK):
                parts.append(Output("", uses_clock=True))
        return _combined(node.alias_or_name, parts)

    def _output(self, node: exp.Expr) -> Output:
        value = node.unalias().unnest()
        if not (column := self._column(value)):
            return self._value(node)
        is_key = all(value in syntax.partition(each, self._select) for each in self._windows)
        filters = self._own_filters(value) if is_key else ()
        return column._replace(name=node.alias_or_name, filters=filters)


_LIMITS = ("order", "limit", "offset")


def _outputs_of(leaf: Leaf) -> Iterator[Output]:
    for each in leaf.table.columns.all:
        own = LeafColumn(leaf, each.name)
        yield Output(each.name.lower(), frozenset([own]), False, (own,), (own,))


def _combined(name: str, parts: Sequence[Output]) -> Output:
    inputs = frozenset[LeafColumn]().union(*(each.inputs for each in parts))
    return Output(name, inputs, any(each.uses_clock for each in parts))
