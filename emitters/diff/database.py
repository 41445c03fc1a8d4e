"""A temporary DuckDB for joins, which spills to disk once it has used its share of the memory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from rowline._core.errors import RowlineError
from rowline._core.memory import memory_limit
from rowline.emitters.files.arrow_fields import with_children

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_BYTES = 1_000_000_000


def memory_bytes() -> int:
    """Reading the files takes memory too, and DuckDB uses more than its limit."""
    return min(MEMORY_BYTES, memory_limit() // 3)


def held_bytes() -> int:
    """What a join in memory may hold before it leaves the work to DuckDB, which is far slower."""
    return min(3 * MEMORY_BYTES // 2, memory_limit() // 5)


@contextmanager
def open_database(work: str) -> Iterator["DuckDBPyConnection"]:
    """`work` names the job in a message, should it not fit."""
    import duckdb

    try:
        with tempfile.TemporaryDirectory(prefix="rowline-") as spill, _connect(spill) as database:
            yield database
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        cause = str(error).partition("\n")[0]
        remedy = "allow the process more memory, or set TMPDIR to a folder with more room"
        raise RowlineError(f"{work} ran out of room ({cause}); {remedy}") from error


def _connect(spill: str) -> "DuckDBPyConnection":
    import duckdb

    database = duckdb.connect(
        config={
            "memory_limit": f"{memory_bytes()}B",
            "temp_directory": spill,
            # Each thread needs its own share of the limit.
            "threads": 2,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def create(database: "DuckDBPyConnection", table: str, schema: pa.Schema) -> None:
    database.from_arrow(pa.schema(map(_without_zone, schema)).empty_table()).create(table)


def insert(database: "DuckDBPyConnection", table: str, rows: pa.Table) -> None:
    database.from_arrow(rows.cast(pa.schema(map(_without_zone, rows.schema)))).insert_into(table)


def _without_zone(field: pa.Field) -> pa.Field:
    """DuckDB would cut the nanoseconds off a zoned timestamp."""
    if pa.types.is_timestamp(field.type):
        return field.with_type(pa.timestamp(field.type.unit))
    return with_children(field, _without_zone)


def same(one: str, other: str, columns: Iterable[str]) -> str:
    """The condition that two tables' columns are equal, with null equal to null."""
    return " AND ".join(f"{one}.{each} IS NOT DISTINCT FROM {other}.{each}" for each in columns)


def repeated_keys(database: "DuckDBPyConnection", table: str, key: Iterable[str]) -> int:
    groups = f"SELECT 1 FROM {table} GROUP BY {', '.join(key)} HAVING count(*) > 1"
    return int(database.sql(f"SELECT count(*) FROM ({groups})").fetchall()[0][0])
