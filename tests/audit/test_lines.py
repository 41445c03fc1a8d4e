"""Many records are written a column at a time, and give the bytes that they give one by one."""

import csv
import io
import json
import math
import signal
import subprocess
import uuid
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from rowline import RowlineError
from rowline.audit import formats
from rowline.emitters.files.conform import arrow_type
from rowline.emitters.protocol.change import Column
from rowline.rows.json_values import JSON_TEXT
from support import forking
from support.endpoint import wait_until

DAY = 86_400 * 10**6
TEXTS = ["", "plain", "a b", "=1+1", "  -2", "'x", 'say "hi"', "a\\b", "é€😀", "a\r\n,\t\x00\x7f"]
VALUES = {
    "unknown": [None],
    "boolean": [True, False],
    "int": [0, -1, 2**31 - 1],
    "long": [7, -(2**63), 2**63 - 1],
    "float": [0.1, 1e10, -0.0, math.nan],
    "double": [0.0, -0.0, 1.0, 0.1, 1e21, 1e-7, 5e-324, math.inf, math.nan],
    "decimal(9, 2)": [Decimal(each) for each in ("0.00", "-0.01", "1234567.80")],
    "decimal(12, 6)": [Decimal(each) for each in ("0.000000", "0.000001", "-5.100000")],
    "decimal(12, 10)": [Decimal(each) for each in ("0E-10", "1E-10", "1.5")],
    "decimal(38, 0)": [Decimal(0), Decimal(10**37)],
    "date": [0, -719_162, -719_163, 2_932_896, 2_932_897, 20_000],
    "time": [0, 1, DAY - 1],
    "timestamp": [0, -1, 1, -719_162 * DAY, -719_162 * DAY - 1, 2_932_897 * DAY],
    "timestamptz": [0, 1_700_000_000_123_456, 2_932_897 * DAY - 1],
    "timestamptz_ns": [1, -1, 2**63 - 1, -(2**63) + 1],
    "string": TEXTS,
    "binary": [b"", b'\x00"\xff'],
    "uuid": [uuid.UUID(int=n).bytes for n in (0, 2**127)],
}


def column(random, name, depth=0):
    kind = random.choice([*VALUES, *["struct", "list", "map"] * 3 * (depth < 2)])
    names = {"struct": ["x", 'y "z"'], "list": ["element"], "map": ["value"]}.get(kind, [])
    fields = [column(random, each, depth + 1) for each in names]
    if kind == "map":
        key = random.choice(["string", "long"])
        fields.insert(0, Column(name="key", type=key, value_type=key))
    return Column(name=name, type=kind, value_type=kind, fields=tuple(fields))


def drawing(random, own):
    """A function that draws the column's values: often from only one or two, and some nulls."""
    inner, nulls = [drawing(random, each) for each in own.fields], random.choice([0, 0, 0.3, 1])
    known = VALUES.get(own.fields[0].value_type if own.value_type == "map" else own.value_type, [0])
    few = random.sample(known, random.randint(1, min(3, len(known))))

    def draw():
        if random.random() < nulls:
            return None
        if own.value_type == "struct":
            return {each.name: value() for each, value in zip(own.fields, inner, strict=True)}
        if own.value_type == "list":
            return [inner[0]() for _ in range(random.randint(0, 2))]
        if own.value_type == "map":
            return [(key, inner[1]()) for key in random.choices(few, k=random.randint(0, 3))]
        return random.choice(few)

    return draw


def omissible(columns, prefix="", parent="struct"):
    for each in columns:
        yield from [prefix + each.name] * (parent == "struct")
        yield from omissible(each.fields, f"{prefix}{each.name}.", each.value_type)


def records(random, count=12):
    columns = tuple(column(random, f"c{number}") for number in range(4))
    row = Column(name="", type="struct", value_type="struct", fields=columns)
    names = list(omissible(columns))
    missing = [random.sample(names, random.randint(0, 2)) for _ in range(random.randint(1, 3))]

    def some(choices, kind=None):
        return pa.array(random.choices(choices, k=count), kind)

    def rows():
        draw = drawing(random, row)
        return pa.array([draw() for _ in range(count)], arrow_type(row))

    arrays = {
        "change": some(["insert", "update", None]).dictionary_encode(),
        "before": rows(),
        "after": rows(),
        "missing": some(missing, pa.list_(pa.string())),
        "committedAt": some([1_700_000_000_000], pa.timestamp("ms", "UTC")),
        "reason": some([None, *TEXTS], pa.string()),
        "row": some(['{"a":"=b"}', None], pa.string()),
    }
    table = pa.table(arrays)
    schema = table.schema.set(6, table.schema.field(6).with_metadata(JSON_TEXT))
    return pa.Table.from_arrays(table.columns, schema=schema).slice(1), columns


def written(table, columns):
    jsonl, text = io.BytesIO(), io.BytesIO()
    formats.write_jsonl([table], columns, jsonl)
    formats.write_csv([table], table.schema, columns, text)
    return jsonl.getvalue(), text.getvalue()


def test_both_ways_give_the_same_bytes(monkeypatch):
    for seed in range(120):
        table, columns = records(Random(seed))
        monkeypatch.setattr(formats, "_MANY_LINES", 1000)
        by_row = written(table, columns)
        monkeypatch.setattr(formats, "_MANY_LINES", 1)
        jsonl, text = written(table, columns)
        assert jsonl.split(b"\n") == by_row[0].split(b"\n"), seed
        assert text == by_row[1], seed
        reasons = table["reason"].to_pylist()
        assert [json.loads(line)["reason"] for line in jsonl.split(b"\n")[:-1]] == reasons
        cells = (each["reason"] for each in csv.DictReader(io.StringIO(text.decode(), newline="")))
        assert [cell.removeprefix("'") for cell in cells] == [each or "" for each in reasons]


def test_a_querys_own_column_may_be_called_missing():
    formats.write_jsonl([pa.table({"missing": range(300)})], (), file := io.BytesIO())
    assert file.getvalue().splitlines() == [b'{"missing":%d}' % n for n in range(300)]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_one_ctrl_c_ends_a_command_whose_reader_has_stalled(tmp_path, format):
    write_deltalake(tmp_path, pa.table({"x": np.random.default_rng(0).random(100_000)}))
    arguments = ["changes", tmp_path, "--store", "none", "--format", format]
    with forking.popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        waits_in = Path(f"/proc/{child.pid}/task")
        wait_until(lambda: any("pipe_write" in f.read_text() for f in waits_in.glob("*/wchan")))
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130


def test_the_records_before_a_failure_are_written():
    def tables():
        yield from [pa.table({"n": range(start, start + 1000)}) for start in (0, 1000)]
        raise RowlineError("a file is damaged")

    with pytest.raises(RowlineError, match="damaged"):
        formats.write_jsonl(tables(), (), file := io.BytesIO())
    assert [json.loads(line)["n"] for line in file.getvalue().splitlines()] == list(range(2000))
