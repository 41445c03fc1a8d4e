"""The MERGE with which Spark puts rows back."""

from collections.abc import Collection, Sequence

from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema
from rowline.emitters.protocol.change import Column
from rowline.emitters.protocol.emitter import sql_name

_LINEAGE = {
    "delta": ("_metadata.row_id", "_metadata.row_commit_version"),
    "iceberg": ("_row_id", "_last_updated_sequence_number"),
}

# Neither format lets a MERGE match on row ids, but its source may read them.
_BY_ID = """
WITH plan AS (SELECT * FROM {file}),
live AS (SELECT {row_id} AS id, {row_version} AS version, struct({names}) AS now FROM {table}),
todo AS (SELECT plan.* FROM plan JOIN live ON live.id = plan.rowId AND {live_is_before}),
hit AS (
  SELECT live.*, count(*) OVER (PARTITION BY {values}) AS equals,
    row_number() OVER (PARTITION BY {values} ORDER BY live.id) AS place
  FROM live LEFT SEMI JOIN todo AS plan ON {live_is_before}),
marked AS (SELECT hit.*, todo.change, todo.after FROM hit LEFT JOIN todo ON hit.id = todo.rowId)
SELECT if(equals = 1, change, 'delete') AS change, now AS before, after FROM marked WHERE place = 1
-- Rows that are equal in every column can only go together, so those that stay are written anew.
UNION ALL SELECT 'insert', NULL, if(change = 'update', after, now) FROM marked
  WHERE equals > 1 AND NOT change <=> 'delete'
-- A row that is put back gets a new id, so a second run knows it by its values.
UNION ALL SELECT change, NULL, after FROM plan
  LEFT ANTI JOIN live ON live.version > {newest} AND {live_is_after} WHERE change = 'insert'
"""


def merge(
    table: str,
    table_format: str,
    rows_file: str,
    columns: ReadSchema,
    key: Sequence[ColumnPath] | None,
    changed: Collection[str],
    row_version: int | None,
) -> str:
    """Build the MERGE. With no key it finds rows by id, and needs the newest `row_version`."""
    file, unmoved = f"parquet.{sql_name([rows_file])}", _same("t", "s.before", columns)
    names = [sql_name([column.name]) for column in columns]
    if key:
        paths = map(sql_name, key)
        on = " AND ".join(f"t.{p} <=> coalesce(s.before.{p}, s.after.{p})" for p in paths)
        source, guard = f"SELECT * FROM {file}", f"\n  AND {unmoved}"
    else:
        on, guard = f"s.change <> 'insert'\n  AND {unmoved}", ""
        source = _BY_ID.format(
            file=file,
            table=table,
            row_id=_LINEAGE[table_format][0],
            row_version=_LINEAGE[table_format][1],
            newest=row_version,
            names=", ".join(names),
            values=", ".join(_values("live.now", columns)),
            live_is_before=_same("live.now", "plan.before", columns),
            live_is_after=_same("live.now", "plan.after", columns),
        )
    updates = [sql_name([c.name]) for c in columns if c.name in changed] or names[-1:]
    return (
        f"MERGE INTO {table} AS t\nUSING ({source}) AS s\nON {on}\n"
        f"WHEN MATCHED AND s.change = 'update'{guard}\n"
        f"  THEN UPDATE SET {', '.join(f'{name} = s.after.{name}' for name in updates)}\n"
        f"WHEN MATCHED AND s.change = 'delete'{guard}\n  THEN DELETE\n"
        f"WHEN NOT MATCHED AND s.change = 'insert'\n  THEN INSERT ({', '.join(names)})\n"
        f"  VALUES ({', '.join(f's.after.{name}' for name in names)})\n"
    )


def _same(one: str, other: str, columns: ReadSchema) -> str:
    pairs = zip(_values(one, columns), _values(other, columns), strict=True)
    return "\n  AND ".join(map(" <=> ".join, pairs))


def _values(row: str, columns: ReadSchema) -> list[str]:
    return [_comparable(f"{row}.{sql_name([column.name])}", column) for column in columns]


def _comparable(value: str, column: Column, depth: int = 0) -> str:
    """Spark cannot compare maps, so each becomes a sorted list of its entries."""
    if not _has_map(column):
        return value
    item = f"x{depth}"
    if column.value_type == "list":
        return f"transform({value}, {item} -> {_comparable(item, column.fields[0], depth + 1)})"
    if column.value_type == "map":
        entry = _struct(item, column.fields, depth + 1)
        return f"array_sort(transform(map_entries({value}), {item} -> {entry}))"
    return f"if({value} IS NULL, NULL, {_struct(value, column.fields, depth)})"


def _struct(value: str, fields: ReadSchema, depth: int) -> str:
    parts = (_comparable(f"{value}.{sql_name([f.name])}", f, depth) for f in fields)
    return f"struct({', '.join(f'{part} AS f{n}' for n, part in enumerate(parts))})"


def _has_map(column: Column) -> bool:
    return column.value_type == "map" or any(map(_has_map, column.fields))
