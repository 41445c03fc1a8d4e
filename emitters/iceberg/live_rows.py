"""How many rows a snapshot has, from its metadata alone."""

from rowline._core.errors import UnknowableError
from rowline.emitters.iceberg.deletes import is_vector
from rowline.emitters.iceberg.manifests import ManifestFile, Manifests
from rowline.emitters.iceberg.metadata import Snapshot
from rowline.emitters.protocol.change import total


def live_rows(manifests: Manifests, snapshot: Snapshot | None) -> int | None:
    """None where only data files or delete files could tell, or where the counts disagree."""
    if snapshot is None:
        return 0
    try:
        listed = [each for each in manifests.of(snapshot) if each.live_files != 0]
        data = [each for each in listed if not each.holds_deletes]
        held = total([each.live_rows for each in data])
        if held is None or held < 0 or snapshot.count("total-records") not in (None, held):
            return None
        if not (deletes := [each for each in listed if each.holds_deletes]):
            return held
        # Before V3 there are no deletion vectors, and no other delete says how many rows it hits.
        if snapshot.first_row_id is None or snapshot.count("total-equality-deletes"):
            return None
        masked = _masked_rows(manifests, data, deletes)
        return None if masked is None or masked > held else held - masked
    except UnknowableError:
        return None


def _masked_rows(
    manifests: Manifests, data: list[ManifestFile], deletes: list[ManifestFile]
) -> int | None:
    """A vector can outlive its data file, so the summary's total of deletes may be too high."""
    found = manifests.live(deletes)
    vectors = {each.target: each for each in found if is_vector(each)}
    if len(vectors) != len(found):
        return None
    return sum(
        vectors[key].record_count
        for files in (manifests.read(each).files for each in data)
        for key in vectors.keys() & files.keys()
        for file in files[key]
        if file.sequence_number <= vectors[key].sequence_number
    )
