"""Values come out as they went in, in every format, from the table and from the evidence."""

import csv
import io
import json
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import rowline
from rowline import RowlineError
from support.audit import trace
from support.processes import run
from support.watching import Watch

INDIA = timezone(timedelta(hours=5, minutes=30))
POINT = pa.struct({"x": pa.decimal128(5, 2), "tags": pa.list_(pa.string())})
# Each column's type, a value, and its JSON.
COLUMNS = {
    "id": (pa.int64(), 2**63 - 1, 9223372036854775807),
    "price": (
        pa.decimal128(38, 10),
        Decimal("-1234567890123456789012345678.0000000010"),
        "-1234567890123456789012345678.0000000010",
    ),
    "tiny": (pa.decimal128(12, 10), Decimal("1E-10"), "0.0000000001"),
    "at": (
        pa.timestamp("us", "UTC"),
        datetime(2026, 3, 1, 0, 15, 0, 1, INDIA),
        "2026-02-28T18:45:00.000001Z",
    ),
    "local": (pa.timestamp("us"), datetime(1, 1, 1), "0001-01-01T00:00:00.000000"),  # noqa: DTZ001
    "day": (pa.date32(), date(9999, 12, 31), "9999-12-31"),
    "blob": (pa.binary(), b"\x00\xff\n,", "00ff0a2c"),
    "ratio": (pa.float32(), 0.5 + 2**-24, 0.50000006),
    "big": (pa.float64(), -math.inf, "-Infinity"),
    "flag": (pa.bool_(), False, False),
    "text": (pa.string(), '=1+1,"é"\r\n\x1b[31m', '=1+1,"é"\r\n\x1b[31m'),
    "empty": (pa.string(), "", ""),
    "points": (
        pa.list_(POINT),
        [{"x": Decimal("1.50"), "tags": ["a", None]}, None],
        [{"x": "1.50", "tags": ["a", None]}, None],
    ),
    "names": (
        pa.map_(pa.string(), pa.binary()),
        [("a", b"\x01"), ("b", None)],
        {"a": "01", "b": None},
    ),
    "codes": (pa.map_(pa.int32(), pa.string()), [(1, "x")], [{"key": 1, "value": "x"}]),
}
SCHEMA = pa.schema({name: kind for name, (kind, _, _) in COLUMNS.items()})
ROW = {name: value for name, (_, value, _) in COLUMNS.items()}
JSON = {name: value for name, (_, _, value) in COLUMNS.items()}
NULLS = dict.fromkeys(COLUMNS) | {"id": ROW["id"]}


@pytest.fixture(params=["table", "evidence"])
def table(request, tmp_path):
    path = tmp_path / "t"
    write_deltalake(path, pa.Table.from_pylist([ROW], SCHEMA))
    write_deltalake(path, pa.Table.from_pylist([NULLS], SCHEMA), mode="overwrite")
    if request.param == "evidence":
        Watch(tmp_path / ".rowline", path, capture=["t=*"], table_key=["t=id"]).once()
        assert run("verify", path, cwd=tmp_path).returncode == 0
        assert DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    return path


def output(table, format):
    done = run("changes", table, "--from", 1, "--key", "id", "--format", format, cwd=table.parent)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_format_keeps_the_values(table):
    for records in (
        pq.read_table(io.BytesIO(output(table, "parquet"))),
        rowline.changes(table, from_=1, key="id").read_all(),
    ):
        [update] = records.to_pylist()
        assert (update["before"], update["after"]) == (ROW, NULLS)
        assert update["changed"] == list(COLUMNS)[1:]
        assert records.schema.field("before").type["at"].type == pa.timestamp("us", "UTC")

    update = json.loads(output(table, "jsonl"))
    assert (update["before"], update["after"]) == (JSON, NULLS)

    text = output(table, "csv").decode()
    [update] = csv.DictReader(io.StringIO(text, newline=""))
    for name, value in JSON.items():
        cell = update[f"before.{name}"]
        assert (cell.removeprefix("'") if isinstance(value, str) else json.loads(cell)) == value
    assert update["before.text"].startswith("'=") and update["before.price"].startswith("-1")
    assert '","","[' in text and "," * 14 in text  # empty text is quoted, and null is not

    shown = output(table, "table").decode()
    assert "price: -1234567890123456789012345678.0000000010 -> null" in shown
    assert "at: 2026-02-28T18:45:00.000001Z -> null" in shown and "\x1b" not in shown


@pytest.mark.parametrize("table", ["table"], indirect=True)
def test_where_is_read_by_the_columns_type(table):
    found = [
        "price=-1234567890123456789012345678.000000001",
        "tiny=1e-10",
        "at=2026-03-01T00:15:00.000001+05:30",
        "at=2026-02-28 18:45:00.000001",
        "at=2026-02-28 18:45:00.000001 UTC",
        "local=0001-01-01",
        "day='9999-12-31'",
        "blob=0x00FF0A2C",
        "ratio=0.50000006",
        "big=-inf",
        "flag=FALSE",
        "empty=",
        f"text={ROW['text']}",
        {"at": ROW["at"].astimezone(UTC), "price": ROW["price"], "blob": ROW["blob"]},
    ]
    for where in found:
        assert len(trace(table, where, key="id")) == 2, where
    assert trace(table, "day=2026-01-01", key="id") == []
    for where, message in {
        "day=31/12/9999": "write 2026-03-01",
        "id=1.5": "id is of type long",
        "tiny=0.00000000001": "is not",
        "local=2026-03-01T00:00:00Z": "is not",
        "points=1": "cannot be picked",
        "nothing=1": "is not a column; the table has: id, price",
        "id": "COL=VALUE",
    }.items():
        with pytest.raises(RowlineError, match=message):
            trace(table, where)


def test_equal_nested_values_and_nan_are_no_change(tmp_path):
    row = ROW | {"big": math.nan}
    rows = [row | {"id": n} for n in range(4)]
    write_deltalake(tmp_path / "t", pa.Table.from_pylist(rows, SCHEMA))
    rows[0]["names"] = list(reversed(row["names"]))
    rows[1]["points"] = [{"x": Decimal("1.50"), "tags": ["a", ""]}, None]
    rows[2]["names"] = [("a", b"\x01"), ("c", None)]
    rows[3]["codes"] = []
    write_deltalake(tmp_path / "t", pa.Table.from_pylist(rows, SCHEMA), mode="overwrite")
    records = rowline.changes(tmp_path / "t", from_=1, key="id").read_all().to_pylist()
    assert {r["after"]["id"]: r["changed"] for r in records} == {
        1: ["points"],
        2: ["names"],
        3: ["codes"],
    }


def test_a_parquet_file_that_was_cut_short_by_an_error_cannot_be_read(tmp_path):
    for number in range(2):
        write_deltalake(tmp_path / "t", pa.table({"id": [number]}), mode="append")
    [file] = (f for f in (tmp_path / "t").glob("*.parquet") if pq.read_table(f)["id"][0].as_py())
    file.write_bytes(b"damage")
    done = run("changes", "t", "--format", "parquet", cwd=tmp_path)
    assert done.returncode == 1 and "damaged" in done.stderr and "Traceback" not in done.stderr
    with pytest.raises(pa.ArrowInvalid):
        pq.read_table(io.BytesIO(done.stdout))
