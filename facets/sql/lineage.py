"""Column lineage parsed from a job's SQL, between the tables that its event names.

What is not understood becomes a link with no columns, which makes its source possible. So if a
source has links and none is of that kind, its other columns do not reach the target.
"""

from collections.abc import Iterator, Mapping, Sequence

from sqlglot import Dialect

from rowline._core.caches import cached_by_size
from rowline._core.text import storable
from rowline.facets.column_link import LINK_BYTES, ColumnLink, Datasets
from rowline.facets.sql.parsing import dialect_of, parse
from rowline.facets.sql.relation import Origin, Relation, Value
from rowline.facets.sql.script import ScriptReader
from rowline.facets.sql.tables import EventTable, Field


def parsed_links(
    query: str, dialect: str | None, inputs: Datasets, outputs: Datasets, *, copies: bool = False
) -> set[ColumnLink]:
    """With `copies`, only those links along which a value arrives unchanged."""
    read, written = (tuple(EventTable.of(*each) for each in side) for side in (inputs, outputs))
    if not dialect:
        from_spark = any(x.from_spark for x in read + written)
        implied = "spark" if from_spark else dialect_of(each for _, each in outputs)
        dialect = implied if implied and parse(query, implied) else None
    return set(_links(query, dialect, copies, read, written))


def _size(
    links: frozenset[ColumnLink], query: str, _: object, __: object, *sides: tuple[EventTable, ...]
) -> int:
    columns = sum(len(table.fields) for side in sides for table in side)
    return len(query) + LINK_BYTES * (len(links) + columns)


@cached_by_size(_size)
def _links(
    query: str,
    dialect: str | None,
    copies: bool,
    inputs: tuple[EventTable, ...],
    outputs: tuple[EventTable, ...],
) -> frozenset[ColumnLink]:
    if not (script := parse(query, dialect)):
        return frozenset(_possible(source.id, target.id) for source in inputs for target in outputs)
    reader = ScriptReader(inputs, outputs, Dialect.get_or_raise(script.dialect))
    written = reader.read(script.statements)
    # A schema's spelling of a name comes before the script's.
    sources = {each.id: each.spellings() for each in inputs}
    links = set()
    for target in outputs:
        spellings, fields = target.spellings(), _by_name(target.fields)
        for relation in written[target.id]:
            for (source_id, read), column in (_copies if copies else _edges)(relation, fields):
                if source_id not in sources:
                    continue
                if not read or column == "":
                    links.add(_possible(source_id, target.id))
                    continue
                read = _spelled(read, sources[source_id], reader.spellings)
                named = column and _spelled(column, spellings, reader.spellings)
                kind = "direct" if column else "indirect"
                links.add(ColumnLink(source_id, read, target.id, named, kind, parsed=True))
    return frozenset(links)


def _edges(written: Relation, fields: Mapping[str, Field]) -> Iterator[tuple[Origin, str | None]]:
    """Each source with its target column: None for the whole table, and empty if not known."""
    yield from ((origin, None) for origin in written.rows)
    yield from ((origin, "") for origin in (written.unlisted.origins if written.unlisted else ()))
    for name, value in written.columns:
        for path, leaf in _leaves(name, value, fields.get(name)):
            yield from ((origin, path) for origin in leaf.origins)


def _copies(written: Relation, fields: Mapping[str, Field]) -> Iterator[tuple[Origin, str | None]]:
    for name, value in written.columns:
        for path, leaf in _leaves(name, value, fields.get(name)):
            yield from ((origin, path) for origin in leaf.copied)


def _leaves(path: str, value: Value, field: Field | None) -> Iterator[tuple[str, Value]]:
    """A struct is linked field by field, so that a field's tag does not reach its siblings."""
    fields = _by_name(field.fields if field else ())
    if not value.fields or list(value.fields) != list(fields):
        yield path, value
        return
    for name, inner in value.fields.items():
        yield from _leaves(f"{path}.{name}", inner, fields[name])


def _by_name(fields: Sequence[Field]) -> dict[str, Field]:
    return {each.name.lower(): each for each in fields}


def _spelled(name: str, schema: Mapping[str, str], script: Mapping[str, str]) -> str:
    return storable(schema.get(name) or script.get(name, name))


def _possible(source_id: str, target_id: str) -> ColumnLink:
    return ColumnLink(source_id, None, target_id, None, parsed=True)
