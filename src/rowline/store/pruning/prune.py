"""Prunes the store in short transactions, so that new events go on arriving, and a kill is safe."""

import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from rowline._core.address import Address
from rowline.store import horizon as horizons
from rowline.store.alerting import fired, unchecked
from rowline.store.database import Database
from rowline.store.pruning import identities, pins, removal
from rowline.store.pruning.selection import OldEvent, Selection
from rowline.store.times import BEGINNING
from rowline.store.writing import batch

EVENTS_IN_A_PASS = 200_000
"""A long history is pruned in several passes, each to a later time, which bounds the memory."""
_PAGE_EVENTS = 2_000
_PAGE_BYTES = 4 << 20

_NTH_TIME = """SELECT time FROM store_events WHERE time >= :since AND time < :before
    ORDER BY time LIMIT 1 OFFSET :most"""
_PAGE = """FROM store_events WHERE (time, serial) < (:time, :serial) AND serial + 0 <= :last
    ORDER BY time DESC, serial DESC LIMIT :most"""
_LATE_EVENT = "SELECT 1 FROM store_events WHERE serial > :last AND time + 0 < :horizon LIMIT 1"
_LAST_EVENT = "SELECT serial, digest FROM store_events ORDER BY serial DESC LIMIT 1"


class PrunedEvents(NamedTuple):
    events: int = 0
    kept: int = 0
    """The old events that are still needed."""


@dataclass(frozen=True)
class Pruning:
    url: str
    dry_run: bool = False
    should_stop: Callable[[], bool] = lambda: False
    landmarks: Collection[str] = ()
    """The digests of events by which a collector knows that the store has not been replaced."""

    def run(self, before: int) -> PrunedEvents:
        """Remove the events before this time that no question about a later time needs."""
        total, horizon = PrunedEvents(), BEGINNING
        with closing(Database(Address(self.url))) as database:
            while horizon != before and not self.should_stop():
                with database.reading() as session:
                    period = {"since": horizon + 1, "before": before}
                    if not session.rows(_NTH_TIME, since=BEGINNING, before=before, most=0):
                        break
                    ends = session.values(_NTH_TIME, most=EVENTS_IN_A_PASS, **period)
                horizon = before if self.dry_run else min(ends, default=before)
                done = self._pass(database, horizon)
                total = PrunedEvents(total.events + done.events, done.kept)
        return total

    def _pass(self, database: Database, horizon: int) -> PrunedEvents:
        transaction = database.reading if self.dry_run else database.writing
        if not self.dry_run:
            # From here on, what has been concluded about the time before it stays as it is.
            with transaction() as session:
                horizons.advance(session, horizon)
        with database.reading() as session:
            [last] = session.rows(_LAST_EVENT)
            pinned = pins.find(session, horizon)
            claims = identities.find(session, horizon, pinned.table_ids)
        selection = Selection(horizon, pinned, claims, {last.digest, *self.landmarks})
        removed = kept = 0
        reports = removal.Reports()
        # The pins know nothing of the events that arrive from now on, so those wait for next time.
        for page in _pages(database, horizon, last.serial):
            if self.should_stop():
                return PrunedEvents(removed, kept)
            with transaction() as session:
                decision = selection.decide(session, page)
                if not self.dry_run:
                    removal.remove(session, decision)
            removed, kept = removed + len(decision.removed), kept + len(decision.kept)
            reports.add(decision)
        if not self.dry_run:
            with transaction() as session:
                # An old event that has arrived meanwhile may have reported any of them again.
                if not session.rows(_LATE_EVENT, last=last.serial, horizon=horizon):
                    reports.remove_unreported(session, horizon)
                changed = identities.forget_tables(session, claims.names_to_replay)
                batch.update_tables(session, changed)
                unchecked.prune(session, horizon)
                fired.prune(session, horizon)
        return PrunedEvents(removed, kept)


def _pages(database: Database, horizon: int, last: int) -> Iterator[list[OldEvent]]:
    """The events before the horizon, newest first, and then an empty page."""
    place = {"time": horizon, "serial": 0}
    while True:
        with database.reading() as session:
            count, size, following = 0, 0, place
            query = f"SELECT time, serial, length(body) AS size {_PAGE}"
            for row in session.rows(query, most=_PAGE_EVENTS, last=last, **place):
                if size < _PAGE_BYTES:
                    count, size = count + 1, size + row.size
                    following = {"time": row.time, "serial": row.serial}
            query = f"SELECT digest, time, body {_PAGE}"
            rows = session.rows(query, most=count, last=last, **place)
        yield [OldEvent(x.digest, x.time, batch.read(zlib.decompress(x.body))) for x in rows]
        if not rows:
            return
        place = following
