"""The diff by key, for rows without ids. DuckDB joins them, and spills to disk when it must."""

import tempfile
from collections.abc import Sequence

import duckdb
import pyarrow as pa
from msgspec.structs import replace

from rowline.emitters.change import Change, Column
from rowline.emitters.diff.movement import Movement, Rows
from rowline.emitters.errors import Unknowable
from rowline.emitters.projection import read_rows
from rowline.emitters.storage import Storage
from rowline.errors import RowlineError
from rowline.facets.commit import RowChanges
from rowline.facets.schema import counterparts

MEMORY_LIMIT = "1GB"

CHANGED_KEYS = "by key, a row whose key was changed counts as one delete and one insert"


def diff_by_key(
    storage: Storage, change: Change, movement: Movement, key: Sequence[tuple[str, ...]]
) -> RowChanges:
    """Compares the columns that the table has after the commit."""
    if movement.reason:
        raise Unknowable(movement.reason)
    if change.before.columns is None or change.after.columns is None:
        raise Unknowable("the schema at this version is gone with the cleaned log")
    new = change.after.columns
    same_key = " AND ".join(f"l.{k} IS NOT DISTINCT FROM a.{k}" for k in _expressions(new, key))
    same_row = " AND ".join(f"l.c{n} IS NOT DISTINCT FROM a.c{n}" for n in range(len(new)))
    sides = {
        "l": (movement.left, _as_stored(new, change.before.columns)),
        "a": (movement.arrived, _as_stored(new, new)),
    }
    try:
        with tempfile.TemporaryDirectory(prefix="rowline-") as spill, _connect(spill) as database:
            left, arrived = (_load(database, storage, name, *side) for name, side in sides.items())
            duplicates = sum(_duplicates(database, name, _expressions(new, key)) for name in sides)
            if duplicates:
                raise Unknowable(f"the key is not unique (duplicate keys: {duplicates})")
            [(matched, copied)] = database.sql(
                f"SELECT count(*), count(*) FILTER ({same_row}) FROM l JOIN a ON {same_key}"
            ).fetchall()
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        cause = str(error).partition("\n")[0]
        raise RowlineError(f"the diff by key ran out of room ({cause}); see TMPDIR") from error
    return RowChanges(
        basis="key",
        inserted=arrived - matched,
        updated=matched - copied,
        deleted=left - matched,
        copied=copied,
        reason=CHANGED_KEYS if matched < min(left, arrived) else None,
    )


def _connect(spill: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": spill,
            # Each thread needs its own share of the limit.
            "threads": 2,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def _as_stored(columns: Sequence[Column], earlier: Sequence[Column]) -> tuple[Column, ...]:
    """The columns, to be found in files where an earlier schema put them.

    They are renamed by position, so no name of the user's gets into SQL.
    """
    result = []
    places = counterparts(tuple(columns), tuple(earlier))
    for number, (column, place) in enumerate(zip(columns, places, strict=True)):
        old = column if place is None else earlier[place]
        result.append(
            replace(
                column,
                name=f"c{number}",
                # DuckDB would cut the nanoseconds off a zoned timestamp.
                value_type=column.value_type.replace("timestamptz", "timestamp"),
                stored_id=old.stored_id,
                stored_names=old.stored_names,
                fields=_as_stored(column.fields, old.fields),
            )
        )
    return tuple(result)


def _expressions(columns: Sequence[Column], key: Sequence[tuple[str, ...]]) -> list[str]:
    result = []
    for path in key:
        level, steps = columns, []
        for name in path:
            place = [column.name for column in level].index(name)
            steps.append(f"c{place}")
            level = level[place].fields
        result.append(".".join(steps))
    return result


def _load(
    database: duckdb.DuckDBPyConnection,
    storage: Storage,
    table: str,
    moved: Sequence[Rows],
    columns: Sequence[Column],
) -> int:
    count = 0
    for file, positions, _ in moved:
        assert positions is not None
        for _, arrays in read_rows(storage, file, columns, positions):
            batch = database.from_arrow(pa.table(arrays, [column.name for column in columns]))
            if count:
                batch.insert_into(table)
            else:
                batch.create(table)
            count += len(arrays[0])
    return count


def _duplicates(database: duckdb.DuckDBPyConnection, table: str, key: Sequence[str]) -> int:
    groups = f"SELECT 1 FROM {table} GROUP BY {', '.join(key)} HAVING count(*) > 1"
    return int(database.sql(f"SELECT count(*) FROM ({groups})").fetchall()[0][0])
