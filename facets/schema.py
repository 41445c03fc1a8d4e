"""Table schemas, and the changes between two of them."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct


class Field(Struct, frozen=True, kw_only=True):
    """A column, or a part of one. Lists and maps hold their element, key and value as `fields`."""

    name: str
    type: str  # as the table format spells it
    id: int | None = None
    required: bool = False
    doc: str | None = None
    fields: "tuple[Field, ...]" = ()
    physical_name: str | None = None


Schema = tuple[Field, ...]


class SchemaChange(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """`before` and `after` hold names for a rename, and types or nullability otherwise."""

    change: Literal["add", "drop", "rename", "type", "nullability"]
    column: str
    field_id: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    before: str | None = None
    after: str | None = None


def same_field(one: Field, other: Field) -> bool:
    """Whether two siblings of different schema versions are one column."""
    if one.id is None or other.id is None:
        return one.name.lower() == other.name.lower()
    # Delta's REPLACE TABLE can hand an old id to a new column, but never an old physical name.
    return one.id == other.id and one.physical_name == other.physical_name


def same_physical_name(one: Field, other: Field) -> bool:
    """A Delta restore to before column mapping gives a renamed column its first name back."""
    return any(a.id is None and a.name == b.physical_name for a, b in ((one, other), (other, one)))


def matching_indexes(fields: Schema, others: Schema) -> list[int | None]:
    """For each of `fields`, the index of the same column in `others`, or None."""
    by_id: dict[int | None, int] = {f.id: i for i, f in enumerate(others) if f.id is not None}
    by_name = {other.name.lower(): index for index, other in enumerate(others)}

    def find(field: Field) -> int | None:
        indexes = by_id.get(field.id), by_name.get(field.name.lower())
        return next((i for i in indexes if i is not None and same_field(field, others[i])), None)

    indexes = [find(field) for field in fields]
    free = set(range(len(others))) - set(indexes) if None in indexes else set()
    for number, field in enumerate(fields if free else ()):
        if indexes[number] is None:
            indexes[number] = next((i for i in free if same_physical_name(field, others[i])), None)
    return indexes


def schema_changes(before: Schema | None, after: Schema | None) -> tuple[SchemaChange, ...]:
    if before is None or after is None or before is after:
        return ()
    return tuple(_changes(before, after, ""))


def _changes(before: Schema, after: Schema, prefix: str) -> Iterator[SchemaChange]:
    indexes = matching_indexes(after, before)
    kept = set(indexes)
    for index, old in enumerate(before):
        if index not in kept:
            yield SchemaChange(
                change="drop", column=prefix + old.name, field_id=old.id, before=old.type
            )
    for new, match in zip(after, indexes, strict=True):
        column = prefix + new.name
        if match is None:
            yield SchemaChange(change="add", column=column, field_id=new.id, after=new.type)
            continue
        old = before[match]
        aspects: list[tuple[Literal["rename", "type", "nullability"], str, str]] = [
            ("rename", old.name, new.name),
            ("type", old.type, new.type),
            ("nullability", _nullability(old), _nullability(new)),
        ]
        for change, was, now in aspects:
            if was != now:
                yield SchemaChange(
                    change=change, column=column, field_id=new.id, before=was, after=now
                )
        if old.type == new.type:
            yield from _changes(old.fields, new.fields, column + ".")


def _nullability(field: Field) -> str:
    return "required" if field.required else "optional"


def describe_schema_change(change: SchemaChange) -> str:
    column, before, after = change.column, change.before, change.after
    if change.change == "add":
        return f"column {column} added ({after})"
    if change.change == "drop":
        return f"column {column} dropped"
    if change.change == "rename":
        return f"column {column} renamed from {before}"
    return f"column {column} changed from {before} to {after}"
