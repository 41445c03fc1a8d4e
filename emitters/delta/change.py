"""Describes one Delta commit as a `Change`, for the row diff."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from rowline._core.errors import decoding
from rowline.emitters.delta.actions import Actions, FileAction
from rowline.emitters.delta.bounds import bounds
from rowline.emitters.delta.commit_info import CommitInfo
from rowline.emitters.delta.deletion_vector import read_vector
from rowline.emitters.delta.snapshot import Definition, Pair, resolve
from rowline.emitters.protocol.change import Change, DataFile, FileChange, Totals
from rowline.emitters.storage import Storage
from rowline.facets.commit import Kind, Lifecycle, RowChanges

IDS_NOT_PRESERVED = "the writer did not promise to keep row ids, and none carried over"

_CHANGES_ROWS = ("WRITE", "MERGE", "UPDATE", "DELETE", "TRUNCATE", "STREAMING UPDATE", "COPY INTO")


def commit_change(
    storage: Storage,
    root: str,
    version: int,
    actions: Actions,
    touched: Mapping[str, Pair],
    definitions: tuple[Definition, Definition],
    incomplete_reason: str | None,
    rows_before: int | None,
) -> Change:
    info = CommitInfo(actions)
    # A file can store ids only if it took them over from another file. That needs a remove in
    # the commit that wrote it, and a file that comes back keeps that commit's version.
    appends = all(before is None for before, _ in touched.values())

    def side(location: str, action: FileAction | None) -> DataFile | None:
        fresh = appends and action is not None and action.default_row_commit_version == version
        if action is None:
            return None
        return data_file(storage, root, location, action, fresh, actions.statistics)

    metrics: list[Callable[[Totals], RowChanges | None]] = [info.writer_metrics]
    feed = [data_file(storage, root, resolve(root, f.path), f) for f in actions.change_files]
    if feed:
        metrics.insert(0, partial(_change_feed, storage, feed))
    is_sure = _new_ids_mean_new_rows(info, version, touched)
    keeps_ids = all(each.layout.lineage for each in definitions) and is_sure
    written = (
        new.base_row_id
        for old, new in touched.values()
        if new and not old and new.default_row_commit_version == version
        if new.base_row_id is not None and new.data_change is not False
    )
    return Change(
        files=[
            FileChange(side(location, before), side(location, after))
            for location, (before, after) in touched.items()
        ],
        before=definitions[0].layout,
        after=definitions[1].layout,
        row_version=version,
        rearranges=_rearranges(actions),
        ids_in_doubt=None if is_sure else IDS_NOT_PRESERVED,
        incomplete_reason=incomplete_reason,
        writer_metrics=metrics,
        portable=True,
        change_files=feed,
        first_new_id=min(written, default=None) if keeps_ids or appends else None,
        overwrites_some=info.overwrites_by_condition(),
        rows_before=rows_before,
    )


def data_file(
    storage: Storage,
    root: str,
    location: str,
    action: FileAction,
    fresh: bool = False,
    statistics: bool = False,
) -> DataFile:
    vector = action.deletion_vector
    return DataFile(
        location,
        # Some writers leave the rows of a deletion vector out of `numRecords`.
        record_count=None if vector else action.num_records,
        unverified_count=action.num_records,
        spark_calendar=True,
        size=action.size,
        first_row_id=action.base_row_id,
        row_version=action.default_row_commit_version,
        fresh=fresh,
        deleted=partial(read_vector, storage, root, vector, location) if vector else None,
        deleted_count=vector.cardinality if vector else None,
        partition={name: text or None for name, text in (action.partition_values or {}).items()},
        bounds=partial(bounds, action) if statistics else None,
    )


def _rearranges(actions: Actions) -> bool:
    files = (*actions.adds, *actions.removes)
    return bool(files) and all(file.data_change is False for file in files)


def _new_ids_mean_new_rows(info: CommitInfo, version: int, touched: Mapping[str, Pair]) -> bool:
    if info.promises_row_ids():
        return True
    if info.overwrites():
        # Spark keeps the ids of the rows that a replaceWhere copies, though it does not say so.
        spark = (info.writer().engine or "").startswith(("Apache-Spark", "Databricks"))
        return spark or not info.overwrites_by_condition()
    # A restore writes nothing: it brings back old files, with the ids that they had.
    return all(
        after.default_row_commit_version != version for _, after in touched.values() if after
    )


def _change_feed(storage: Storage, files: Sequence[DataFile], totals: Totals) -> RowChanges | None:
    from rowline.emitters.files.data_files import open_data_file

    counts: Counter[str] = Counter()
    for file in files:
        with open_data_file(storage, file) as reader, decoding("change file", file.location):
            for _, batch in reader.batches(["_change_type"], None):
                for each in batch.column("_change_type").value_counts().to_pylist():
                    counts[each["values"]] += each["counts"]
    if counts["update_preimage"] != counts["update_postimage"]:
        return None
    inserted, updated = counts["insert"], counts["update_postimage"]
    return RowChanges(
        basis="change-feed",
        inserted=inserted,
        updated=updated,
        deleted=counts["delete"],
        copied=None if totals.arrived is None else totals.arrived - inserted - updated,
    )


def kind(info: CommitInfo, actions: Actions, touched: Mapping[str, Pair]) -> Kind:
    if info.verb == "RESTORE":
        return "rollback"
    renumbers = (
        before and after and (before.base_row_id is None) != (after.base_row_id is None)
        for before, after in touched.values()
    )
    if "BACKFILL" in info.verb or (_rearranges(actions) and all(renumbers)):
        return "backfill"
    if _rearranges(actions) or info.verb.startswith(("VACUUM", "OPTIMIZE", "REORG")):
        return "maintenance"
    if touched or (info.verb in _CHANGES_ROWS and not (actions.metadata or actions.protocol)):
        return "data"
    return "metadata"


def lifecycle(info: CommitInfo, version: int, emptied: bool) -> Lifecycle | None:
    """`emptied` says that no file of the version before is left."""
    if version == 0:
        return "CREATE"
    if info.verb == "TRUNCATE":
        return "TRUNCATE"
    return "OVERWRITE" if info.overwrites() and emptied else None
