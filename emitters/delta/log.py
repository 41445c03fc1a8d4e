"""Reads a Delta table's commits in order."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from functools import reduce
from itertools import pairwise

from rowline._core.errors import NoSuchVersionError, RowlineError, UnknowableError, damaged
from rowline._core.times import from_millis
from rowline.emitters.delta import change as changes
from rowline.emitters.delta.actions import Actions, FileAction
from rowline.emitters.delta.commit_info import CommitInfo
from rowline.emitters.delta.listing import Listing, commit_name, list_log
from rowline.emitters.delta.log_files import LogFiles
from rowline.emitters.delta.snapshot import Definition, DeltaSnapshot
from rowline.emitters.delta.staged import StagedCommits
from rowline.emitters.protocol.change import INCOMPLETE, Change, DataFile, FileChange
from rowline.emitters.protocol.emitter import Checkup, Entry, sql_name
from rowline.emitters.protocol.span import Span, select
from rowline.emitters.protocol.versions import TableVersion, no_version_at, parse_ref
from rowline.emitters.storage import Storage
from rowline.facets.commit import Commit
from rowline.facets.schema import Schema, schema_changes

STATE_GONE = "the log no longer tells the table's state before this commit"
REMOVES_UNKNOWN_FILE = "the commit removes a file that the log does not show in the table"


# So many commits in a row may come from a writer whose clock is far behind.
_SLOW_CLOCK_COMMITS = 10


class DeltaLog:
    def __init__(self, storage: Storage, root: str, listing: Listing) -> None:
        self.storage, self.root, self.listing = storage, root, listing
        self._log = LogFiles(storage, root, listing)
        self._last_definition: tuple[int, Definition] | None = None
        self.planned: int | None = None

    def table_id(self) -> str | None:
        return self.table_id_at(self.listing.latest)

    def table_id_at(self, version: int) -> str | None:
        return self._table_id(self.definition(version), version)

    def schema(self) -> Schema | None:
        return self.definition(self.listing.latest).layout.columns

    def latest_version(self) -> str:
        return str(self.listing.latest)

    def files_at(self, version: str) -> Change | None:
        try:
            return self.between(None, self.version(version), statistics=self._log.statistics)
        except UnknowableError:
            return None

    def version(self, ref: str | None) -> TableVersion:
        bound = parse_ref(ref, "a version or a time, and a Delta table has no branches or tags")
        if isinstance(bound, datetime):
            version = select(Span(end=bound), 0, self._version, self._times).stop - 1
            # With the next commit gone, that one may have been made by then too.
            if version < 0 or version + 1 not in {*self.listing.commits, self.listing.latest + 1}:
                raise no_version_at(ref)
        else:
            version = self.listing.latest if bound is None else self._version(bound)
        return TableVersion(str(version), self.definition(version).layout, Span(end=str(version)))

    def base_of(self, ref: str | None) -> TableVersion:
        head = self.version(ref)
        number = int(head.version or 0)
        return self.version(str(number - 1)) if number else head._replace(version=None)

    def between(
        self, base: TableVersion | None, head: TableVersion, *, statistics: bool = False
    ) -> Change:
        self._log.statistics = statistics
        old, new = (self._files(each and each.version) for each in (base, head))

        def side(location: str, action: FileAction | None) -> DataFile | None:
            place = self.storage, self.root, location
            return changes.data_file(*place, action, statistics=statistics) if action else None

        pairs = ((location, old.get(location), new.get(location)) for location in old | new)
        files = [
            FileChange(side(location, was), side(location, now))
            for location, was, now in pairs
            if not (was and now and was.vector_id() == now.vector_id())
        ]
        return Change(files, (base or head).layout, head.layout)

    def _files(self, version: str | None) -> dict[str, FileAction]:
        files = {} if version is None else self.snapshot(int(version)).files
        if files is None:
            raise UnknowableError("the log no longer tells the table's files then")
        return files

    def _first_since(self, time: datetime) -> int | None:
        first, older = None, 0
        for version in sorted(self.listing.commits, reverse=True):
            if self.time(version, self.actions(version)) >= time:
                first, older = version, 0
            elif (older := older + 1) > _SLOW_CLOCK_COMMITS:
                break
        return first

    def entries(self, span: Span) -> Iterator[Entry]:
        if span.branch:
            raise RowlineError("a Delta table has no branches; leave out --branch")
        self._log.statistics = span.statistics
        if span.recent and isinstance(span.start, datetime):
            if (first := self._first_since(span.start)) is None:
                return
            span = span._replace(start=str(first))
        versions = select(span, self.listing.latest + 1, self._version, self._times)
        present = sorted(version for version in self.listing.commits if version in versions)
        # Each run of missing versions is one entry.
        ends = [versions.start - 1, *present, versions.stop]
        self.planned = len(present) + sum(end - start > 1 for start, end in pairwise(ends))
        if versions:
            snapshot = self.snapshot(versions.start - 1)
            with self._log.reading_ahead(present):
                yield from self.walk(snapshot, versions[-1])

    def checkup(self, name: str | None) -> Checkup:
        snapshot = self.snapshot(self.listing.latest)
        definition = snapshot.definition
        files = None
        if snapshot.files is not None:
            files = [
                changes.data_file(self.storage, self.root, *each) for each in snapshot.files.items()
            ]
        settings = ["'delta.enableRowTracking' = 'true'"]
        if definition.row_tracking == "suspended":
            settings.insert(0, "'delta.rowTrackingSuspended' = 'false'")
        name = name or self.sql_name()
        enable = f"ALTER TABLE {name} SET TBLPROPERTIES ({', '.join(settings)})"
        return Checkup(
            row_tracking=definition.row_tracking,
            lineage=definition.layout.lineage,
            files=files,
            sql=[] if definition.row_tracking == "enabled" else [enable],
        )

    def sql_name(self) -> str:
        # Engines refuse to write a catalog-managed table by its path.
        is_managed = self.definition(self.listing.latest).is_catalog_managed
        return "CATALOG.SCHEMA.TABLE" if is_managed else f"delta.{sql_name([self.root])}"

    def walk(self, snapshot: DeltaSnapshot, last: int) -> Iterator[Entry]:
        """Yield the entries up to `last`, and advance `snapshot` with each."""
        present = sorted(self.listing.commits)
        while (version := snapshot.version + 1) <= last:
            if version in self.listing.commits:
                yield self.entry(snapshot, version)
                if snapshot.files is None and version in self.listing.checkpoints:
                    snapshot.become(self.snapshot(version))
            else:
                place = bisect_left(present, version)
                resumes = present[place] if place < len(present) else None
                end = last if resumes is None else min(last, resumes - 1)
                snapshot.become(self.snapshot(end))
                yield self._gap(version, snapshot, resumes)

    def _version(self, text: str) -> int:
        if not (text.isdecimal() and int(text) <= self.listing.latest):
            raise NoSuchVersionError(
                f"there is no version {text}; the latest is {self.listing.latest}"
            )
        return int(text)

    def _times(self) -> list[tuple[int, datetime]]:
        versions = sorted(self.listing.commits)
        with self._log.reading_ahead(versions, checksums=False):
            times = [(v, self.time(v, self.actions(v))) for v in versions]
        # Cleaned history has no times, so a span that starts before the oldest commit takes it in.
        if times and times[0][0] > 0:
            times.insert(0, (0, times[0][1] - datetime.resolution))
        return times

    def time(self, version: int, actions: Actions) -> datetime:
        millis = CommitInfo(actions).timestamp()
        if millis is None:
            millis = self.storage.stat(f"{self._log.folder}/{commit_name(version)}").modified_ms
        return from_millis(millis)

    def actions(self, version: int) -> Actions:
        return self._log.actions(version)

    def snapshot(self, version: int) -> DeltaSnapshot:
        route = self._log.route(version, files=True)
        if route is None:
            return DeltaSnapshot(version, self._inferred_definition(version), None)
        checkpoint, following = route
        snapshot = DeltaSnapshot(version, Definition(), {})
        snapshot.apply(self.root, checkpoint)
        for actions in following:
            cut_short = _check_counts(CommitInfo(actions), actions)
            snapshot.apply(self.root, actions)
            if cut_short:
                snapshot.files = None
        if not self._matches_checksum(snapshot):
            snapshot.files = None
        return snapshot

    def definition(self, version: int) -> Definition:
        """The metadata and protocol at a version, without its list of files."""
        if self._last_definition and self._last_definition[0] == version:
            return self._last_definition[1]
        route = self._log.route(version, files=False)
        if route is None:
            return self._inferred_definition(version)
        checkpoint, following = route
        definition = reduce(Definition.after, following, Definition().after(checkpoint))
        self._last_definition = version, definition
        return definition

    def _inferred_definition(self, version: int) -> Definition:
        """Infer a version's metadata and protocol from the commits that remain around it."""
        metadata = protocol = None
        later = min((each for each in self.listing.checkpoints if each > version), default=None)
        if later is not None and all(
            v in self.listing.commits for v in range(version + 1, later + 1)
        ):
            known = self.definition(later)
            metadata, protocol = known.metadata, known.protocol
            for actions in map(self.actions, range(version + 1, later + 1)):
                metadata = None if actions.metadata else metadata
                protocol = None if actions.protocol else protocol
        while version in self.listing.commits and not (metadata and protocol):
            earlier = Definition().after(self.actions(version))
            metadata, protocol = metadata or earlier.metadata, protocol or earlier.protocol
            version -= 1
        return Definition(metadata, protocol)

    def _matches_checksum(self, snapshot: DeltaSnapshot) -> bool:
        """Compare with the .crc file, which alone reveals a log file cut off between lines."""
        files = snapshot.files
        return files is None or self._log.file_count(snapshot.version) in (None, len(files))

    def _table_id(self, definition: Definition, version: int) -> str | None:
        if definition.metadata is None:
            later = [each for each in self.listing.checkpoints if each >= version]
            definition = self.definition(
                min(later, default=max(self.listing.checkpoints, default=0))
            )
        return definition.metadata.id if definition.metadata else None

    def entry(self, snapshot: DeltaSnapshot, version: int) -> Entry:
        """Read one commit, and advance `snapshot` to it."""
        actions = self.actions(version)
        info = CommitInfo(actions)
        cut_short = _check_counts(info, actions)
        if cut_short and version == self.listing.latest:
            cause = "its metrics count rows that no action adds, so it is cut short"
            raise damaged("log file", f"{self._log.folder}/{commit_name(version)}", cause)
        before, files_before = snapshot.definition, len(snapshot.files or ())
        rows_before = snapshot.live_rows
        incomplete_reason = STATE_GONE if snapshot.files is None else None
        touched, consistent = snapshot.apply(self.root, actions)
        snapshot.version = version
        after = snapshot.definition
        if not incomplete_reason and not (after.metadata and after.protocol):
            raise RowlineError(
                f"version {version} has no metaData or no protocol, so the log is cut short or "
                "damaged; restore it from a copy"
            )
        if not consistent or any(old and old.num_records is None for old, _ in touched.values()):
            rows_before = None  # the commit contradicts what the log said of its files
        removed = sum(new is None for _, new in touched.values())
        change = changes.commit_change(
            self.storage,
            self.root,
            version,
            actions,
            touched,
            (before, after),
            incomplete_reason or (None if consistent else REMOVES_UNKNOWN_FILE),
            rows_before,
        )
        files = change.file_counts()
        if cut_short or not self._matches_checksum(snapshot):
            snapshot.files, change = None, Change(incomplete_reason=INCOMPLETE)
        commit = Commit(
            format="delta",
            location=self.root,
            table_id=self._table_id(after, version),
            version=str(version),
            table_version=str(version),
            parent_version=str(version - 1) if version else None,
            source_version=info.source_version(),
            source_table=info.source_table(),
            committed_at=self.time(version, actions),
            operation=info.operation,
            kind=changes.kind(info, actions, touched),
            schema=after.layout.columns,
            schema_changes=schema_changes(before.layout.columns, after.layout.columns),
            row_tracking=after.row_tracking,
            writer=info.writer(),
            files=None if change.incomplete_reason == INCOMPLETE else files,
            file_format="parquet",
            lifecycle=changes.lifecycle(
                info, version, not incomplete_reason and removed == files_before
            ),
        )
        return Entry(commit, change)

    def _gap(self, first: int, snapshot: DeltaSnapshot, resumes: int | None) -> Entry:
        last, definition = snapshot.version, snapshot.definition
        if resumes is None:
            name = self.listing.checkpoints[self.listing.latest][0]
            time = from_millis(self.storage.stat(f"{self._log.folder}/{name}").modified_ms)
        else:
            time = self.time(resumes, self.actions(resumes))
        commit = Commit(
            format="delta",
            location=self.root,
            table_id=self._table_id(definition, last),
            version=f"{last}+gap.{first}",
            table_version=str(last),
            parent_version=str(first - 1) if first else None,
            committed_at=time,
            operation=None,
            kind="gap",
            schema=definition.layout.columns,
            row_tracking=definition.row_tracking,
            file_format="parquet",
        )
        versions = f"version {first} is" if first == last else f"versions {first} to {last} are"
        return Entry(commit, Change(incomplete_reason=f"{versions} no longer in the log"))


def _check_counts(info: CommitInfo, actions: Actions) -> bool:
    """Forget the row counts that the metrics contradict. Returns whether the file is cut short."""
    cut_short = info.counts_missing_rows(actions)
    for add in actions.adds if info.counts_fewer_rows(actions) else ():
        add.num_records = None
    return cut_short


def open_log(storage: Storage, root: str) -> DeltaLog | None:
    log = DeltaLog(storage, root, list_log(storage, root))
    if log.listing.latest < 0:
        return None
    if log.listing.has_staging:
        StagedCommits(storage, root).warn(log.listing.latest)
    return log
