"""A server's long answer as an Arrow stream, whose last message says that it is whole."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec
import pyarrow as pa

from rowline._core.client import CUT_OFF
from rowline._core.errors import RowlineError

ARROW = "application/vnd.apache.arrow.stream"
JSON_LINES = "application/jsonl"
BROKEN_ENDS = {ARROW: b"\xff\xff\xff\xff\x08\0\0\0", JSON_LINES: b'{"end":'}
"""No reader takes these for an end, even where a proxy hides that the connection was cut."""

_KEY = b"rowline"


class Writer:
    def __init__(self, file: IO[bytes], schema: pa.Schema, heading: object) -> None:
        self._schema = schema.with_metadata({_KEY: msgspec.json.encode(heading)})
        self._stream = pa.ipc.new_stream(file, self._schema)

    def write(self, table: pa.Table) -> None:
        self._stream.write_table(pa.Table.from_arrays(table.columns, schema=self._schema))

    def end(self, ending: object, *, is_whole: bool) -> None:
        empty = pa.RecordBatch.from_pylist([], self._schema)
        self._stream.write_batch(empty, custom_metadata={_KEY: msgspec.json.encode(ending)})
        if is_whole:
            self._stream.close()


class Reader:
    def __init__(self, file: Any) -> None:
        try:
            self._stream = pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError):
            raise RowlineError(CUT_OFF) from None
        self.schema = self._stream.schema.remove_metadata()
        self.heading: bytes = self._stream.schema.metadata[_KEY]
        self.ending = b""

    def tables(self) -> Iterator[pa.Table]:
        """Raises unless the answer was whole."""
        while not self.ending:
            try:
                batch, metadata = self._stream.read_next_batch_with_custom_metadata()
            except (pa.ArrowException, OSError, StopIteration):
                raise RowlineError(CUT_OFF) from None
            if metadata:
                self.ending = metadata[_KEY]
            else:
                yield pa.Table.from_arrays(batch.columns, schema=self.schema)
        if error := msgspec.json.decode(self.ending).get("error"):
            raise RowlineError(error)
