"""A reported commit as the facts that the store keeps."""

from collections.abc import Iterator

import msgspec

from rowline._core.text import hash_key, storable
from rowline._core.times import to_millis
from rowline.facets.commit_record import CommitRecord
from rowline.facets.events import Json
from rowline.facets.fields import part, text
from rowline.store.facts import ColumnChange, CommitFacts, CommitMetadata, Counts
from rowline.store.reading.aspects import column_names

_COMMIT_FIELDS = ("format", "parent_version", "operation", "kind", "source_version", "row_tracking")
_REPLACING = ("CREATE", "OVERWRITE", "TRUNCATE")
_WRITER_FIELDS = ("user", "engine", "application", "job_run", "query", "notebook")


def table_key(commit: CommitRecord | None) -> str | None:
    return hash_key("uuid", storable(commit.table_id)) if commit and commit.table_id else None


def commit_facts(
    name_id: str, commit: CommitRecord, facets: Json, *, from_log: bool
) -> CommitFacts:
    """`from_log` says that the event was made from the table's log, so it has the commit's time."""
    stamp = commit.writer.stamp
    texts = {name: getattr(commit, name) for name in _COMMIT_FIELDS}
    texts |= {name: getattr(commit.writer, name) for name in _WRITER_FIELDS}
    if stamp:
        texts.update(
            stamp=stamp.run_id, stamp_namespace=stamp.job_namespace, stamp_job=stamp.job_name
        )
    change = text(part(facets, "lifecycleStateChange"), "lifecycleStateChange")
    files = commit.files if commit.format == "iceberg" else None
    metadata = CommitMetadata(
        lifecycle=change if from_log and change in _REPLACING else None,
        file_counts=(files.added, files.removed) if files else None,
        version=storable(commit.version),
        uuid=table_key(commit),
        sequence_number=commit.sequence_number,
        table_version=_table_version(commit, facets),
        changes=tuple(_changes(commit, facets)),
        **{name: _text(value) for name, value in texts.items()},
    )
    numbers = commit.inserted, commit.updated, commit.deleted, commit.copied, commit.net_rows
    counts = Counts(
        *(_text(commit.basis), *numbers, _text(commit.reason)),
        *(commit.rows_before, commit.renumbered, _changed_columns(commit)),
    )
    # No log records a gap, a rename or a drop, so their time is only when a watcher noticed them.
    noticed = commit.kind == "gap" or ("+" in commit.version and change in ("RENAME", "DROP"))
    time = to_millis(commit.committed_at)
    file_count = commit.files.added + commit.files.removed if commit.files else None
    return CommitFacts(name_id, time, from_log and not noticed, metadata, counts, file_count)


def _table_version(commit: CommitRecord, facets: Json) -> str | None:
    """The main line's version after the commit: None if it has not moved, and empty if unknown."""
    if commit.kind == "gap":
        return ""
    if commit.branch not in (None, "main"):
        return None
    if "+" not in commit.version:
        return storable(commit.version)
    # A commit with no version of its own, such as a rollback, may still move the table.
    version = text(part(facets, "version"), "datasetVersion")
    return None if commit.format == "delta" or version == commit.parent_version else version or ""


def _changed_columns(commit: CommitRecord) -> str | None:
    if commit.changed_columns is None:
        return None
    counts = {storable(name): count for name, count in commit.changed_columns.items()}
    return msgspec.json.encode(counts).decode()


def _text(value: str | None) -> str | None:
    return storable(value) if value else None


def _changes(commit: CommitRecord, facets: Json) -> Iterator[ColumnChange]:
    changes = [
        ColumnChange(
            each.change, storable(each.column), each.field_id, _text(each.before), _text(each.after)
        )
        for each in commit.schema_changes
        if each.column
    ]
    yield from changes
    renamed = {each.column: each for each in changes if each.change == "rename" and each.before}
    if not renamed:
        return
    added = {each.column for each in changes if each.change == "add"}
    # Parents come before their fields, so each path's old parent is known by the time it is met.
    old_paths: dict[str, str] = {}
    for path in dict.fromkeys([*column_names(facets), *renamed]):
        change = renamed.get(path)
        leaf = change.after if change and change.after else path.rpartition(".")[2]
        parent = path.removesuffix(leaf)
        old = old_paths.get(parent, parent) + ((change and change.before) or leaf)
        if old != path and path not in added:
            old_paths[path + "."] = old + "."
            yield ColumnChange("move", path, None, old, path, implied=True)
