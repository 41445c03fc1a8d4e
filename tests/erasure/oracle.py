"""Finds a marker by brute force: it decodes all of every file, and knows nothing of tables."""

import gzip
import io
import sqlite3
import subprocess
import zlib
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq


def holders(marker, *folders):
    """The files that hold it, and the outermost folders whose names do."""
    found = set()
    for path in (each for folder in folders for each in sorted(Path(folder).rglob("*"))):
        if path.is_dir():
            has_it = marker in unquote(path.name)
        else:
            # A data file takes a partition column's value from its folder.
            in_partition = marker in unquote(str(path.parent)) and _has_rows(path)
            try:
                has_it = in_partition or any(marker in unquote(unquote(x)) for x in _texts(path))
            except FileNotFoundError:  # SQLite removes its side files when it closes
                continue
        found.update([str(path)] * has_it)
    return found


def captured_ids(file):
    rows = pq.read_table(file).to_pylist()
    return {row[side]["id"] for row in rows for side in ("before", "after") if row[side]}


def _has_rows(path):
    return path.suffix == ".parquet" and pq.read_metadata(path).num_rows > 0


def _texts(path):
    # Closing a database's file here would drop this process's locks on it.
    read = subprocess.check_output(["cat", path]) if path.suffix == ".db" else path.read_bytes()
    data = gzip.decompress(read) if read.startswith(b"\x1f\x8b") else read
    yield data.decode("latin-1")
    if data.startswith(b"PAR1"):
        yield repr(pq.ParquetFile(pa.BufferReader(data)).read().to_pylist())
    elif data.startswith(b"Obj\x01"):
        yield repr(list(fastavro.reader(io.BytesIO(data))))
    elif data.startswith(b"SQLite"):
        yield from _in_database(path)
    if ".db" in path.name:
        starts = (n for n in range(len(data) - 1) if data[n : n + 2] == b"\x78\x01")
        yield from (_inflated(data[n : n + 65536]) for n in starts)


def _in_database(path):
    with closing(sqlite3.connect(path)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for row in (row for (name,) in tables for row in database.execute(f"SELECT * FROM {name}")):
            yield repr(row)
            yield from (_inflated(cell) for cell in row if isinstance(cell, bytes))


def _inflated(data):
    stream, found = zlib.decompressobj(), b""
    with suppress(zlib.error):
        for start in range(0, len(data), 64):
            found += stream.decompress(data[start : start + 64])
    return found.decode("latin-1")
