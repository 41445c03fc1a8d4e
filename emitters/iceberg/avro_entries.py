"""The entries of a manifest, decoded several times as fast as fastavro does it.

Most of an entry is statistics, of which little is needed. pyiceberg's compiled decoder steps over
them. It does not look for the end of its data, so every length is checked here before it is used.
"""

import io
from collections.abc import Callable, Collection, Iterable, Iterator
from types import NoneType
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

try:
    from pyiceberg.avro.decoder_fast import CythonBinaryDecoder as Decoder
except ImportError:  # where pyiceberg was installed with no compiler
    from pyiceberg.avro.decoder import StreamingBinaryDecoder as Decoder  # type: ignore[assignment]

Read = Callable[[], Any]

_BYTES_AT_ONCE = 1 << 20


def read_entries(blocks: Any, skipped: Collection[str]) -> Iterator[Any]:
    """As fastavro's records, from its block reader, with these differences.

    A map with integer keys, which Avro stores as a list of pairs, is a dict. The maps that are
    named in `skipped` come out empty. The counts in a map are read as unsigned.
    """
    for count, data in _joined(blocks):
        decoder = _Decoder(data, skipped)
        read = decoder.reader(blocks.writer_schema)
        for _ in range(decoder.checked(count)):
            yield read()
        if decoder.tell() != len(data):
            raise ValueError("its blocks are not as long as their records")


def _joined(blocks: Iterable[Any]) -> Iterator[tuple[int, bytes]]:
    """pyiceberg writes a block for each entry."""
    count, data = 0, bytearray()
    for block in blocks:
        count += block.num_records
        data += block.bytes_.getvalue()
        if len(data) >= _BYTES_AT_ONCE:
            yield count, bytes(data)
            count, data = 0, bytearray()
    yield count, bytes(data)


class _Decoder:
    """Builds a function for each type, which reads the next value."""

    def __init__(self, data: bytes, skipped: Collection[str]) -> None:
        self._data, self._size, self._skipped = data, len(data), skipped
        self._named: dict[str, Any] = {}
        # A run of pairs that starts within the data ends within the zeros, whatever its bytes.
        self._source = source = Decoder(data + bytes(2 * len(data) + 1))
        self.tell, self._number = source.tell, source.read_int

    def checked(self, count: int) -> int:
        """A number of values or bytes that are said to follow. Each takes at least one byte."""
        if not 0 <= count <= self._size - self.tell():
            raise EOFError("it ends within a record")
        return count

    def reader(self, schema: Any, name: str = "") -> Read:
        if isinstance(schema, list):
            choose, branches = self._union(schema, name)
            return lambda: branches[choose()]()
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        if "name" in schema:
            self._named[schema["name"]] = schema
        if schema["type"] == "record":
            fields = [(f["name"], *self._union(f["type"], f["name"])) for f in schema["fields"]]
            return lambda: {name: branches[choose()]() for name, choose, branches in fields}
        if schema["type"] == "array":
            return self._array(schema["items"], name)
        plain: dict[str, Read] = {"null": NoneType, "int": self._number, "long": self._number}
        plain |= {"bytes": self._bytes, "string": lambda: self._bytes().decode()}
        if schema["type"] in plain and "logicalType" not in schema:
            return plain[schema["type"]]
        return self._other(schema)

    def _union(self, schema: Any, name: str) -> tuple[Read, dict[int, Read]]:
        """What reads the number of the branch, and the branches. A plain type has only branch 0."""
        if not isinstance(schema, list):
            return int, {0: self.reader(schema, name)}
        return self._number, {n: self.reader(each, name) for n, each in enumerate(schema)}

    def _bytes(self) -> bytes:
        return self._source.read(self.checked(self._number()))

    def _other(self, schema: Any) -> Read:
        """A partition value of a rarer type."""
        stream = io.BytesIO(self._data)
        # fastavro would refuse a decimal that has more digits than its bytes hold.
        stored = {key: value for key, value in schema.items() if key != "logicalType"}
        convert = LOGICAL_READERS.get(f"{schema['type']}-{schema.get('logicalType')}")

        def read() -> Any:
            stream.seek(start := self.tell())
            value = fastavro.schemaless_reader(stream, stored)
            self._source.skip(self.checked(stream.tell() - start))
            return convert(value, schema, None) if convert else value

        return read

    def _part(self, count: int) -> int:
        """An array is written in parts. A negative count is followed by that part's size."""
        if count < 0:
            self._number()
        return self.checked(abs(count))

    def _array(self, items: Any, name: str) -> Read:
        items = self._named.get(items, items) if isinstance(items, str) else items
        read = self.reader(items)

        def values() -> list[Any]:
            return [read() for count in iter(self._number, 0) for _ in range(self._part(count))]

        fields = items.get("fields", ()) if isinstance(items, dict) else ()
        layout = [(field["name"], field["type"]) for field in fields]
        if {each for each, _ in layout} != {"key", "value"}:
            return values
        if layout == [("key", "int"), ("value", "long")]:
            return self._counts_by_field(is_skipped=name in self._skipped)
        if layout == [("key", "int"), ("value", "bytes")] and name in self._skipped:
            return self._skip_bounds
        return lambda: {pair["key"]: pair["value"] for pair in values()}

    def _counts_by_field(self, *, is_skipped: bool) -> Read:
        number, numbers, tell, size = self._number, self._source.read_ints, self.tell, self._size

        def read() -> dict[int, int]:
            found: dict[int, int] = {}
            while count := number():
                pairs = numbers(2 * (count if 0 < count <= size - tell() else self._part(count)))
                if not is_skipped:
                    found.update(zip(pairs[::2], pairs[1::2], strict=True))
            return found

        return read

    def _skip_bounds(self) -> dict[int, bytes]:
        number, skip, size = self._number, self._source.skip, self._size
        while count := number():
            for _ in range(count if 0 < count <= size else self._part(count)):
                number()
                if not 0 <= (length := number()) <= size:
                    raise EOFError("it ends within a record")
                skip(length)
        return {}
