"""Delta logs written by hand from the protocol, for states that no writer here will make."""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap

ROW_ID, ROW_VERSION = "_hidden_id", "_hidden_version"
PROMISE = {"tags": {"delta.rowTracking.preserved": "true"}}


def vector_payload(positions):
    """The magic number, then a count of one 32-bit bucket, its key, and its bitmap."""
    return struct.pack("<iqi", 1681511377, 1, 0) + BitMap(positions).serialize()


def framed(payload):
    return struct.pack(">i", len(payload)) + payload + struct.pack(">I", zlib.crc32(payload))


class HandWrittenTable:
    """A table with row tracking on, and one column, `n`."""

    def __init__(self, path, reader_features=("deletionVectors",)):
        self.path, self.version, self.next_row_id = path, -1, 0
        (path / "_delta_log").mkdir(parents=True)
        field = {"name": "n", "type": "long", "nullable": True, "metadata": {}}
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": list(reader_features),
            "writerFeatures": [*reader_features, "rowTracking", "domainMetadata"],
        }
        metadata = {
            "id": str(uuid.uuid4()),
            "schemaString": json.dumps({"type": "struct", "fields": [field]}),
            "configuration": {
                "delta.enableRowTracking": "true",
                "delta.rowTracking.materializedRowIdColumnName": ROW_ID,
                "delta.rowTracking.materializedRowCommitVersionColumnName": ROW_VERSION,
            },
        }
        self.commit(actions=[{"protocol": protocol}, {"metaData": metadata}])

    def write(self, stored, row_group_size=None):
        """The `add` of a new file for the next commit. `stored` has each row's (id, version)."""
        columns = {"n": pa.array(range(len(stored)), pa.int64())}
        for place, name in enumerate((ROW_ID, ROW_VERSION)):
            if any(row[place] is not None for row in stored):
                columns[name] = pa.array([row[place] for row in stored], pa.int64())
        name = f"{uuid.uuid4()}.parquet"
        pq.write_table(pa.table(columns), self.path / name, row_group_size=row_group_size)
        first, self.next_row_id = self.next_row_id, self.next_row_id + len(stored)
        return {
            "path": name,
            "size": (self.path / name).stat().st_size,
            "dataChange": True,
            "stats": json.dumps({"numRecords": len(stored)}),
            "baseRowId": first,
            "defaultRowCommitVersion": self.version + 1,
        }

    def hiding(self, add, positions):
        """The same file with a deletion vector."""
        payload, file = vector_payload(positions), self.path / f"{uuid.uuid4()}.bin"
        file.write_bytes(b"\x01" + framed(payload))
        vector = {
            "storageType": "p",
            "pathOrInlineDv": file.as_uri(),
            "offset": 1,
            "sizeInBytes": len(payload),
            "cardinality": len(positions),
        }
        return add | {"deletionVector": vector}

    def commit(self, adds=(), removes=(), info=PROMISE, actions=(), data_change=True):
        self.version += 1
        lines = [
            {"commitInfo": {"timestamp": 1_700_000_000_000 + self.version * 1000, **info}},
            *actions,
            *({"add": add | {"dataChange": data_change}} for add in adds),
            *({"remove": self._remove(add, data_change)} for add in removes),
        ]
        self.log_file(self.version).write_text("".join(json.dumps(each) + "\n" for each in lines))

    def log_file(self, version):
        return self.path / "_delta_log" / f"{version:020}.json"

    @staticmethod
    def _remove(add, data_change):
        """No more than the protocol demands."""
        kept = {name: add[name] for name in ("path", "deletionVector") if name in add}
        return kept | {"dataChange": data_change}


def edit_log(table, edit):
    """Pass each action of each commit through `edit`, which changes it in place."""
    for file in table.glob(f"_delta_log/{'?' * 20}.json"):
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        for action in actions:
            edit(action)
        file.write_text("".join(json.dumps(action) + "\n" for action in actions if action))


def remove_metrics(action):
    action.get("commitInfo", {}).pop("operationMetrics", None)
