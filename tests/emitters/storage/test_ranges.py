"""An object reads as its bytes do, whatever was fetched ahead, and in few requests."""

import io
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowline.emitters.files.data_files import open_data_file
from rowline.emitters.protocol.change import DataFile
from rowline.emitters.storage import Storage
from rowline.emitters.storage.object_store import ranges


@pytest.mark.parametrize("store", ["s3", "azure"])
def test_any_reads_give_the_objects_bytes(request, store, monkeypatch):
    for name, size in (("FOOTER_BYTES", 4), ("SMALL_BYTES", 10), ("PREFETCH_BYTES", 60)):
        monkeypatch.setattr(ranges, name, size)
    store, random = request.getfixturevalue(store), Random(0)
    store.put("file", content := random.randbytes(300))
    for expected_size in (None, 0, 7, 299, 300, 302, 1000):
        file = Storage([store.url]).open_sized(f"{store.url}/file", expected_size)
        assert file.size() == 300
        for _ in range(3):
            edges = sorted(random.sample(range(-5, 320), 6))
            file.prefetch(planned := list(zip(edges[::2], edges[1::2], strict=True)))
            for start in (random.randrange(300), *(min(max(a, 0), 300) for a, _ in planned)):
                file.seek(start)
                lengths = random.choices(range(1, 25), k=3)
                assert b"".join(map(file.read, lengths)) == content[start : start + sum(lengths)]


@pytest.mark.parametrize(("rows", "requests"), [(1000, 1), (200_000, 2)])
def test_neighbouring_columns_come_in_one_request(s3, rows, requests):
    table = pa.table(dict(zip("abcd", np.random.default_rng(0).random((4, rows)), strict=True)))
    pq.write_table(table, written := io.BytesIO(), use_dictionary=False)
    s3.put("file", content := written.getvalue())
    file, sent = DataFile(f"{s3.url}/file", size=len(content)), []

    def measure(request, forward):
        sent.append(len((reply := forward())[2]))
        return reply

    with s3.proxy.intercepting(measure), open_data_file(Storage([s3.url]), file) as reader:
        read = pa.Table.from_batches(batch for _, batch in reader.batches(["b", "c"], None))
    assert read == table.select(["b", "c"])
    assert len(sent) == requests and sum(sent) < max(0.55 * len(content), 40_000)
