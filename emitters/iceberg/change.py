"""The files that differ between two snapshots, found without opening the manifests they share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rowline._core.errors import damaged
from rowline.emitters.iceberg.deletes import Deletes, is_lone_vector
from rowline.emitters.iceberg.manifests import (
    EQUALITY_DELETES,
    UNKNOWN_COUNT,
    ContentFile,
    ManifestFile,
    Manifests,
)
from rowline.emitters.iceberg.metadata import Snapshot
from rowline.emitters.protocol.change import DataFile, FileChange, total

_Pair = tuple[ContentFile | None, ContentFile | None]


def changed_files(
    manifests: Manifests, deletes: Deletes, before: Snapshot | None, after: Snapshot | None
) -> tuple[list[FileChange], list[ContentFile]]:
    """The changes, and the files of any content that are no longer in the table."""
    old, new = manifests.of(before), manifests.of(after)
    shared = set(old) & set(new)

    def differing(holds_deletes: bool) -> list[_Pair]:
        sides = (
            manifests.live(m for m in side if m.holds_deletes == holds_deletes and m not in shared)
            for side in (old, new)
        )
        return _pair(*sides)

    pairs, delete_pairs = differing(False), differing(True)
    if after and (before is None or before.snapshot_id == after.parent_snapshot_id):
        _check_lists(before, after, old, new, pairs)
    miscounted = _miscounted(manifests, before, after, pairs)
    changed_deletes = [one or other for one, other in delete_pairs if not (one and other)]
    untouched = [each for each in new if each in shared and not each.holds_deletes]
    pairs += [
        (f, f) for f in _files_hit(manifests, deletes, untouched, filter(None, changed_deletes))
    ]

    old_deletes, new_deletes = ([m for m in side if m.holds_deletes] for side in (old, new))
    appends = (
        after and after.operation == "append" and all(was is None or now for was, now in pairs)
    )
    changes = []
    for was, now in pairs:
        if was and now and not changed_deletes and was.first_row_id == now.first_row_id:
            continue
        deletes_before = deletes.applying(was, old_deletes) if was else []
        deletes_after = deletes.applying(now, new_deletes) if now else []
        if (
            was
            and now
            and was.first_row_id == now.first_row_id
            and set(deletes_before) == set(deletes_after)
        ):
            continue
        fresh = bool(appends and after and now and now.snapshot_id == after.snapshot_id and not was)
        changes.append(
            FileChange(
                _data_file(deletes, was, deletes_before, False, miscounted),
                _data_file(deletes, now, deletes_after, fresh, miscounted),
            )
        )
    return changes, [was for was, now in (*pairs, *delete_pairs) if was and not now]


def _pair(old: Iterable[ContentFile], new: Iterable[ContentFile]) -> list[_Pair]:
    """A rewritten manifest lists the same files again. One file can even be listed twice."""

    def keyed(files: Iterable[ContentFile]) -> dict[tuple[object, ...], ContentFile]:
        repeats: Counter[tuple[object, ...]] = Counter()
        result: dict[tuple[object, ...], ContentFile] = {}
        for file in files:
            key: tuple[object, ...] = (file.key, file.offset, file.sequence_number)
            if key in result:
                repeats[key] += 1
                key = (*key, repeats[key])
            result[key] = file
        return result

    was, now = keyed(old), keyed(new)
    return [(was.get(key), now.get(key)) for key in was | now]


def _files_hit(
    manifests: Manifests,
    deletes: Deletes,
    listed: Sequence[ManifestFile],
    changed: Iterable[ContentFile],
) -> list[ContentFile]:
    """The data files in these manifests that the changed deletes may reach."""
    equalities, targets = [], set[str | None]()
    for delete in changed:
        if delete.content == EQUALITY_DELETES:
            equalities.append(delete)
        elif listed:
            targets.update(deletes.targets(delete))
    if equalities:
        return [
            file
            for file in manifests.live(listed)
            if file.key in targets or any(deletes.reaches(d, file) for d in equalities)
        ]
    found = []
    for each in listed if targets else ():
        files = manifests.read(each).files
        found += [file for key in sorted(targets & files.keys(), key=str) for file in files[key]]
    return found


def _data_file(
    deletes: Deletes,
    file: ContentFile | None,
    applying: Sequence[ContentFile],
    fresh: bool,
    miscounted: bool,
) -> DataFile | None:
    if file is None:
        return None
    if miscounted:
        file = file._replace(record_count=UNKNOWN_COUNT)
    return deletes.table.data_file(
        file,
        fresh=fresh and not file.stores_ids,
        deleted=deletes.reader(file, applying) if applying else None,
        deleted_count=applying[0].record_count if is_lone_vector(applying) else None,
    )


def _miscounted(
    manifests: Manifests, before: Snapshot | None, after: Snapshot | None, pairs: Sequence[_Pair]
) -> bool:
    """Whether the metadata contradicts itself on row counts, so that only footers count."""
    old, new = manifests.of(before), manifests.of(after)
    if any(
        manifests.read(each).miscounted for each in set(old) ^ set(new) if not each.holds_deletes
    ):
        return True
    if after and after.parent_snapshot_id == (before and before.snapshot_id):
        added = sum(now.record_count for was, now in pairs if now and not was)
        if (stated := after.count("added-records")) not in (None, added):
            return True
        if stated is not None and after.operation == "append" and all(now for _, now in pairs):
            return False
    # The files that leave, or lose rows, were counted by whichever writer added them.
    for snapshot, listed in ((before, old), (after, new)):
        rows = total([each.live_rows for each in listed if not each.holds_deletes])
        if snapshot and rows is not None and snapshot.count("total-records") not in (None, rows):
            return True
    return False


def _check_lists(
    before: Snapshot | None,
    after: Snapshot,
    old: Sequence[ManifestFile],
    new: Sequence[ManifestFile],
    pairs: Sequence[_Pair],
) -> None:
    """A manifest list that lost rows would read as a mass delete, and then a mass insert.

    Some writers get a summary's totals wrong, and some its counts, so both must disagree.
    """
    added, removed = after.count("added-data-files") or 0, after.count("deleted-data-files") or 0
    if sum((now is not None) - (was is not None) for was, now in pairs) == added - removed:
        return
    for snapshot, listed in ((after, new), (before, old)):
        counts = [each.live_files for each in listed if not each.holds_deletes]
        stated = snapshot.count("total-data-files") if snapshot else None
        found = sum(count or 0 for count in counts)
        if snapshot and stated is not None and None not in counts and found < stated:
            cause = f"it has {found} data files, and its snapshot's summary says {stated}"
            raise damaged("manifest list", snapshot.manifest_list or "", cause)
