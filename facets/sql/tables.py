"""The tables that a script can name: those of its event, and those that it makes itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlglot import exp

from rowline.facets.events import Json
from rowline.facets.fields import part, parts, text
from rowline.facets.spellings import name_parts, unquoted
from rowline.facets.sql.relation import Column, Origin, Relation, Unlisted, Value, append_by_name

_MAX_STRUCT_DEPTH = 8
# dbt's integration leaves the client library's name on its schemas.
_DBT_PRODUCERS = ("dbt", "/client/python")


class Field(NamedTuple):
    name: str
    fields: tuple["Field", ...] = ()


class EventTable(NamedTuple):
    id: str
    names: tuple[str, ...]
    fields: tuple[Field, ...]
    from_spark: bool
    """Spark's listener takes a schema from the query's plan, so it has every column."""
    seems_complete: bool
    """dbt lists only the columns that someone documented, and such lists often have no types."""

    @classmethod
    def of(cls, table_id: str, dataset: Json) -> "EventTable":
        aliases = [dataset, *parts(part(dataset, "facets", "symlinks"), "identifiers")]
        schema = part(dataset, "facets", "schema")
        fields, producer = _fields(schema), (text(schema, "_producer") or "").lower()
        typed = bool(fields) and all(text(each, "type") for each in parts(schema, "fields"))
        return cls(
            table_id,
            tuple(name for alias in aliases for name in _names(alias)),
            fields,
            from_spark=typed and "/integration/spark" in producer,
            seems_complete=typed and not any(each in producer for each in _DBT_PRODUCERS),
        )

    def relation(self) -> Relation:
        columns = [Column(each.name.lower(), self._value(each, "")) for each in self.fields]
        rest = Unlisted(frozenset({Origin(self.id)}), self.id, expected=not self.seems_complete)
        return Relation(columns, unlisted=None if self.from_spark else rest)

    def spellings(self) -> dict[str, str]:
        """Each column and struct field as the schema spells it, by its name in lower case."""
        return {path.lower(): path for path in _paths(self.fields, "")}

    def _value(self, field: Field, prefix: str) -> Value:
        path = prefix + field.name.lower()
        fields = {each.name.lower(): self._value(each, f"{path}.") for each in field.fields}
        return Value.of_column(Origin(self.id, path), fields or None)


def _names(alias: Json) -> Iterator[str]:
    name = (text(alias, "name") or "").lower()
    yield ".".join(map(unquoted, name_parts(name)))
    # SQL names a table in a bucket by its whole location.
    yield f"{text(alias, 'namespace') or ''}/{name.lstrip('/')}".lower()


def _fields(parent: Json, depth: int = 0) -> tuple[Field, ...]:
    # What a schema lists inside an array or a map cannot be selected as a field.
    is_collection = (text(parent, "type") or "").lower().startswith(("array", "list", "map"))
    if is_collection or depth > _MAX_STRUCT_DEPTH:
        return ()
    named = ((text(each, "name"), each) for each in parts(parent, "fields"))
    return tuple(Field(name, _fields(each, depth + 1)) for name, each in named if name)


def _paths(fields: Iterable[Field], prefix: str) -> Iterator[str]:
    for field in fields:
        yield prefix + field.name
        yield from _paths(field.fields, f"{prefix}{field.name}.")


def full_name(table: exp.Table) -> str:
    name = ".".join(each.name for each in table.parts).lower()
    # sqlglot takes the # off the name of a temporary table in SQL Server.
    is_temporary = any(x.args.get("temporary") or x.args.get("global_") for x in table.parts)
    return f"#{name}" if is_temporary else name


class _Index:
    """Finds a table by a name that has more or fewer qualifiers than the event gives it."""

    def __init__(self, tables: Iterable[EventTable]) -> None:
        self._by_name: dict[str, dict[str, EventTable]] = defaultdict(dict)
        self._by_ending: dict[str, dict[str, EventTable]] = defaultdict(dict)
        for table in tables:
            for name in table.names:
                self._by_name[name][table.id] = table
                for ending in _endings(name) if "/" not in name else ():
                    self._by_ending[ending][table.id] = table

    def find(self, name: str) -> EventTable | None:
        shorter = (self._by_name.get(ending) for ending in _endings(name))
        found = self._by_name.get(name) or self._by_ending.get(name)
        found = found or next(filter(None, shorter), {})
        return next(iter(found.values())) if len(found) == 1 else None


def _endings(name: str) -> list[str]:
    pieces = name.split(".", 5)
    return [".".join(pieces[start:]) for start in range(1, len(pieces))]


class Tables:
    def __init__(self, inputs: tuple[EventTable, ...], outputs: tuple[EventTable, ...]) -> None:
        self._inputs, self._outputs = _Index(inputs), _Index(outputs)
        self._relations: dict[str, Relation] = {}
        self._intermediate: dict[str, Relation] = {}
        self._input_ids = {each.id for each in inputs}
        self.unknown = Relation.unknown(Origin(each.id) for each in inputs)
        """A table that the event does not list may be a view of any of its inputs."""

    def output(self, name: str) -> EventTable | None:
        return None if name in self._intermediate else self._outputs.find(name)

    def intermediate(self, name: str) -> Relation | None:
        """A table that the script created, and that is not among the event's outputs."""
        return self._intermediate.get(name)

    def read(self, name: str) -> Relation:
        if made := self.intermediate(name):
            return made
        table = self._inputs.find(name) or self._outputs.find(name)
        return self.relation(table) if table else self.unknown

    def write_intermediate(self, name: str, written: Relation, *, creates: bool) -> None:
        before = None if creates else self._intermediate[name]
        self._intermediate[name] = append_by_name(before, written) if before else written

    def write_output(self, table: EventTable, written: Relation, *, creates: bool) -> None:
        """If the table is not an input too, later reads pass through it to its sources."""
        if table.id not in self._input_ids:
            after = written if creates else append_by_name(self.relation(table), written)
            self._relations[table.id] = after

    def relation(self, table: EventTable) -> Relation:
        if table.id not in self._relations:
            self._relations[table.id] = table.relation()
        return self._relations[table.id]
