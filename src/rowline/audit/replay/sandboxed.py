"""What runs in the sandbox's process. Each function is a generator, as a worker's must be."""

import resource
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from rowline._core.errors import RowlineError
from rowline._core.memory import address_limits
from rowline.emitters.diff.database import open_database

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_BYTES = 4_000_000_000
_SETTINGS = """
    SET TimeZone = 'UTC';
    SET max_temp_directory_size = '50GB';
    SET autoload_known_extensions = false;
    SET python_enable_replacements = false;
    SET enable_external_access = false;
    SET lock_configuration = true"""

_stack = ExitStack()
_databases: "list[DuckDBPyConnection]" = []


def encoded(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    data: bytes = sink.getvalue().to_pybytes()
    return data


def decoded(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def start() -> Iterator[None]:
    import duckdb  # noqa: F401

    yield


def reset(spill_folder: str) -> Iterator[None]:
    tempfile.tempdir = spill_folder
    limit = min([MEMORY_BYTES, *address_limits()])
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    _stack.close()
    _databases[:] = [_stack.enter_context(open_database("the replay"))]
    _databases[0].execute(_SETTINGS)
    yield


def close() -> Iterator[None]:
    _stack.close()
    _databases.clear()
    pa.default_memory_pool().release_unused()
    yield


@contextmanager
def _database() -> Iterator["DuckDBPyConnection"]:
    import duckdb

    try:
        yield _databases[0]
    except (duckdb.OutOfMemoryException, MemoryError):
        raise RowlineError("it needs more memory or disk than a replay may use") from None
    except duckdb.Error as error:
        raise RowlineError(str(error).partition("\n")[0][:300]) from None


def create(name: str, data: bytes) -> Iterator[None]:
    with _database() as database:
        database.from_arrow(decoded(data)).create(name)
    yield


def insert(name: str, data: bytes) -> Iterator[None]:
    with _database() as database:
        database.from_arrow(decoded(data)).insert_into(name)
    yield


def execute(sql: str) -> Iterator[None]:
    with _database() as database:
        [statement] = database.extract_statements(sql)
        database.execute(statement)
    yield


def query(sql: str) -> Iterator[bytes]:
    with _database() as database:
        batches = pa.RecordBatchReader.from_stream(database.sql(sql))
        yield encoded(batches.schema.empty_table())
        yield from (encoded(pa.table(batch)) for batch in batches)
