"""The versions that runs read and wrote, as writing/versions.py has settled them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rowline.store.facts import Version
from rowline.store.records import VersionBasis
from rowline.store.session import Session
from rowline.store.spans import span_at

_USES = f"""
    SELECT a.run_id, a.side, a.name_id, s.table_id, a.time, a.certain,
        a.version, a.version_basis, a.committed_at
    FROM store_accesses a CROSS JOIN store_spans s
    WHERE a.run_id IN :ids AND {span_at("s", "a.name_id", "a.time")}
        AND coalesce(a.version_basis, '') <> 'unused'
    ORDER BY a.run_id, a.side, a.name_id, a.place"""


class TableUse(NamedTuple):
    """A run's read or write of a table under one name. Only a read has more than one version."""

    name_id: str
    table_id: str
    time: int
    certain: bool
    versions: tuple[Version, ...]


def load(session: Session, run_ids: Iterable[str]) -> dict[tuple[str, str], dict[str, TableUse]]:
    """By run id and side, and then by name id."""
    found: dict[tuple[str, str], dict[str, TableUse]] = defaultdict(dict)
    for run_id, side, name_id, table_id, time, certain, *rest in session.rows(_USES, ids=run_ids):
        earlier = found[run_id, side].get(name_id)
        versions = tuple(dict.fromkeys([*(earlier.versions if earlier else ()), Version(*rest)]))
        found[run_id, side][name_id] = TableUse(name_id, table_id, time, bool(certain), versions)
    return found


def feeding_versions(source: TableUse, target: TableUse | None) -> list[Version]:
    """The source's versions. One that is the target's own, or is newer, becomes unknown."""
    if not target:
        return list(source.versions)
    written = target.versions[0]

    def forwards(read: Version) -> bool:
        if read.committed_at and written.committed_at and read.committed_at > written.committed_at:
            return False
        return not (source.table_id == target.table_id and read.version == written.version)

    return list(dict.fromkeys(each if forwards(each) else Version() for each in source.versions))


def shown_basis(version: Version) -> VersionBasis | None:
    assert version.basis != "unused", "such a use is not loaded"
    return version.basis
