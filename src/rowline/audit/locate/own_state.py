"""Searches and clears what rowline itself keeps: the store, queues, dead letters and outboxes."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from rowline._core.errors import RowlineError
from rowline._core.worker import Worker
from rowline.audit.locate import raw_search
from rowline.audit.locate.event_erasing import ERASED, EventEraser
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.places import Cleanup, Kind, Place, Remedy, SearchedTable
from rowline.collector.delivery import state as delivery_state
from rowline.collector.delivery.outboxes import outbox_folders
from rowline.collector.delivery.state import DeadLetter, DeliveryState, Outcomes
from rowline.collector.queues import READ_EVENTS, embedded
from rowline.collector.queues.embedded import EmbeddedQueue
from rowline.facets.envelope import digest
from rowline.store import erasure
from rowline.store.database import Database
from rowline.store.kept_events import KeptEvent, all_kept_events

_ERASE = Remedy.of(Cleanup.ERASE)
_IN_LINEAGE = "lineage rests on it, as in the name of a table, a job or a user"
_PRUNE = Remedy.manual(
    "Rename the table or the job. `prune` keeps the latest run of each name, so only a new store "
    "is rid of the old one."
)
_DELETED = "in a free page, or in the write-ahead log"


class _MatchingEvents(NamedTuple):
    """The events in one file that mention somebody."""

    file: str
    kind: Kind
    events: Sequence[bytes]
    digests: Sequence[bytes]
    reason: str


class OwnState:
    def __init__(self, state: Path, store: Database | None, mentions: Mentions) -> None:
        self._store, self._mentions = store, mentions
        self._eraser = EventEraser(mentions)
        self.folders = [
            *([state.absolute()] if state.is_dir() else []),
            *outbox_folders(state.absolute()),
        ]

    @property
    def exists(self) -> bool:
        return bool(self._store or self._files())

    def described(self) -> list[str]:
        stores = [f"The store {self._store.name}"] if self._store else []
        queues = (each.file.parent for each in self._queues())
        return [*stores, *(f"The queue and the dead letters in {each}" for each in queues)]

    def places(self, table: SearchedTable) -> Iterator[Place]:
        held = [each for each in self._matching_events() if each.events]
        for file, kind, events, _, reason in held:
            stays = any(self._mentions.in_json(self._eraser.erased(x)) for x in events)
            remedy = Remedy.of_all([_ERASE, _PRUNE]) if stays else _ERASE
            yield Place(table, kind, file, remedy, len(events), _IN_LINEAGE if stays else reason)
        known = {each.file for each in held}
        if self._store and (alerts := self._in_alerts()):
            known.add(file := str(self._store.path or self._store.name))
            yield Place(table, "store", file, _ERASE, len(alerts), "in alerts")
        yield from self._in_bytes(table, known)
        yield from self._sinks(table, list({x for each in held for x in each.digests}))

    def erase(self) -> int:
        """Erase the values, and return how many events were changed.

        Files are compacted even if none was, since their free pages may hold deleted events.
        """
        count = 0
        # Queues come first, since their events may reach the store meanwhile.
        for queue in self._queues():
            for position, event in self._in_queue(queue):
                queue.replace(position, new := self._eraser.erased(event))
                count += new != event
            queue.compact()
        for _, own in self._delivery_states():
            for letter, event in self._in_dead_letters(own):
                reason = ERASED if self._mentions.in_text(letter.reason) else letter.reason
                new = self._eraser.erased(event) if self._mentions.in_json(event) else event
                own.replace_dead_letter(letter.id, reason, new)
                count += (reason, new) != (letter.reason, event)
            for sink, totals in own.totals().items():
                if self._mentions.in_text(totals.problem or ""):
                    own.record(sink, Outcomes(), ERASED)
            own.compact()
        if self._store:
            pairs = ((each, self._eraser.erased(each.body)) for each in self._in_store())
            if changed := [(old, new) for old, new in pairs if new != old.body]:
                erasure.replace_events(self._store, changed)
            if alerts := [x._replace(json=self._eraser.blanked(x.json)) for x in self._in_alerts()]:
                erasure.replace_alert_texts(self._store, alerts)
            if changed or alerts or self._store.path:
                erasure.compact(self._store)
            count += len(changed)
        return count

    def _matching_events(self) -> Iterator[_MatchingEvents]:
        if self._store:
            kept = self._in_store()
            file, keys = (
                str(self._store.path or self._store.name),
                [bytes.fromhex(x.digest) for x in kept],
            )
            yield _MatchingEvents(file, "store", [each.body for each in kept], keys, "in events")
        for queue in self._queues():
            events = [event for _, event in self._in_queue(queue)]
            yield _MatchingEvents(
                str(queue.file), "queue", events, list(map(digest, events)), "in events"
            )
        for path, own in self._delivery_states():
            events = [event for _, event in self._in_dead_letters(own)]
            yield _MatchingEvents(
                str(path), "queue", events, list(map(digest, events)), "in dead letters"
            )

    def _queues(self) -> Iterator[EmbeddedQueue]:
        for folder in (x for x in self.folders if (x / embedded.FILE_NAME).exists()):
            with closing(EmbeddedQueue(folder, 0)) as queue:
                yield queue

    def _delivery_states(self) -> Iterator[tuple[Path, DeliveryState]]:
        for file in filter(Path.exists, (each / delivery_state.FILE_NAME for each in self.folders)):
            with closing(DeliveryState(file.parent)) as own:
                yield file, own

    def _in_store(self) -> list[KeptEvent]:
        kept = all_kept_events(self._store) if self._store else ()
        return [each for each in kept if self._mentions.in_json(each.body)]

    def _in_alerts(self) -> list[erasure.AlertText]:
        texts = erasure.alert_texts(self._store) if self._store else ()
        return [each for each in texts if self._mentions.in_json(each.json)]

    def _in_queue(self, queue: EmbeddedQueue) -> list[tuple[int, bytes]]:
        return [each for each in queue.held_events() if self._mentions.in_json(each[1])]

    def _in_dead_letters(self, own: DeliveryState) -> Iterator[tuple[DeadLetter, bytes]]:
        for letter in own.dead_letters():
            with suppress(RowlineError):  # it has just been replayed; a bad file shows in its bytes
                event = own.dead_letter_event(letter.id)
                if self._mentions.in_json(event) or self._mentions.in_text(letter.reason):
                    yield letter, event

    def _files(self) -> list[Path]:
        databases = {file for folder in self.folders for file in folder.glob("*.db")}
        databases.update([self._store.path] if self._store and self._store.path else ())
        logs = (file.with_name(f"{file.name}-wal") for file in databases)
        return sorted(filter(Path.exists, [*databases, *logs]))

    def _in_bytes(self, table: SearchedTable, known: set[str]) -> Iterator[Place]:
        if not (files := [each for each in self._files() if str(each) not in known]):
            return
        own = self._store.path.name if self._store and self._store.path else ""
        with closing(Worker()) as worker:
            call = worker.call(raw_search.files_with, self._mentions, files)
            for file in call.results(time.monotonic() + threading.TIMEOUT_MAX / 2):
                name = file.name.removesuffix("-wal")
                if name in (own, embedded.FILE_NAME, delivery_state.FILE_NAME):
                    kind: Kind = "store" if name == own else "queue"
                    yield Place(table, kind, str(file), _ERASE, None, _DELETED)
                else:
                    remedy = Remedy.manual(f"`erase` does not rewrite {file}; delete it by hand.")
                    yield Place(table, "store", str(file), remedy)

    def _sinks(self, table: SearchedTable, digests: list[bytes]) -> Iterator[Place]:
        counts, past_digest_limit = Counter[str](), set[str]()
        parts = [digests[n : n + READ_EVENTS] for n in range(0, len(digests), READ_EVENTS)]
        for _, own in self._delivery_states() if digests else ():
            for sink, totals in own.totals().items():
                if not self._is_own_store(sink):
                    counts[sink] += sum(len(own.seen(sink, each)) for each in parts)
                    past_digest_limit.update(
                        [sink] * (totals.delivered > delivery_state.REMEMBERED_EVENTS)
                    )
        for sink in sorted({*+counts, *past_digest_limit}):
            reason = f"events with the value {'were' if counts[sink] else 'may have been'} sent"
            remedy = Remedy.manual(f"Have the value removed from the events that {sink} keeps.")
            yield Place(table, "sink", None, remedy, counts[sink] or None, f"{reason} to {sink}")

    def _is_own_store(self, sink: str) -> bool:
        is_default = sink == "store" or sink.startswith("store-")
        return bool(self._store and (is_default or sink == self._store.name))
