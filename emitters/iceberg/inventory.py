"""Reads every metadata file, manifest list and manifest, also those of expired snapshots."""

import json
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import IO, Any

from rowline._core.errors import FileGoneError, RowlineError, decoding, refuse_encrypted
from rowline.emitters.files.avro_records import read_records
from rowline.emitters.iceberg.locate import is_metadata_file
from rowline.emitters.iceberg.log import IcebergLog
from rowline.emitters.iceberg.manifests import DATA, UNKNOWN_COUNT, parse_avro
from rowline.emitters.iceberg.metadata import metadata_text
from rowline.emitters.iceberg.table import IcebergTable
from rowline.emitters.protocol.change import Column
from rowline.emitters.protocol.inventory import Inventory, Ref, RefKind, Statistics
from rowline.emitters.storage import Storage

_Pairs = list[tuple[Any, Any]]
"""Values, each after its field's id."""


def inventory(log: IcebergLog, files: Collection[str]) -> Inventory:
    """`files` are all those under the table."""
    table, found = log.table, Inventory("iceberg", log.table.properties)
    found.schemas = [*(table.schemas[number] for number in sorted(table.schemas)), table.columns]
    by_snapshot = _add_named_files(found, log)
    found.refs = [
        Ref(kind, name, by_snapshot[number] | _delete_files(log, number))
        for kind, name, number in _refs(table)
        if number in by_snapshot
    ]
    found.retaining_branches = [
        name
        for name, ref in sorted((table.metadata.refs or {}).items())
        if (ref.min_snapshots_to_keep or 0) > 1 or ref.max_snapshot_age_ms
    ]
    earlier = (table.locate(each.metadata_file) for each in table.metadata.metadata_log or ())
    named = {table.file, *earlier}.union(*by_snapshot.values())
    folder = table.file.rpartition("/")[0]
    beside = {x for x in files if x.startswith(f"{folder}/") and not x.endswith(".crc")}
    for location in sorted(named | beside - found.data_files.keys() - found.change_files.keys()):
        with found.reading(location):
            if is_metadata_file(location):
                found.texts[location] = partial(_text, table.storage, location)
            elif location.endswith((".avro", ".parquet")) or location in named:
                found.statistics += _statistics(table, location)
            else:
                found.log_files.remove(location)
    found.orphans = found.log_files - named
    return found


def _text(storage: Storage, location: str) -> bytes:
    try:
        return metadata_text(storage, location)
    except FileGoneError:
        return b""


def _add_named_files(found: Inventory, log: IcebergLog) -> dict[int, frozenset[str]]:
    """Returns the log files of each snapshot."""
    table, by_snapshot, seen = log.table, {}, set()
    log.manifests.keep_statistics(True)
    for number, snapshot in table.snapshots.items():
        own = [table.locate(snapshot.manifest_list)] if snapshot.manifest_list else []
        with found.reading(own[0] if own else table.file):
            for listed in log.manifests.of(snapshot):
                own.append(location := table.locate(listed.path))
                with found.reading(location):
                    for each in log.manifests.live([listed] * (location not in seen)):
                        file = table.data_file(each._replace(record_count=UNKNOWN_COUNT))
                        named = found.data_files if each.content == DATA else found.change_files
                        named[file.location] = file
                        if each.file_format == "puffin":  # its footer has the data file's path
                            own_values = partial(_values, list(file.partition.items()))
                            found.statistics.append(Statistics([file.location], None, own_values))
                seen.add(location)
        by_snapshot[number] = frozenset(own)
    return by_snapshot


def _delete_files(log: IcebergLog, snapshot_id: int) -> set[str]:
    with suppress(RowlineError):  # it is among the unreadable files
        listed = log.manifests.of(log.table.snapshots[snapshot_id])
        files = log.manifests.live(each for each in listed if each.holds_deletes)
        return {log.table.locate(each.path) for each in files}
    return set()


def _refs(table: IcebergTable) -> Iterator[tuple[RefKind, str, int]]:
    refs = table.metadata.refs or {}
    for name, ref in sorted(refs.items()):
        if name != "main":
            yield "tag" if ref.type == "tag" else "branch", name, ref.snapshot_id
    heads = {table.head(), *(ref.snapshot_id for ref in refs.values())}
    reached = {each.snapshot_id for head in heads for each in table.ancestry(head)}
    reached.update(each.snapshot_id for each in table.metadata.snapshot_log or ())
    published = {each.summary.get("published-wap-id") for each in table.snapshots.values()}
    for number, snapshot in table.snapshots.items():
        if number not in reached and snapshot.summary.get("wap.id") not in {None, *published}:
            yield "staged snapshot", str(number), number


def _statistics(table: IcebergTable, location: str) -> list[Statistics]:
    refuse_encrypted(data := table.storage.read(location))
    with decoding("manifest", location):
        if data.startswith(b"PAR1"):
            described = list(_in_partition_statistics(table, data))
        else:
            described = parse_avro(data, lambda source: list(_in_avro(table, source)))
    return [Statistics([location], file, partial(_values, pairs)) for file, pairs in described]


def _in_avro(table: IcebergTable, source: IO[bytes]) -> Iterator[tuple[str | None, _Pairs]]:
    """A manifest's entries count even if they are marked as deleted."""
    reader = read_records(source)
    fields = json.loads(reader.metadata.get("partition-spec", "[]"))
    spec = [(each["transform"], each.get("source-id")) for each in fields]
    for row in reader:
        if file := row.get("data_file"):
            bounds = (*(file.get("lower_bounds") or ()), *(file.get("upper_bounds") or ()))
            pairs = [(each["key"], each["value"]) for each in bounds]
            partition = _plain(spec, (file["partition"] or {}).values())
            yield table.locate(file["file_path"]), pairs + partition
        else:
            own, summaries = table.specs.get(row["partition_spec_id"], ()), row.get("partitions")
            ends = ([x.get(f"{end}_bound") for x in summaries or ()] for end in ("lower", "upper"))
            yield None, [pair for values in ends for pair in _plain(own, values)]


def _in_partition_statistics(
    table: IcebergTable, data: bytes
) -> Iterator[tuple[str | None, _Pairs]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    fields = [x for spec in table.metadata.partition_specs or () for x in spec["fields"] or ()]
    by_name = {each["name"]: (each["transform"], each.get("source-id")) for each in fields}
    for row in pq.read_table(pa.BufferReader(data), columns=["partition"])["partition"].to_pylist():
        yield None, _plain([by_name.get(name, ("", None)) for name in row], row.values())


def _plain(spec: Sequence[tuple[str, Any]], values: Any) -> _Pairs:
    """The partition values that are a column's own, or its start."""
    return [
        (source, value)
        for (transform, source), value in zip(spec, values, strict=False)
        if transform.startswith(("identity", "truncate"))
    ]


def _values(pairs: _Pairs, path: Sequence[Column]) -> list[Any]:
    column = path[-1]
    return [
        _decoded(value, column.value_type) if isinstance(value, bytes) else value
        for field_id, value in pairs
        if field_id == column.stored_id
    ]


def _decoded(stored: bytes, kind: str) -> Any:
    """Iceberg's binary form of a single value."""
    if kind == "string":
        return stored.decode(errors="replace")
    if kind.startswith(("int", "long", "date", "time", "boolean")):
        return int.from_bytes(stored, "little", signed=True)
    if kind.startswith("decimal"):
        scale = int(re.findall(r"\d+", kind)[-1])
        return Decimal(f"{int.from_bytes(stored, signed=True)}e-{scale}")
    if kind in ("float", "double") and len(stored) in (4, 8):
        return struct.unpack("<f" if len(stored) == 4 else "<d", stored)[0]
    return stored
