"""Which events and commits the store holds, for those who look for what it has lost."""

from collections.abc import Collection
from typing import NamedTuple

from rowline._core.address import Address
from rowline._core.text import hash_key, storable
from rowline.facets.names import canonical_name, dataset_name
from rowline.store.database import Database
from rowline.store.horizon import pruned_before
from rowline.store.names import name_key
from rowline.store.queries import gaps, nodes, surroundings
from rowline.store.records import Gap, Node
from rowline.store.times import BEGINNING
from rowline.store.writing.identity import anchor_id_of


class StoredCommit(NamedTuple):
    version: str
    parent_version: str | None
    time_ms: int


class StoredEvent(NamedTuple):
    serial: int
    digest: str


class StoreContents:
    def __init__(self, url: str) -> None:
        self._database = Database(Address(url))

    @property
    def pruned_before(self) -> int | None:
        """What was made before this time, in milliseconds, may be missing on purpose."""
        with self._database.reading() as session:
            time = pruned_before(session)
        return None if time == BEGINNING else time

    def close(self) -> None:
        self._database.close()

    def table(self, location: str, table_id: str | None) -> Node | None:
        """The table that has this id in its log. Another may have had the location before it."""
        anchor_id = anchor_id_of(*_table_keys(location, table_id))
        query = "SELECT table_id FROM store_spans WHERE name_id = :id ORDER BY since DESC LIMIT 1"
        with self._database.reading() as session:
            found = nodes.load(session, session.values(query, id=anchor_id))
        return next(iter(found.values()), None)

    def has_commit(self, location: str, table_id: str | None, version: str) -> bool:
        """It goes by the table's id, since a table that is made again has the same versions."""
        name_id, uuid = _table_keys(location, table_id)
        query = "SELECT 1 FROM store_history WHERE twin_id = :id"
        with self._database.reading() as session:
            return bool(session.rows(query, id=hash_key(uuid or name_id, storable(version))))

    def gaps(self, table: Node, since: int | None = None) -> list[Gap]:
        with self._database.reading() as session:
            return gaps.of_table(session, table, since=since)

    def all_gaps(self) -> list[Gap]:
        with self._database.reading() as session:
            tables = nodes.load(session, surroundings.tables_with_commits(session)).values()
        return [gap for table in nodes.ordered(tables) for gap in self.gaps(table)]

    def oldest_commit(self, table: Node) -> StoredCommit | None:
        """The table's first commit in the time that has not been pruned."""
        with self._database.reading() as session:
            row = gaps.oldest_commit(session, table.id)
        return StoredCommit(row.version, row.parent_version, row.time) if row else None

    def is_pruned(self, time_ms: int) -> bool:
        return time_ms < (self.pruned_before or BEGINNING)

    def events(self, digests: Collection[bytes]) -> set[bytes]:
        """Those of the digests whose events the store has."""
        query = "SELECT digest FROM store_events WHERE digest IN :ids"
        with self._database.reading() as session:
            return set(map(bytes.fromhex, session.values(query, ids=(d.hex() for d in digests))))

    def newest_event(self) -> StoredEvent | None:
        query = "SELECT serial, digest FROM store_events ORDER BY serial DESC LIMIT 1"
        with self._database.reading() as session:
            return next(map(StoredEvent._make, session.rows(query)), None)

    def has_gone_back(self, known: StoredEvent) -> bool:
        """Whether it is now an older or another store than the one whose newest event was `known`.

        Pruning may have removed that event, but only once there is a newer one.
        """
        query = """SELECT serial, digest FROM store_events WHERE serial >= :serial
            ORDER BY serial LIMIT 1"""
        with self._database.reading() as session:
            found = next(map(StoredEvent._make, session.rows(query, serial=known.serial)), None)
        was_pruned = self.pruned_before is not None and found and found.serial > known.serial
        return found != known and not was_pruned


def _table_keys(location: str, table_id: str | None) -> tuple[str, str | None]:
    """The ids under which the store keeps a table's name and its own id."""
    uuid = hash_key("uuid", storable(table_id)) if table_id else None
    return name_key(canonical_name(*dataset_name(location))), uuid
