"""What is known of a table or a query's result: the source columns behind its values and rows.

All names are in lower case.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from rowline.facets.sql.limits import NotUnderstoodError


class Origin(NamedTuple):
    """A column of one of the event's tables. With no column, any of them may be meant."""

    table_id: str
    column: str | None = None


Origins = frozenset[Origin]


def union(groups: Iterable[Origins]) -> Origins:
    return Origins().union(*groups)


def possible(origins: Iterable[Origin]) -> Origins:
    return frozenset(Origin(each.table_id) for each in origins)


@dataclass(frozen=True, eq=False)
class Value:
    origins: Origins = frozenset()
    fields: Mapping[str, "Value"] | None = None
    """For a struct whose fields are known."""
    copied: Origins = frozenset()
    """Those of the origins whose values are known to arrive unchanged."""

    @classmethod
    def of_column(cls, origin: Origin, fields: Mapping[str, "Value"] | None = None) -> "Value":
        return cls(frozenset({origin}), fields, frozenset({origin}))

    def field(self, *path: str) -> "Value":
        value = self
        for name in path:
            value = (value.fields or {}).get(name) or Value(value.origins)
        return value


def both(one: Value, other: Value) -> Value:
    """The value of a column that takes its rows from two others."""
    if one is other or not other.origins:
        return one
    if not one.origins:
        return other
    fields = None
    if one.fields and other.fields and list(one.fields) == list(other.fields):
        fields = {
            name: replace(both(value, other.fields[name]), fields=None)
            for name, value in one.fields.items()
        }
    return Value(one.origins | other.origins, fields, copied_by_all([one, other]))


def copied_by_all(values: Sequence[Value]) -> Origins:
    return union(x.copied for x in values) - union(x.origins - x.copied for x in values)


def either(candidates: Sequence[Value]) -> Value:
    """The value of a name that means one of these. Only what they all share is certain."""
    if len(candidates) == 1:
        return candidates[0]
    origins = [each.origins for each in candidates]
    shared = origins[0].intersection(*origins)
    return Value(shared | possible(union(origins) - shared))


class Column(NamedTuple):
    name: str
    """Empty if the engine makes up the name."""
    value: Value


class Unlisted(NamedTuple):
    """The columns that a relation may have besides those that we can list."""

    origins: Origins
    table_id: str | None = None
    """Set if they are this table's own columns, under their own names."""
    expected: bool = True
    """False if a schema seems to list every column, though nothing promises that it does."""

    def column(self, name: str) -> Value:
        return (
            Value.of_column(Origin(self.table_id, name)) if self.table_id else Value(self.origins)
        )


def merge_unlisted(given: Iterable[Unlisted | None]) -> Unlisted | None:
    distinct = set(filter(None, given))
    if len(distinct) < 2:
        return next(iter(distinct), None)
    origins = possible(union(each.origins for each in distinct))
    return Unlisted(origins, expected=any(each.expected for each in distinct))


@dataclass(frozen=True, eq=False)
class Relation:
    columns: Sequence[Column] = ()
    rows: Origins = frozenset()
    """The source columns that decide which rows there are."""
    unlisted: Unlisted | None = None

    @classmethod
    def unknown(cls, origins: Iterable[Origin]) -> "Relation":
        """Made in some way from the tables of these columns."""
        tables = possible(origins)
        return cls((), tables, Unlisted(tables))

    @property
    def is_open(self) -> bool:
        """Whether some columns are missing from the list, so that positions mean nothing."""
        return bool(self.unlisted and self.unlisted.expected)

    @cached_property
    def by_name(self) -> dict[str, list[Value]]:
        found = defaultdict(list)
        for name, value in self.columns:
            found[name].append(value)
        return dict(found)

    @cached_property
    def row(self) -> Value:
        """A whole row as one value."""
        origins = union(each.value.origins for each in self.columns)
        if self.unlisted:
            return Value(origins | self.unlisted.origins)
        return Value(origins, dict(self.columns) if self.has_distinct_names else None)

    @cached_property
    def any_column(self) -> Value:
        """For a name or position that may mean any of the columns."""
        return Value(possible(self.row.origins))

    @property
    def has_distinct_names(self) -> bool:
        return len(self.by_name) == len(self.columns) and "" not in self.by_name

    def column(self, name: str) -> Value:
        if name in self.by_name:
            return either(self.by_name[name])
        if self.unlisted and "" not in self.by_name:
            return self.unlisted.column(name)
        return self.any_column

    def filtered_by(self, origins: Origins) -> "Relation":
        return replace(self, rows=self.rows | origins) if origins else self

    def renamed(self, names: Sequence[str]) -> "Relation":
        """Gives new names to the first columns, as `AS t (a, b)` does."""
        if not names:
            return self
        if self.is_open:
            unknown = self.any_column
            columns = [Column(name, unknown) for name in names]
            return Relation(columns, self.rows, Unlisted(unknown.origins))
        if len(names) > len(self.columns):
            raise NotUnderstoodError
        first = [Column(name, each.value) for name, each in zip(names, self.columns, strict=False)]
        return replace(self, columns=[*first, *self.columns[len(names) :]])


def append_by_name(one: Relation, other: Relation) -> Relation:
    """The rows of both. A column that one of them lacks is NULL in its rows."""

    def value(side: Relation, name: str) -> Value:
        return side.column(name) if name in side.by_name or side.is_open else Value()

    names = {**one.by_name, **other.by_name}
    columns = [Column(name, both(value(one, name), value(other, name))) for name in names]
    return Relation(columns, one.rows | other.rows, merge_unlisted([one.unlisted, other.unlisted]))


def append_by_position(one: Relation, other: Relation) -> Relation:
    """The rows of both, under the column names of the first."""
    rows = one.rows | other.rows
    if one.is_open or other.is_open or len(one.columns) != len(other.columns):
        unknown = other.any_column
        columns = [Column(name, both(value, unknown)) for name, value in one.columns]
        rest = one.unlisted and Unlisted(possible(one.unlisted.origins) | unknown.origins)
        return Relation(columns, rows, rest)
    pairs = zip(one.columns, other.columns, strict=True)
    columns = [Column(first.name, both(first.value, second.value)) for first, second in pairs]
    return Relation(columns, rows, merge_unlisted([one.unlisted, other.unlisted]))
