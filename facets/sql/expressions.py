"""The source columns behind the expressions of one SELECT."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from sqlglot import Dialect, exp
from sqlglot.dialects import Hive, Postgres, Snowflake

from rowline.facets.sql.limits import Budget, NotUnderstoodError
from rowline.facets.sql.qualifying import GENERATED, SUBQUERY, join_key, qualify
from rowline.facets.sql.relation import (
    Column,
    Origin,
    Relation,
    Unlisted,
    Value,
    copied_by_all,
    merge_unlisted,
    possible,
    union,
)
from rowline.facets.sql.visible import Precedence, Visible

GENERATORS = (exp.Explode, exp.Inline, exp.Unnest)
_PICK_COLUMNS = (
    exp.Columns,
    exp.PositionalColumn,
    exp.QueryTransform,
    exp.Apply,
    exp.Table,
    exp.DynamicIdentifier,
)
_PICK_A_VALUE = (exp.Coalesce, exp.Min, exp.Max, exp.AnyValue, exp.First, exp.Last)
_DATE_PARTS = {
    *Dialect.DATE_PART_MAPPING,
    *Dialect.DATE_PART_MAPPING.values(),
    *("ISOWEEK", "ISOYEAR", "DATE", "TIME"),
}
_UNNAMED = f"{GENERATED}unnamed"
_SEVERAL = f"{GENERATED}several"


class ExpressionReader:
    def __init__(
        self,
        visible: Visible,
        read_query: Callable[[exp.Expr, Visible], Relation],
        dialect: Dialect,
        budget: Budget,
    ) -> None:
        self.visible = visible
        self.using: list[Sequence[str]] = []
        """For each source, the keys on which USING or NATURAL joins it."""
        self.windows: dict[str, exp.Expr] = {}
        self.rows: set[Origin] = set()
        """What was found to decide which rows the SELECT has."""
        self._read_query, self._dialect, self._budget = read_query, dialect, budget
        self._window_values: dict[str, Value] = {}
        self._subqueries: list[exp.Expr] = []
        self._subquery_values: dict[int, Value] = {}

    def select_list(self, items: Sequence[exp.Expr]) -> tuple[Relation, list[bool]]:
        """The columns, and whether each aggregates. Their aliases come into sight one by one."""
        aliases: dict[str, Value] = {}
        self.visible.aliases = aliases
        written = {each.alias for each in items if isinstance(each, exp.Alias)}
        if self._dialect.SUPPORTS_FORWARD_ALIAS_REFS:
            # In ClickHouse, an alias outranks a column everywhere. sqlglot would bind the column.
            used = ({x.name for x in each.find_all(exp.Column)} - {each.alias} for each in items)
            if any(names & written for names in used):
                raise NotUnderstoodError
        columns, aggregates, unlisted = [], [], []
        for item, aggregated in self._columns(items):
            if isinstance(item, Unlisted):
                unlisted.append(item)
                continue
            columns.append(item)
            aggregates.append(aggregated)
            if item.name in written:
                aliases[item.name] = item.value
        return Relation(columns, unlisted=merge_unlisted(unlisted)), aggregates

    def filter_by(self, node: exp.Expr | None, precedence: Precedence = Precedence.SOURCE) -> None:
        if node:
            self.rows |= self.value(node, precedence).origins

    def value(self, node: exp.Expr, precedence: Precedence = Precedence.SOURCE) -> Value:
        found, stack = [], [(node, precedence, True)]
        while stack:
            each, precedence, is_copy = stack.pop()
            if value := self._read(each, precedence):
                self._budget.spend(references=len(value.origins) + len(self.visible.sources))
                if each is node:
                    return value
                found.append(value if is_copy else Value(value.origins))
                continue
            found += [Value(value.origins) for value in self._read_by_name(each)]
            if isinstance(each, exp.AggFunc) and not isinstance(each.parent, exp.Window):
                precedence = Precedence.SOURCE
            is_copy = is_copy and _passes_values_on(each)
            stack.extend((child, precedence, is_copy) for child in each.iter_expressions())
        return Value(union(each.origins for each in found), copied=copied_by_all(found))

    def _columns(self, items: Sequence[exp.Expr]) -> Iterator[tuple[Column | Unlisted, bool]]:
        named = [each for item in items for each in self._named(item)]
        qualified = qualify(named, self.visible, self.using, self._dialect, self._budget)
        if qualified.subqueries:
            self._subqueries = qualified.subqueries
        for item in qualified.items:
            if not isinstance(item, exp.Expr):
                yield item, False
                continue
            value = self.value(item.this)
            aggregated = bool(item.find(exp.AggFunc, exp.Window))
            if isinstance(item, exp.Aliases):
                yield from ((each, False) for each in spread(item.this, value, item.aliases))
            elif item.alias == _SEVERAL:
                yield Unlisted(value.origins), False
            else:
                yield Column("" if item.alias == _UNNAMED else item.alias, value), aggregated

    def _named(self, item: exp.Expr) -> list[exp.Expr]:
        """Gives the item an alias, before sqlglot makes up one that the engine does not use."""
        if isinstance(item, exp.Alias | exp.Aliases | exp.Star):
            return [item]
        if isinstance(item, exp.Subquery) and item.alias:
            return [_alias(item, item.args.pop("alias").name)]
        if isinstance(item, exp.Column) and item.is_star and self._is_own_source(item.table):
            return [item]
        if isinstance(item, exp.Column | exp.Dot) and item.is_star:
            struct = _before_star(item)
            fields = self.value(struct.copy()).fields
            if not fields:
                return [_alias(struct, _SEVERAL)]
            self._budget.spend(columns=len(fields) * sum(1 for _ in struct.walk()))
            return [
                _alias(exp.Dot(this=struct.copy(), expression=exp.Identifier(this=name)), name)
                for name in fields
            ]
        if isinstance(item, GENERATORS) or _function_name(item) in ("json_tuple", "stack"):
            return [_alias(item, _SEVERAL)]
        inner = item.unnest() if isinstance(item, exp.Paren) else item
        while isinstance(inner, exp.Cast) and isinstance(self._dialect, Hive | Postgres):
            inner = inner.this
        is_name = isinstance(inner, exp.Column | exp.Dot)
        return [_alias(item, (is_name and inner.output_name) or _UNNAMED)]

    def _is_own_source(self, alias: str) -> bool:
        return any(each.alias == alias for each in self.visible.sources)

    def _read(self, node: exp.Expr, precedence: Precedence) -> Value | None:
        """The value of a node that is more than the sum of its children."""
        if isinstance(node, _PICK_COLUMNS) or _function_name(node) == "identifier":
            raise NotUnderstoodError
        if isinstance(node, exp.Star) or (isinstance(node, exp.Column | exp.Dot) and node.is_star):
            return self._star(node)
        if isinstance(node, exp.Pseudocolumn):
            return self.visible.listed(node.name) or Value()
        if isinstance(node, exp.Column):
            return self._column(node, precedence)
        if isinstance(node, exp.TableColumn):
            return self.visible.resolve([node.name])
        if isinstance(node, exp.Parameter):
            # Snowflake's $2 is a column, and Spark puts any text in the place of ${name}.
            is_position = node.name.isdecimal() and self._dialect.SUPPORTS_POSITIONAL_COLUMN_REFS
            may_be_column = is_position or isinstance(self._dialect, Hive)
            return self.visible.anything() if may_be_column else Value()
        if key := join_key(node):
            return self.visible.join_keys.get(key)
        if isinstance(node, exp.Query) or (
            isinstance(node, exp.Placeholder) and SUBQUERY in node.meta
        ):
            return self._subquery(node)
        if isinstance(node, exp.Paren):
            return self.value(node.this, precedence)
        if isinstance(node, exp.Struct):
            return self._struct(node, precedence)
        if isinstance(node, GENERATORS):
            made = union(self.value(each, precedence).origins for each in node.iter_expressions())
            self.rows |= made
            return Value(made)
        if field := _field_name(node):
            return self.value(node.this, precedence).field(field)
        return None

    def _read_by_name(self, node: exp.Expr) -> Iterator[Value]:
        """What a node reads through a name that sqlglot does not parse as a column."""
        if isinstance(node, exp.Window) and node.args.get("alias"):
            yield self._window(node.args["alias"].name)
        elif isinstance(node, exp.Var | exp.Literal) and node.arg_key == "unit":
            name, listed = node.name.lower(), self.visible.listed(node.name.lower())
            if listed and isinstance(node, exp.Var) and self._may_be_date_part(node, name):
                yield Value(possible(listed.origins))
            elif isinstance(node.parent, exp.Func) and name.upper() not in _DATE_PARTS:
                yield listed or Value(possible(self.visible.resolve([name]).origins))
        elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Func):
            # `a.lower()` is a call on a column in some engines, and a schema's function in all.
            path = list(node.this.flatten()) if isinstance(node.this, exp.Dot) else [node.this]
            if all(isinstance(each, exp.Identifier) for each in path):
                parts = [each.name for each in path]
                value = self.visible.resolve(parts)
                is_known = self.visible.listed(parts[0]) or self.visible.source(parts[0])
                if is_known or self._dialect in ("duckdb", "bigquery"):
                    yield value if is_known else Value(possible(value.origins))
        elif isinstance(node, exp.Lambda):
            # As an argument, the JSON operator in `payload -> 'key'` is parsed as a lambda.
            unused = {each.name for each in node.expressions}
            unused -= {each.name for each in node.this.find_all(exp.Identifier)}
            if unused and len(node.expressions) == 1:
                yield Value(possible(self.visible.resolve([*unused]).origins))

    def _column(self, column: exp.Column, precedence: Precedence) -> Value:
        parts = [each.name for each in column.parts]
        if not isinstance(column.this, exp.Identifier):
            return self.visible.anything()
        if self._dialect.SUPPORTS_FORWARD_ALIAS_REFS:
            precedence = Precedence.DEPENDS_ON_ENGINE
        value = self.visible.resolve(parts, precedence)
        if self._may_be_date_part(column, parts[0]) and not self.visible.listed(column.name):
            return Value(possible(value.origins))
        return value

    def _may_be_date_part(self, argument: exp.Expr, name: str) -> bool:
        """Engines order the arguments of DATEDIFF and its like differently, so without the dialect
        sqlglot takes a unit for a column, or a column for a unit."""
        function = argument.parent
        if not isinstance(function, exp.Func) or name.upper() not in _DATE_PARTS:
            return False
        is_guess = isinstance(function, exp.Anonymous) or type(self._dialect) is Dialect
        return is_guess and bool(re.search("date|time", _function_name(function) or function.key))

    def _star(self, node: exp.Expr) -> Value:
        """A star inside a function stands for a whole row, except in count(*)."""
        if isinstance(node, exp.Star) and isinstance(node.parent, exp.Count):
            return Value()
        if node.find(exp.Query, exp.Placeholder):
            raise NotUnderstoodError
        found = [item for item, _ in self._columns([node.copy()])]
        self._budget.spend(references=len(found))
        columns = [each for each in found if isinstance(each, Column)]
        unlisted = merge_unlisted(each for each in found if isinstance(each, Unlisted))
        return Relation(columns, unlisted=unlisted).row

    def _struct(self, struct: exp.Struct, precedence: Precedence) -> Value:
        fields = []
        for each in struct.expressions:
            if isinstance(each, exp.PropertyEQ):
                name = each.name.lower()
                if (key := self._key(each.this)).origins:
                    name = ""
                    fields.append(Column(name, key))
                fields.append(Column(name, self.value(each.expression, precedence)))
            else:
                name = "" if each.is_star else each.output_name
                fields.append(Column(name, self.value(each.unalias(), precedence)))
        return Relation(fields).row

    def _key(self, key: exp.Expr) -> Value:
        """In Snowflake, a key without quotes is a column, which sqlglot parses as a name."""
        if isinstance(key, exp.Identifier) and isinstance(self._dialect, Snowflake):
            return self.visible.resolve([key.name])
        return self.value(key)

    def _subquery(self, node: exp.Expr) -> Value:
        query = self._subqueries[node.meta[SUBQUERY]] if isinstance(node, exp.Placeholder) else node
        # Reading uses a query up, and a star's REPLACE can put one in two places.
        if id(query) not in self._subquery_values:
            result = self._read_query(query, self.visible)
            self.rows |= result.rows
            exists = isinstance(node.parent, exp.Exists)
            self._subquery_values[id(query)] = Value() if exists else Value(result.row.origins)
        return self._subquery_values[id(query)]

    def _window(self, name: str) -> Value:
        if name not in self._window_values:
            if name not in self.windows:
                raise NotUnderstoodError
            self._window_values[name] = self.value(self.windows[name])
        return self._window_values[name]


def spread(function: exp.Expr, value: Value, names: Iterable[exp.Expr]) -> list[Column]:
    """The columns that a table function returns. If several arguments have sources, we cannot
    tell which column has which."""
    listed = [each.name for each in names]
    reading = sum(bool(each.find(exp.Column)) for each in function.iter_expressions())
    origins = possible(value.origins) if reading > 1 and len(listed) > 1 else value.origins
    return [Column(name, Value(origins)) for name in listed]


def _passes_values_on(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast):
        return node.to.is_type(*exp.DataType.TEXT_TYPES, "int", "bigint")
    return isinstance(node, _PICK_A_VALUE)


def _alias(item: exp.Expr, name: str) -> exp.Alias:
    return exp.Alias(this=item, alias=exp.Identifier(this=name))


def _before_star(item: exp.Column | exp.Dot) -> exp.Expr:
    """The struct of `struct.*`."""
    star = item.expression if isinstance(item, exp.Dot) else item.this
    if any(star.args.values()):
        raise NotUnderstoodError
    if isinstance(item, exp.Dot):
        return exp.Paren(this=item.this)
    return exp.Column(**dict(zip(exp.COLUMN_PARTS, item.parts[-2::-1], strict=False)))


def _field_name(node: exp.Expr) -> str | None:
    """The field that `struct.field` or `struct['field']` takes."""
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        return node.name
    if isinstance(node, exp.Bracket) and [each.is_string for each in node.expressions] == [True]:
        return str(node.expressions[0].name).lower()
    return None


def _function_name(node: exp.Expr) -> str | None:
    return node.name.lower() if isinstance(node, exp.Anonymous) else None
