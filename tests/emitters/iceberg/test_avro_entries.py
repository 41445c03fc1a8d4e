"""The quick decoder of manifests against fastavro, on other writers' files and on damaged ones."""

import io
from random import Random

import fastavro
import pytest
from pyiceberg.avro.decoder import StreamingBinaryDecoder

from rowline.emitters.files.avro_records import read_records
from rowline.emitters.iceberg import avro_entries
from rowline.emitters.iceberg.manifests import parse_avro
from support.command import LAKE

SKIPPED = ("column_sizes", "lower_bounds")


def ours(source):
    return list(avro_entries.read_entries(read_records(source, in_blocks=True), SKIPPED))


def theirs(source):
    def with_dicts(name, value):
        if isinstance(value, dict):
            return {key: with_dicts(key, each) for key, each in value.items()}
        if name.endswith(("_counts", "_sizes", "_bounds")) and value is not None:
            return {each["key"]: each["value"] for each in value if name not in SKIPPED}
        return value

    return [with_dicts("", each) for each in read_records(source)]


@pytest.mark.parametrize("is_compiled", [True, False])
def test_public_manifests_read_as_fastavro_reads_them(public_tables, monkeypatch, is_compiled):
    if not is_compiled:
        monkeypatch.setattr(avro_entries, "Decoder", StreamingBinaryDecoder)
    files = sorted(public_tables.glob("iceberg/**/metadata/*-m[0-9]*.avro"))
    assert len(files) > 90
    for data in (file.read_bytes() for file in files[:: 1 if is_compiled else 5]):
        if data.startswith(b"Obj"):
            assert repr(parse_avro(data, ours)) == repr(parse_avro(data, theirs))


def test_a_damaged_manifest_is_refused_or_read_as_fastavro_reads_it():
    """No length may lead the compiled decoder out of its data, which could end the process."""
    with max((LAKE / "orders/metadata").glob("*-m0.avro")).open("rb") as file:
        reader, random, refused = fastavro.reader(file), Random(0), 0
        fastavro.writer(written := io.BytesIO(), reader.writer_schema, list(reader))
    whole = written.getvalue()
    start = whole.index(whole[-16:]) + 20
    for _ in range(300):
        data, place = bytearray(whole), random.randrange(start, len(whole) - 26)
        garbage = random.choice([b"\xfe" * 4 + b"\x7f", b"\xff" * 9 + b"\x01", random.randbytes(1)])
        data[place : place + len(garbage)] = garbage
        try:
            found = ours(io.BytesIO(data))
        except (ValueError, LookupError, EOFError):
            refused += 1
        else:
            paths = [
                [e["data_file"]["file_path"] for e in x] for x in (found, theirs(io.BytesIO(data)))
            ]
            assert paths[0] == paths[1]
    assert refused > 100
