"""Reading back the events that the store keeps, byte for byte and in their order of arrival."""

import json
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rowline._core.address import Address
from rowline._core.times import event_time
from rowline.facets.envelope import Envelope, read_envelope
from rowline.facets.names import canonical_name
from rowline.store.database import Database
from rowline.store.names import name_key

_PAGE_EVENTS = 1000
_PAGE_BYTES = 8 << 20
_SIZES = """SELECT serial, length(body) AS size FROM store_events
    WHERE serial > :after AND serial <= :last ORDER BY serial LIMIT :most"""
_BODIES = """SELECT serial, digest, body FROM store_events
    WHERE serial > :after AND serial <= :last ORDER BY serial"""
_LAST = "SELECT coalesce(max(serial), 0) FROM store_events"
_NAMES = "SELECT name_id FROM store_spans WHERE table_id IN :ids"


def kept_events(
    url: str,
    table_ids: Collection[str] = (),
    since: datetime | None = None,
    until: datetime | None = None,
) -> Generator[bytes, None, None]:
    """The events of these tables and times, and all other events of their runs.

    Runs are kept whole, because a START without its ending would show in a catalog as running.
    Events that arrive meanwhile are left out, so that the result can be sent to the store itself.
    """
    with closing(Database(Address(url))) as database:
        with database.reading() as session:
            last = session.values(_LAST)[0]
            name_ids = set(session.values(_NAMES, ids=table_ids)) if table_ids else None
        if name_ids is None and not (since or until):
            yield from _read(database, last)
            return
        selection = _Selection(name_ids, since, until)
        runs = set()
        for event in _read(database, last):
            envelope = read_envelope(event)
            if (run := _run_id(envelope)) not in runs and selection.matches(event, envelope):
                runs.add(run)
        for event in _read(database, last) if runs else ():
            envelope = read_envelope(event)
            run = _run_id(envelope)
            if run in runs and (run or selection.matches(event, envelope)):
                yield event


class KeptEvent(NamedTuple):
    serial: int
    digest: str
    """Of the event as it arrived."""
    body: bytes


def all_kept_events(database: Database) -> Iterator[KeptEvent]:
    with database.reading() as session:
        last = session.values(_LAST)[0]
    return _read_with_keys(database, last)


@dataclass(frozen=True)
class _Selection:
    name_ids: set[str] | None
    """Every name that the tables ever had, or None for all tables."""
    since: datetime | None
    until: datetime | None

    def matches(self, event: bytes, envelope: Envelope) -> bool:
        names = (canonical_name(*name) for kind, *name in envelope.subjects if kind == "table")
        if self.name_ids is not None and self.name_ids.isdisjoint(map(name_key, names)):
            return False
        if not (self.since or self.until):
            return True
        time = event_time(json.loads(event, parse_int=float)["eventTime"])
        return (self.since or time) <= time <= (self.until or time)


def _run_id(envelope: Envelope) -> str | None:
    return next((subject[1] for subject in envelope.subjects if subject[0] == "run"), None)


def _read(database: Database, last: int) -> Iterator[bytes]:
    return (each.body for each in _read_with_keys(database, last))


def _read_with_keys(database: Database, last: int) -> Iterator[KeptEvent]:
    """Each page has its own transaction, so that a slow sink holds up no cleaning of the store."""
    after = 0
    while True:
        with database.reading() as session:
            end, size = after, 0
            for row in session.rows(_SIZES, after=after, last=last, most=_PAGE_EVENTS):
                if size < _PAGE_BYTES:
                    end, size = row.serial, size + row.size
            rows = session.rows(_BODIES, after=after, last=end)
        if end == after:
            return
        yield from (KeptEvent(x.serial, x.digest, zlib.decompress(x.body)) for x in rows)
        after = end
