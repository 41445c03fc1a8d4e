"""Reads every file in `_delta_log`, whether or not a version still needs it."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from rowline._core.errors import decoding
from rowline.emitters.delta.actions import FileAction, Metadata
from rowline.emitters.delta.change import data_file
from rowline.emitters.delta.log import DeltaLog
from rowline.emitters.delta.snapshot import Definition, resolve
from rowline.emitters.files.read_ahead import reading_ahead
from rowline.emitters.protocol.change import Column
from rowline.emitters.protocol.inventory import Inventory, Statistics

_FILE_ACTIONS = ("add", "remove", "cdc")
_DESCRIPTION = ("path", "partitionValues", "stats", "stats_parsed")
# A checksum file lists the table's files, and `_last_checkpoint` some of a checkpoint's actions.
_LISTS = {"allFiles": "add", "nonFileActions": None}
_CLEANED_UP = re.compile(
    r"/_delta_log/(\d{20}\.[^/]+|_last_checkpoint|_(sidecars|staged_commits)/.+)$"
)
_JSON = msgspec.json.Decoder(dict[str, Any])


def inventory(log: DeltaLog, files: Collection[str]) -> Inventory:
    """`files` are all those under the table."""
    found, definition = Inventory("delta"), log.definition(log.listing.latest)
    found.properties = dict((definition.metadata and definition.metadata.configuration) or {})
    own = sorted(each for each in files if each.startswith(f"{log.root}/_delta_log/"))
    own = [each for each in own if not is_hadoop_checksum(each)]
    definitions: dict[object, Definition] = {}
    # Each checkpoint repeats the statistics of every file.
    described: dict[str, Statistics] = {}
    with reading_ahead(log.storage.read, own) as ahead:
        for location in own:
            with found.reading(location), decoding("log file", location):
                others = []
                for kind, action in _actions(ahead.read(location)):
                    if kind in _FILE_ACTIONS:
                        key = repr([kind == "cdc", *map(action.get, _DESCRIPTION)])
                        if key not in described:
                            described[key] = _add_file(found, log, kind, action)
                        described[key].log_files.append(location)
                        continue
                    if kind in ("metaData", "metadata") and action.get("schemaString"):
                        then = Definition(msgspec.convert(action, Metadata))
                        mapping = then.setting("delta.columnMapping.mode")
                        definitions.setdefault((action["schemaString"], mapping), then)
                    others.append(action)
                found.texts[location] = partial(bytes, msgspec.json.encode(others))
    # What a writer left when it crashed.
    found.orphans = {each for each in own if not _CLEANED_UP.search(each)}
    schemas = (each.layout.columns for each in (*definitions.values(), definition))
    found.schemas, found.statistics = list(filter(None, schemas)), list(described.values())
    return found


def is_hadoop_checksum(location: str) -> bool:
    """Hadoop writes one beside each local file. It holds none of the file's bytes."""
    return location.endswith(".crc") and location.rpartition("/")[2].startswith(".")


def _actions(data: bytes) -> Iterator[tuple[str, Any]]:
    if not data.startswith(b"PAR1"):
        yield from (each for line in _JSON.decode_lines(data) for each in _in_object(line))
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
    for batch in file.iter_batches(8192, use_threads=False):
        for kind, column in zip(batch.schema.names, batch.columns, strict=True):
            rows = column.drop_null().to_pylist(maps_as_pydicts="lossy")
            # Some writers fill the other actions of a row with structs of nulls or of defaults.
            yield from ((kind, x) for x in rows if kind not in _FILE_ACTIONS or x.get("path"))


def _in_object(line: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for kind, value in line.items():
        if kind == "v2Checkpoint":
            yield from _in_object(value)
        elif kind in _LISTS:
            for each in value or ():
                yield from _in_object({name: each} if (name := _LISTS[kind]) else each)
        elif value:
            yield kind, value


def _add_file(found: Inventory, log: DeltaLog, kind: str, action: dict[str, Any]) -> Statistics:
    location, partition = resolve(log.root, action["path"]), action.get("partitionValues") or {}
    stats = action.get("stats") or action.get("stats_parsed")
    # Beside a deletion vector, the bounds may be those of the live rows alone.
    is_whole = isinstance(stats, str) and not (action.get("deletionVector") or {}).get(
        "storageType"
    )
    named = found.change_files if kind == "cdc" else found.data_files
    if is_whole or location not in named:
        own = FileAction("", size=action.get("size"), partition_values=partition)
        own.stats = stats if is_whole else None
        file = data_file(log.storage, log.root, location, own, statistics=True)
        # A `remove` need not repeat them.
        earlier = named[location].partition if location in named else {}
        named[location] = replace(file, partition=file.partition or earlier)
    return Statistics([], location, partial(_values, partition, stats))


def _values(partition: dict[str, Any], stats: Any, path: Sequence[Column]) -> list[Any]:
    names = [name for column in path for name in column.stored_names[:1]]
    if len(names) < len(path):
        return []
    if isinstance(stats, str):
        with decoding("statistics of", names[0]):
            stats = json.loads(stats, parse_float=Decimal)
    found = [partition.get(names[0])]
    for end in ("minValues", "maxValues"):
        value = stats
        for name in (end, *names):
            value = value.get(name) if isinstance(value, dict) else None
        found.append(value)
    return found
