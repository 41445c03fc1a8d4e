"""What one commit did, described in the same way for every table format."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from pyroaring import BitMap64

from rowline.facets.names import DatasetName
from rowline.facets.schema import Schema, SchemaChange

Basis = Literal["row-id", "key", "files", "change-feed", "writer", "unknown"]
Kind = Literal["data", "maintenance", "backfill", "metadata", "rollback", "gap"]
Lifecycle = Literal["CREATE", "ALTER", "OVERWRITE", "TRUNCATE", "RENAME", "DROP"]
RowTracking = Literal["off", "supported", "enabled", "suspended"]


class RowIds(Struct, frozen=True):
    inserted: BitMap64
    updated: BitMap64
    deleted: BitMap64


class RowChanges(Struct, frozen=True, kw_only=True):
    """A count of None is not known, and `reason` says why. It never stands for zero."""

    basis: Basis
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    copied: int | None = None
    net_rows: int | None = None
    row_ids: RowIds | None = None
    row_version: int | None = None
    renumbered: bool = False
    reason: str | None = None
    rows_before: int | None = None
    changed_columns: dict[str, int] | None = None  # the updated rows in which each one changed


class CommitStamp(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The run that made a commit, as the writer recorded it in the commit's properties."""

    run_id: str
    job_namespace: str | None = None
    job_name: str | None = None

    @classmethod
    def read(cls, properties: Mapping[str, object]) -> "CommitStamp | None":
        if "openlineage.run-id" not in properties:
            return None
        run_id, namespace, name = (
            value if isinstance(value := properties.get(f"openlineage.{key}"), str) else None
            for key in ("run-id", "job-namespace", "job-name")
        )
        return cls(run_id=run_id, job_namespace=namespace, job_name=name) if run_id else None


class Writer(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    engine: str | None = None
    user: str | None = None
    application: str | None = None
    application_name: str | None = None
    query: str | None = None
    job: str | None = None
    job_name: str | None = None
    job_run: str | None = None
    notebook: str | None = None
    cluster: str | None = None
    stamp: CommitStamp | None = None


class FileCounts(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """Data files that entered and left the table. A new deletion vector moves no data file."""

    added: int
    removed: int
    added_bytes: int | None = None
    removed_bytes: int | None = None


class SourceTable(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The table that a commit cloned.

    `name` is spelled as in the commit: a catalog's name with dots, or FORMAT.`PATH`.
    """

    name: str
    version: str | None = None


class Commit(Struct, frozen=True, kw_only=True):
    """One entry in a table's history."""

    format: str
    location: str
    table_id: str | None
    version: str  # unique in the history, also for an entry that makes no version of the table
    table_version: str | None  # what a reader would time-travel to, to see its result
    parent_version: str | None
    committed_at: datetime
    operation: str | None
    kind: Kind
    rows: RowChanges = RowChanges(basis="unknown")
    schema: Schema | None = None
    schema_changes: tuple[SchemaChange, ...] = ()
    row_tracking: RowTracking | None = None
    writer: Writer = Writer()
    files: FileCounts | None = None
    file_format: str | None = None
    lifecycle: Lifecycle | None = None
    sequence_number: int | None = None
    branch: str | None = None
    source_version: str | None = None  # the version that was cherry-picked, restored or cloned
    source_table: SourceTable | None = None
    previous_name: DatasetName | None = None  # in the catalog, before a RENAME
