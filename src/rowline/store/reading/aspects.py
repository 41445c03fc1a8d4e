"""What facets say about a table or a job, apart from its lineage."""

import marshal
from collections.abc import Iterator

from rowline._core.caches import cached_by_size
from rowline.facets.events import Json
from rowline.facets.fields import part, parts, text, text_or_number

SCHEMA_ASPECTS = ("logged schema", "written schema", "read schema")
"""The most trusted comes first. A reader may report only the columns that it needs."""
LOGGED_SCHEMA, WRITTEN_SCHEMA, READ_SCHEMA = SCHEMA_ASPECTS
DATED_ASPECTS = ("description", "tags", *SCHEMA_ASPECTS)
"""Each report of these is kept as a sighting, since a value can give way to another and return."""


def of_table(facets: Json, schema_aspect: str) -> Json:
    """The table's aspects by name. Its columns go under `schema_aspect`."""
    values = _common_aspects(facets)
    if columns := _listed_columns(marshal.dumps(part(facets, "schema"))):
        values[schema_aspect] = columns
    if kind := text(part(facets, "datasetType"), "datasetType"):
        values["type"] = kind.upper()
    if layer := text(part(facets, "storage"), "storageLayer"):
        values["format"] = layer
    if owner := text(part(facets, "dbt_model", "config"), "owner"):
        values["owners"] = sorted({owner, *values.get("owners", ())})
    return values


def of_job(facets: Json) -> Json:
    values = _common_aspects(facets)
    if integration := text(part(facets, "jobType"), "integration"):
        values["format"] = integration.lower()
    return values


def _common_aspects(facets: Json) -> Json:
    values: Json = {}
    if "ownership" in facets:
        owners = {text(owner, "name") for owner in parts(part(facets, "ownership"), "owners")}
        values["owners"] = sorted(filter(None, owners))
    if "tags" in facets:
        values["tags"] = [
            (name, _tag_value(tag), text(tag, "field"))
            for tag in parts(part(facets, "tags"), "tags")
            if (name := text(tag, "key"))
        ]
    if "documentation" in facets:
        values["description"] = text(part(facets, "documentation"), "description") or ""
    return values


def _tag_value(tag: Json) -> str | None:
    value = tag.get("value")
    return str(value).lower() if type(value) is bool else text_or_number(tag, "value")


@cached_by_size(lambda _, schema: 5 * len(schema))
def _listed_columns(schema: bytes) -> tuple[tuple[str, str | None, str | None], ...]:
    """Each commit repeats its table's schema. marshal makes a key of any JSON value, quickly."""
    return tuple(_columns(marshal.loads(schema), ""))


def _columns(parent: Json, prefix: str) -> Iterator[tuple[str, str | None, str | None]]:
    for field in parts(parent, "fields"):
        if name := text(field, "name"):
            yield prefix + name, text(field, "type"), text(field, "description")
            yield from _columns(field, f"{prefix}{name}.")


def column_names(facets: Json) -> list[str]:
    """The names in the schema facet, with nested fields as dotted paths."""
    return [name for name, _, _ in _columns(part(facets, "schema"), "")]
