"""The records of an Avro file, for manifests and for data files."""

import io
import re
from typing import IO, Any

import fastavro
from fastavro.read import HEADER_SCHEMA
from fastavro.schema import SchemaParseException

_RAW_TYPES = {"date", "time-micros"} | {
    f"{local}timestamp-{unit}" for local in ("", "local-") for unit in ("micros", "nanos")
}


def read_records(source: IO[bytes], *, in_blocks: bool = False) -> Any:
    """fastavro's reader, with dates and times left as the numbers that are stored.

    Python's own types end at the year 9999, and writers differ on whether a day is a `date`.
    """
    open_reader: Any = fastavro.block_reader if in_blocks else fastavro.reader
    try:
        reader = open_reader(source)
    except SchemaParseException:
        # DuckDB can give a decimal more digits than its bytes hold. This hides it from the check.
        reader = open_reader(
            with_edited_schema(source, rb'("logicalType"\s*:\s*"decimal)', rb"\1?")
        )
    _set_logical_types(reader.writer_schema)
    return reader


def with_edited_schema(source: IO[bytes], pattern: bytes, replacement: bytes) -> IO[bytes]:
    """A copy of a file whose writer gave it a schema that does not fit its records."""
    source.seek(0)
    header: Any = fastavro.schemaless_reader(source, HEADER_SCHEMA)
    header["meta"]["avro.schema"] = re.sub(pattern, replacement, header["meta"]["avro.schema"])
    copy = io.BytesIO()
    fastavro.schemaless_writer(copy, HEADER_SCHEMA, header)
    copy.write(source.read())
    copy.seek(0)
    return copy


def _set_logical_types(schema: Any) -> None:
    if isinstance(schema, dict) and schema.get("logicalType") == "decimal?":
        schema["logicalType"] = "decimal"
    if isinstance(schema, dict) and schema.get("logicalType") in _RAW_TYPES:
        del schema["logicalType"]
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            _set_logical_types(child)
