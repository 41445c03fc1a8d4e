"""The actions of the Delta protocol, with the fields that row lineage needs."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rowline._core.errors import decoding

_VECTOR_FILE = re.compile(r"(^|/)deletion_vector_[0-9a-f-]{36}\.bin$")
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class DeletionVector(Struct, frozen=True, rename="camel"):
    storage_type: str
    path_or_inline_dv: str
    size_in_bytes: Count
    cardinality: Count
    offset: Count | None = None


class FileAction(Struct, rename="camel", gc=False):
    """An `add`, a `remove` or a `cdc`."""

    path: str
    data_change: bool | None = True
    size: int | None = None
    partition_values: dict[str, str | None] | None = None
    deletion_vector: DeletionVector | None = None
    base_row_id: Count | None = None
    default_row_commit_version: Count | None = None
    stats: str | None = None
    num_records: int | None = None  # taken out of `stats`, which is then dropped

    def vector_id(self) -> tuple[str, str, int | None] | None:
        vector = self.deletion_vector
        return (vector.storage_type, vector.path_or_inline_dv, vector.offset) if vector else None


class Metadata(Struct, rename="camel"):
    id: str | None = None
    schema_string: str | None = None
    configuration: dict[str, str | None] | None = None


class Protocol(Struct, rename="camel"):
    min_reader_version: int
    min_writer_version: int = 0
    reader_features: list[str] | None = None
    writer_features: list[str] | None = None


class _Sidecar(Struct):
    path: str


class Action(Struct, rename="camel"):
    add: FileAction | None = None
    remove: FileAction | None = None
    cdc: FileAction | None = None
    meta_data: Metadata | None = None
    protocol: Protocol | None = None
    commit_info: Any = None
    txn: dict[str, Any] | None = None
    sidecar: _Sidecar | None = None


class _Stats(Struct, rename="camel"):
    num_records: Count | None = None


@dataclass
class Actions:
    """The actions of one log file. Their order in it means nothing."""

    adds: list[FileAction] = field(default_factory=list)
    removes: list[FileAction] = field(default_factory=list)
    change_files: list[FileAction] = field(default_factory=list)
    sidecars: list[str] = field(default_factory=list)
    metadata: Metadata | None = None
    protocol: Protocol | None = None
    commit_info: dict[str, Any] = field(default_factory=dict)
    app_id: str | None = None
    digest: int | None = None  # of the file's bytes
    statistics: bool = False  # whether adds keep their `stats`

    def extend(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if action.add:
                self.adds.append(_slim(action.add, self.statistics))
            # DROP FEATURE removes deletion vectors' own files, only so that VACUUM deletes them.
            if action.remove and not _VECTOR_FILE.search(action.remove.path):
                self.removes.append(_slim(action.remove))
            if action.cdc:
                self.change_files.append(action.cdc)
            if action.sidecar:
                self.sidecars.append(action.sidecar.path)
            if action.txn and isinstance(app_id := action.txn.get("appId"), str):
                self.app_id = app_id
            if isinstance(action.commit_info, dict):
                self.commit_info = action.commit_info
            self.metadata = action.meta_data or self.metadata
            self.protocol = action.protocol or self.protocol

    def drop_removed_adds(self) -> None:
        """A log compaction may keep the `add` of a file that a later one of its commits removed."""
        removed = {(each.path, each.vector_id()) for each in self.removes}
        self.adds = [each for each in self.adds if (each.path, each.vector_id()) not in removed]


_LINES = msgspec.json.Decoder(Action)
_STATS = msgspec.json.Decoder(_Stats)


def parse_actions(data: bytes, location: str, statistics: bool = False) -> Actions:
    actions = Actions(digest=zlib.crc32(data), statistics=statistics)
    with decoding("log file", location):
        lines = _LINES.decode_lines(data)
        if not lines:
            raise ValueError("it is empty")
        actions.extend(lines)
    return actions


def _slim(action: FileAction, keeps_stats: bool = False) -> FileAction:
    if action.stats:
        try:
            action.num_records = _STATS.decode(action.stats).num_records
        except msgspec.DecodeError:
            # Statistics are optional, and some writers put NaN in them. The footer has the count.
            action.num_records = None
    action.stats = action.stats if keeps_stats else None
    return action
