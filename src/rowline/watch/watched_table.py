"""Following one table: its commits are queued as events, and only then is its cursor saved."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from rowline._core.errors import OUT_OF_MEMORY, FileGoneError, RowlineError
from rowline._core.times import from_millis, now_millis, to_millis
from rowline.emitters.catalogs import CatalogTable
from rowline.emitters.diff.key import Key, UnusedKeyNotice
from rowline.emitters.protocol.emitter import Entry, Follower, installed, load_failures
from rowline.emitters.protocol.follower import Cursor, Start, TableGone, TableReplaced
from rowline.emitters.storage import Storage
from rowline.emitters.tables.table import resolve
from rowline.evidence.chain import Chain
from rowline.evidence.folder import CapturedValues, EvidenceFolder, KnownRecord
from rowline.evidence.reader import EvidenceReader
from rowline.evidence.table import TableFolder
from rowline.facets.commit import Commit, Lifecycle, RowChanges
from rowline.facets.commit_events import commit_events, commit_run_id
from rowline.facets.names import parse_alias
from rowline.watch.capture import ValueCapture
from rowline.watch.cursors import Cursors, TableProgress
from rowline.watch.rules import TableRules, values_for
from rowline.watch.sources import CatalogSource, TableSource, root_of

SLICE_SECONDS = 0.5
LARGE_DIFF_BYTES = 64 << 20

log = structlog.get_logger()


@dataclass(frozen=True)
class WatchContext:
    """What all of a watcher's tables share."""

    put: Callable[[Sequence[bytes]], object]  # returns once the events are durable
    cursors: Cursors
    evidence: EvidenceFolder
    evidence_location: str
    rules: TableRules
    namespace: str
    allow_roots: Sequence[str]
    # Only two large diffs run at once, to bound memory.
    large_diffs: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))


class WatchedTable:
    def __init__(
        self, context: WatchContext, source: TableSource, progress: TableProgress, start: Start
    ) -> None:
        self.progress, self.source, self.ended = progress, source, False
        self.consecutive_failures = 0
        self.asked_ms = 0  # when the log was last asked for new commits
        self.caught_up_ms: int | None = None  # and when that last led to all of them being queued
        self._context, self.start = context, start
        self._storage = Storage([progress.root, *context.allow_roots])
        self._location = progress.root
        self._last_seen = -1.0
        self._noticed_ms = 0
        self._last_gone: str | None = None
        has_key = bool(values_for(context.rules.keys, source.matcher(progress.label)))
        self._unused_key = UnusedKeyNotice(progress.label, has_key=has_key)
        self._reset()

    def _reset(self) -> None:
        self._follower: Follower | None = None
        self._entries: Iterator[Entry] | None = None
        self._deferred: Entry | None = None
        self._key: Key | None = None
        self._values: ValueCapture | None = None
        self._configured = False

    def poll(self) -> bool:
        """Emit new commits for one time slice. Returns whether the table has caught up."""
        try:
            try:
                return self._emit_slice()
            except (TableGone, TableReplaced) as change:
                self._reset()
                return self._handle_missing(replaced=isinstance(change, TableReplaced))
        except FileGoneError as error:
            self._reset()
            # The log was cleaned after it was listed, and a new listing shows that as a gap.
            if str(error) == self._last_gone:
                raise
            self._last_gone = str(error)
            return False
        except BaseException:
            self._reset()
            raise

    def idle_seconds(self) -> float:
        """Since its last commit, or since that was noticed, as a writer's clock may be slow."""
        cursor = self.progress.cursor
        return (now_millis() - max(self._noticed_ms, cursor.committed_ms)) / 1000 if cursor else 0

    def history(self, start: Start) -> Iterator[Entry]:
        """Read the log from `start`, whatever the cursor says. This saves nothing."""
        if not self._refresh_location():
            raise TableGone("the catalog no longer lists the table")
        follower = self._follow(None, start)
        for entry in follower.poll(self._location):
            self._configure(follower, entry)
            yield entry

    def diff(self, entry: Entry) -> Commit:
        with self._context.large_diffs if _is_large_diff(entry, captured=False) else nullcontext():
            return self._resolve(self._as_paired(entry))[0]

    def events(self, commit: Commit) -> list[bytes]:
        return self._events(commit, self.progress)

    def read_evidence(self) -> EvidenceReader:
        return EvidenceReader(self._context.evidence_location, self.progress.root)

    def _emit_slice(self) -> bool:
        if self._entries is None:
            self.asked_ms = now_millis()
            if not self._refresh_location():
                raise TableGone
            self._follower = self._follower or self._follow(self.progress.cursor, self.start)
            self._entries = self._follower.poll(self._location)
        assert self._follower
        follower, deadline = self._follower, time.monotonic() + SLICE_SECONDS
        progress, events = self.progress, list[bytes]()
        try:
            while time.monotonic() < deadline:
                entry, self._deferred = self._deferred or next(self._entries, None), None
                if entry is None:
                    self._entries, self._last_seen = None, time.monotonic()
                    progress = replace(progress, cursor=follower.cursor, dropped=False)
                    return True
                self._configure(follower, entry)
                large = _is_large_diff(entry, captured=self._values is not None)
                # A long diff must not hold back the events that are ready.
                if large and (events or not self._context.large_diffs.acquire(timeout=0.1)):
                    self._deferred = entry
                    break
                try:
                    commit, link = self._save_evidence(entry, progress.evidence)
                finally:
                    if large:
                        self._context.large_diffs.release()
                events += self._events(commit, progress)
                progress = replace(progress, cursor=follower.cursor, evidence=link, dropped=False)
            return False
        finally:
            self._checkpoint(events, progress)

    def _configure(self, follower: Follower, entry: Entry) -> None:
        """Look up the key and the captured columns, which needs the schema of a first entry."""
        if self._configured:
            return
        rules, table = self._context.rules, self.source.matcher(self.progress.label)
        key, captured = values_for(rules.keys, table), values_for(rules.captures, table)
        if key or captured:
            schemas = follower.log(self._location).schema(), entry.commit.schema
            self._key = Key(key, *schemas) if key else None
            if captured:
                self._values = ValueCapture(captured, rules.capture_days, *schemas)
        self._configured = True

    def _as_paired(self, entry: Entry) -> Entry:
        """With --by key, a table that has a key goes by it, and the others by their row ids."""
        by_key = self._context.rules.by_key and (self._key or entry.change.identifier)
        return Entry(entry.commit, entry.change.without_ids()) if by_key else entry

    def _resolve(self, entry: Entry) -> tuple[Commit, Sequence[tuple[str, ...]]]:
        """The commit with its rows worked out, and the key that pairs them where ids do not."""
        commit = resolve(self._storage, entry, self._key)
        key = (self._key.paths(commit.schema) if self._key else entry.change.own_key) or ()
        if self._context.rules.counts_columns(self.source.matcher(self.progress.label)):
            from rowline.rows.changed_columns import with_changed_columns

            commit = with_changed_columns(self._storage, commit, entry.change, key)
        return commit, key

    def _save_evidence(
        self, entry: Entry, newest: KnownRecord | None
    ) -> tuple[Commit, KnownRecord]:
        """Diff a commit and save its record. Returns it with the evidence chain's new end."""
        entry = self._as_paired(entry)
        (commit, key), evidence = self._resolve(entry), self._context.evidence
        self._unused_key.after(commit.rows)

        def capture() -> CapturedValues | None:
            if not self._values:
                return None
            return self._values.capture(self._storage, Entry(commit, entry.change), key, evidence)

        chain = Chain(TableFolder.of(evidence, commit.location))
        return commit, chain.append(commit, newest, key, capture)

    def _events(self, commit: Commit, progress: TableProgress) -> list[bytes]:
        context = self._context
        table = self.source.matcher(progress.label)
        aliases = [parse_alias(text) for text in values_for(context.rules.aliases, table)]
        # The catalog's name comes last, because DataHub uses the last symlink.
        aliases += [progress.symlink] if progress.symlink else []
        folder = TableFolder.of(context.evidence, commit.location)
        save = partial(folder.save_row_ids, commit_run_id(commit))
        events = commit_events(commit, namespace=context.namespace, aliases=aliases, save=save)
        return [msgspec.json.encode(event) for event in events]

    def _checkpoint(self, events: Sequence[bytes], progress: TableProgress) -> None:
        """The cursor is saved last, so a crash can repeat events but never lose one."""
        if progress.evidence and progress.evidence != self.progress.evidence:
            Chain(TableFolder.of(self._context.evidence, progress.root)).settle()
        if events:
            self._context.put(events)
            if self.caught_up_ms is not None:
                self._noticed_ms = now_millis()
        if progress != self.progress:
            if progress.root.startswith("/") and os.path.exists(progress.root):
                progress = replace(progress, device=os.stat(progress.root).st_dev)
            self._context.cursors.save(progress)
            self.progress = progress

    def _follow(self, cursor: Cursor | None, start: Start) -> Follower:
        for emitter in installed():
            if emitter.format == self.progress.format:
                return emitter.follow(self._storage, self.progress.root, cursor, start)
        raise RowlineError(f"no installed emitter reads {self.progress.format}{load_failures()}")

    def _refresh_location(self) -> bool:
        """Ask the table's catalog, if any, for its current metadata. False if it is not there."""
        if not (isinstance(self.source, CatalogSource) and self.progress.name):
            return True
        listed = self.source.catalog.look_up(self.progress.name)
        if listed is None or root_of(listed) != self.progress.root:
            return False
        if self.progress.cursor is None and not self.source.is_same_table(listed, self.progress):
            return False
        self._use_listing(listed)
        return True

    def _use_listing(self, listed: CatalogTable) -> None:
        self._location = listed.location
        self._storage.renew(listed.storage_options)

    def _handle_missing(self, *, replaced: bool) -> bool:
        """Report a table that was renamed, dropped or recreated. Returns what `poll` returns."""
        if isinstance(self.source, CatalogSource):
            if self._follow_move(self.source):
                return True
            listed = self.source.find_renamed(self.progress, self._last_seen)
            if listed and listed.name != self.progress.name:
                return self._report_rename(self.source, listed)
            if listed and not replaced:
                raise RowlineError("the catalog lists the table, but its log cannot be found")
            replaced = listed is not None
        elif not replaced:
            self._check_mounted()
        time_ms = now_millis()
        if replaced:
            # The drop came before the new table's first commit.
            first = next(self._follow(None, Start()).poll(self._location), None)
            time_ms = min(time_ms, to_millis(first.commit.committed_at) - 1) if first else time_ms
        events = []
        if self.progress.cursor and not self.progress.dropped:
            rows = RowChanges(basis="unknown", reason="the table was dropped")
            drop = self._pseudo_commit("DROP", "drop", time_ms, rows)
            events = self._events(drop, self.progress)
        if replaced:
            self.start = Start()
            progress = replace(self.progress, cursor=None, dropped=False, recreated=True)
            self._checkpoint(events, progress)
            return False
        self._checkpoint(events, replace(self.progress, dropped=True))
        self.ended = True
        return True

    def _follow_move(self, source: CatalogSource) -> bool:
        """If the table moved to another folder, save its cursor where discovery will find it."""
        old = self.progress
        listed = source.catalog.look_up(old.label)
        if not (listed and old.cursor and root_of(listed) != old.root):
            return False
        new = source.initial_progress(listed)
        if new.key != f"{new.root}#{old.cursor.table_id}":
            return False
        self._context.cursors.save(replace(old, key=new.key, root=new.root))
        self._checkpoint([], replace(old, dropped=True))
        self.ended = True
        return True

    def _check_mounted(self) -> None:
        """Raise if the disk is unmounted or the whole source is missing, as that is not a drop."""
        folder = self.progress.root
        if not folder.startswith("/"):
            return
        if folder != self.source.key and not os.path.isdir(self.source.key):
            raise RowlineError(f"{self.source.key} is missing")
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if self.progress.device not in (None, os.stat(folder).st_dev):
            raise RowlineError("the table is missing, and so is the disk that it was on")

    def _report_rename(self, source: CatalogSource, listed: CatalogTable) -> bool:
        self._use_listing(listed)
        before, events = self.progress, []
        after = replace(before, name=listed.name, symlink=listed.symlink)
        if before.cursor:
            now = now_millis()
            rows = RowChanges(basis="files", inserted=0, updated=0, deleted=0, copied=0, net_rows=0)
            schema = self._follow(None, Start()).log(self._location).schema()
            commit = self._pseudo_commit("RENAME", f"rename.{now}", now, rows)
            commit = replace(commit, schema=schema, previous_name=before.symlink)
            events = self._events(commit, after)
        self._checkpoint(events, after)
        source.known.discard(before.label)
        self.ended = not source.covers(listed.name)
        return self.ended

    def _pseudo_commit(
        self, lifecycle: Lifecycle, suffix: str, time_ms: int, rows: RowChanges
    ) -> Commit:
        """A commit for a drop or a rename. No log records these, so it is dated when noticed."""
        cursor = self.progress.cursor
        assert cursor
        return Commit(
            format=self.progress.format,
            location=self.progress.root,
            table_id=cursor.table_id,
            version=f"{cursor.table_version or -1}+{suffix}",
            table_version=cursor.table_version,
            parent_version=cursor.table_version,
            committed_at=from_millis(max(time_ms, cursor.committed_ms)),
            operation=None,
            kind="metadata",
            lifecycle=lifecycle,
            rows=rows,
        )


def error_message(error: Exception, name: str) -> str:
    if isinstance(error, RowlineError):
        # Mask the partition values that a file's path can hold.
        return re.sub(r"(/[^/=\s]+=)[^/]*(?=/)", r"\1*", " ".join(str(error).split()))
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    # A bug of ours that one table triggers must not stop the others.
    log.exception("unexpected_error", name=name)
    return f"unexpected {type(error).__name__}; the log has the details"


def _is_large_diff(entry: Entry, *, captured: bool) -> bool:
    files = (file for pair in entry.change.files for file in pair if file)
    reads_files = captured or any(before for before, _ in entry.change.files)
    size = sum(file.size or 0 for file in files if captured or not file.fresh)
    return reads_files and size > LARGE_DIFF_BYTES
