"""Other writers' tables, with every kind of column, log file and delete."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import rowline


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_each_live_row_of_a_value_is_found_and_every_file_is_read(public_tables, tmp_path, kind):
    searches, faults = 0, []
    for table in sorted(public_tables.glob(f"{kind}/*")):
        rows = pa.table({})
        with suppress(rowline.RowlineError):  # those that lack files, or that rowline refuses
            rows = rowline.scan(table).read_all().drop_columns(["_row_id", "_row_version"])
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            if pa.types.is_nested(column.type) or not (values := column.drop_null()):
                continue
            value = values[len(values) // 2]
            if not (count := pc.sum(pc.equal(column, value)).as_py()) or value.as_py() in ("", b""):
                continue
            try:
                found = rowline.locate(table, {name: value.as_py()}, state=tmp_path).to_pylist()
            except Exception as error:
                faults.append((table.name, name, repr(error)))
                continue
            live = sum(each["rows"] for each in found if each["place"] == "live")
            unreadable = [each["reason"] for each in found if each["place"] == "unreadable"]
            faults += [(table.name, name, live, count, unreadable[:1])] * bool(
                live != count or unreadable
            )
            searches += 1
    assert not faults, "\n".join(map(str, faults))
    assert searches > 50
