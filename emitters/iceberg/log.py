"""Reads an Iceberg table's history in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from rowline._core.errors import NoSuchVersionError, RowlineError, UnknowableError
from rowline._core.times import from_millis
from rowline.emitters.iceberg import refs, summary
from rowline.emitters.iceberg.change import changed_files
from rowline.emitters.iceberg.deletes import Deletes
from rowline.emitters.iceberg.history import (
    BranchStep,
    is_own_commit,
    snapshot_steps,
    with_schema_changes,
)
from rowline.emitters.iceberg.live_rows import live_rows
from rowline.emitters.iceberg.manifests import EQUALITY_DELETES, ContentFile, Manifests
from rowline.emitters.iceberg.metadata import LogEntry, Snapshot
from rowline.emitters.iceberg.revisions import main_log, schema_sightings
from rowline.emitters.iceberg.schema import LINEAGE
from rowline.emitters.iceberg.table import IcebergTable
from rowline.emitters.protocol.change import Change, Column, Layout
from rowline.emitters.protocol.emitter import Checkup, Entry, sql_name
from rowline.emitters.protocol.span import Bound, Span, select
from rowline.emitters.protocol.versions import TableVersion
from rowline.emitters.storage import Storage
from rowline.facets.commit import Commit, Kind, RowTracking, Writer
from rowline.facets.schema import Schema, schema_changes

HISTORY_EXPIRED = "the snapshots before this point have expired"
PARENT_EXPIRED = "the snapshot before this one has expired"

_KINDS: dict[str, Kind] = {"rollback": "rollback", "schema": "metadata", "gap": "gap"}


class IcebergLog:
    def __init__(
        self, storage: Storage, root: str, file: str, earlier: "IcebergLog | None" = None
    ) -> None:
        """`earlier` is a log of the same table, whose cached manifests are reused."""
        self.table = IcebergTable(storage, root, file)
        self.manifests = Manifests(storage, self.table.locate)
        self._deletes = Deletes(self.table, self.manifests)
        self._first_snapshots: dict[int, bool] = {}
        self.planned: int | None = None
        if earlier and earlier.table_id() == self.table_id():
            self.manifests, self._deletes = earlier.manifests, earlier._deletes
            self.manifests.locate, self._deletes.table = self.table.locate, self.table
            self._first_snapshots = earlier._first_snapshots

    def table_id(self) -> str | None:
        return self.table.metadata.table_uuid

    def schema(self) -> Schema:
        return self.table.columns

    def latest_version(self) -> str | None:
        head = self.table.head()
        return None if head is None else str(head)

    def files_at(self, version: str) -> Change | None:
        if (snapshot := self.table.snapshots.get(int(version))) is None:
            return None
        change, _ = self._change(BranchStep("rollback", version, 0, None, int(version)), snapshot)
        return None if change.incomplete_reason else change

    def version(self, ref: str | None) -> TableVersion:
        """As in Spark, a branch has today's schema, and a snapshot or a tag that of its time."""
        if step := self._step_named(ref):
            return self._version(step.after, self._schema_id(step), Span(end=step.version))
        snapshot_id, is_branch = refs.find_snapshot(self.table, ref or "main")
        if is_branch:
            history = Span(branch=None if ref == "main" else ref)
            return self._version(snapshot_id, self.table.schema_id, history)
        return self._as_committed(snapshot_id)

    def base_of(self, ref: str | None) -> TableVersion:
        steps = self._main_steps()
        if not (step := self._step_named(ref)):
            snapshot_id, is_branch = refs.find_snapshot(self.table, ref or "main")
            if ref not in (None, "main"):
                steps = [s for s in steps if s.version == str(snapshot_id) and not is_branch]
            if not steps:
                return self._as_committed(refs.fork_point(self.table, snapshot_id))
            step = steps[-1]
        if step.lost_parent:
            raise RowlineError(PARENT_EXPIRED)
        return self._as_committed(step.before)

    def between(
        self, base: TableVersion | None, head: TableVersion, *, statistics: bool = False
    ) -> Change:
        self.manifests.keep_statistics(statistics)
        old, new = (int(each.version) if each and each.version else None for each in (base, head))
        snapshots = (None if each is None else self.table.snapshots[each] for each in (old, new))
        files, _ = changed_files(self.manifests, self._deletes, *snapshots)
        renumbers = _numbered_separately(self.table, old, new)
        return Change(files, (base or head).layout, head.layout, renumbers=renumbers)

    def _step_named(self, ref: str | None) -> BranchStep | None:
        """A rollback or a schema change, by the version that events give it."""
        steps = self.steps("main", None) if ref and "+" in ref else ()
        return next((each for each in steps if each.version == ref and each.kind != "gap"), None)

    def _as_committed(self, snapshot_id: int | None) -> TableVersion:
        if snapshot_id is None:
            return self._version(None, self.table.schema_id, Span(end=from_millis(0)))
        own, version = self.table.snapshots[snapshot_id].schema_id, str(snapshot_id)
        on_main = any(step.version == version for step in self._main_steps())
        history = Span(end=version, branch=None if on_main else version)
        schema_id = own if own is not None and own in self.table.schemas else self.table.schema_id
        return self._version(snapshot_id, schema_id, history)

    def _version(self, snapshot_id: int | None, schema_id: int, history: Span) -> TableVersion:
        snapshot = None if snapshot_id is None else self.table.snapshots.get(snapshot_id)
        if snapshot_id is not None and not snapshot:
            raise RowlineError(f"snapshot {snapshot_id} has expired")
        return TableVersion(
            str(snapshot_id) if snapshot else None,
            _layout(snapshot, self.table.schemas[schema_id]),
            history,
            self.table.identifier(schema_id),
        )

    def entries(self, span: Span) -> Iterator[Entry]:
        branch = span.branch or "main"
        self.manifests.keep_statistics(span.statistics)
        steps = self.steps(branch, span.start)
        places = {step.version: place for place, step in enumerate(steps)}
        chosen = select(
            span,
            len(steps),
            partial(self._place, places, branch),
            lambda: [(place, from_millis(step.timestamp_ms)) for place, step in enumerate(steps)],
        )
        self.planned = len(chosen)
        main = steps if branch == "main" else self._main_steps()
        on_main = {step.after for step in main if step.kind == "snapshot"}
        steps, snapshots = steps[chosen.start : chosen.stop], self.table.snapshots
        ahead = [snapshots[s.after] for s in steps if s.kind == "snapshot" and s.after in snapshots]
        with self.manifests.reading_ahead([] if self.table.root.startswith("/") else ahead):
            for step in steps:
                own_branch = "main" if step.after in on_main else branch
                yield from self.entry(step, own_branch, counts_rows=span.counts_rows)

    def checkup(self, name: str | None) -> Checkup:
        table = self.table
        head = table.ancestry(table.head())[-1:]
        listed = (
            m for snapshot in head for m in self.manifests.of(snapshot) if not m.holds_deletes
        )
        name = name or self.sql_name()
        numbered = all(snapshot.first_row_id is not None for snapshot in head)
        upgraded = table.metadata.format_version >= 3
        sql = [] if upgraded else [f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = '3')"]
        if not numbered:
            # The next commit numbers the rows. If it rewrote any, they could not be followed.
            sql.append(f"INSERT INTO {name} SELECT * FROM {name} LIMIT 0")
        return Checkup(
            row_tracking="off" if not upgraded else "enabled" if numbered else "supported",
            lineage=LINEAGE if upgraded else None,
            files=[table.data_file(file) for file in self.manifests.live(listed)],
            sql=sql,
        )

    def sql_name(self) -> str:
        # Catalogs lay tables out as database/table or database.db/table.
        *_, database, folder = ["", *self.table.root.split("/")]
        return sql_name([database.removesuffix(".db"), folder])

    def _main_steps(self) -> list[BranchStep]:
        return snapshot_steps(self.table, main_log(self.table), self._has_lost_parent)

    def steps(self, branch: str, start: Bound | None) -> list[BranchStep]:
        table = self.table
        if branch == "main":
            steps = self._main_steps()
            sightings = schema_sightings(table, self._schema_known_at(steps, start))
            return list(with_schema_changes(table, steps, sightings))
        head = (refs.named(table, branch) or [None])[0]
        if head is None:
            known = refs.known_refs(table)
            raise RowlineError(f"there is no branch or tag {branch!r}; the table has: {known}")
        steps = snapshot_steps(table, [LogEntry(0, head)], self._has_lost_parent)
        # The snapshots that it shares with main must give the events that they give there.
        shared = {step.version: step for step in self.steps("main", None)}
        return [shared.get(step.version, step) for step in with_schema_changes(table, steps, ())]

    def _schema_known_at(self, steps: Sequence[BranchStep], start: Bound | None) -> int:
        """The last time before `start` at which a snapshot gives the table's schema."""
        settled = 0
        for step in steps:
            if isinstance(start, datetime):
                reached = from_millis(step.timestamp_ms) >= start
            else:
                reached = str(step.after) == str(start).partition("+")[0]
            if reached:
                return settled
            if is_own_commit(self.table, step):
                settled = step.timestamp_ms
        return settled if isinstance(start, datetime) else 0

    def _place(self, places: dict[str, int], branch: str, version: str) -> int:
        if version in places:
            return places[version]
        elsewhere = version.isdecimal() and int(version) in self.table.snapshots
        raise NoSuchVersionError(
            f"snapshot {version} has never been on {branch}; name its branch with --branch"
            if elsewhere
            else f"there is no snapshot {version}; `rowline log` lists the ids"
        )

    def _has_lost_parent(self, snapshot: Snapshot) -> bool:
        """pyiceberg clears the parent id when it expires the parent."""
        previous = snapshot.sequence_number - 1
        if previous > 0 and all(
            s.sequence_number != previous for s in self.table.snapshots.values()
        ):
            return True
        if snapshot.snapshot_id not in self._first_snapshots:
            self._first_snapshots[snapshot.snapshot_id] = not self._carries_over(snapshot)
        return not self._first_snapshots[snapshot.snapshot_id]

    def _carries_over(self, snapshot: Snapshot) -> bool:
        # Before sequence number 1 there can only be V1 snapshots, whose manifests have number 0.
        first = snapshot.sequence_number == 1
        try:
            return any(
                (
                    each.snapshot_id not in (None, snapshot.snapshot_id)
                    and not (first and each.sequence_number)
                )
                or self.manifests.read(each).carries_over
                for each in self.manifests.of(snapshot)
            )
        except UnknowableError:
            return False

    def entry(self, step: BranchStep, branch: str, *, counts_rows: bool) -> Iterator[Entry]:
        """Yields one entry. What the diff has read stays cached until it asks for the next."""
        table = self.table
        after = table.snapshots.get(step.after) if step.after is not None else None
        own = after if step.kind == "snapshot" else None
        change, gone = self._change(step, after)
        is_known = step.before is None or step.before in table.snapshots
        if counts_rows and is_known and not change.incomplete_reason:
            before = None if step.before is None else table.snapshots[step.before]
            change = replace(change, rows_before=live_rows(self.manifests, before))
        columns = table.schemas[self._schema_id(step)]
        earlier = None if step.schema_before is None else table.schemas[step.schema_before]
        operation = own.operation if own else None
        replaces = own and own.parent_snapshot_id is None and step.before is not None
        source = own.summary.get("source-snapshot-id") if own else None
        formats = {file.file_format for _, file in change.files if file}
        yield Entry(
            Commit(
                format="iceberg",
                location=table.root,
                table_id=table.metadata.table_uuid,
                version=step.version,
                table_version=None if step.after is None else str(step.after),
                parent_version=None if step.before is None else str(step.before),
                source_version=None if source is None else str(source),
                committed_at=from_millis(step.timestamp_ms),
                operation=operation,
                kind=_KINDS.get(step.kind, "maintenance" if operation == "replace" else "data"),
                schema=columns,
                schema_changes=schema_changes(earlier, columns),
                row_tracking=None if after is None else _row_tracking(after),
                writer=summary.writer(own) if own else Writer(),
                files=None if change.incomplete_reason else change.file_counts(),
                file_format=formats.pop() if len(formats) == 1 else None,
                lifecycle="TRUNCATE"
                if step.kind == "emptied"
                else "OVERWRITE"
                if replaces
                else None,
                sequence_number=own.sequence_number if own else None,
                branch=branch,
            ),
            change,
        )
        self._deletes.forget(gone)
        if after:
            self.manifests.keep_only(after)

    def _schema_id(self, step: BranchStep) -> int:
        if step.schema_id is not None:
            return step.schema_id
        if step.kind == "gap":
            following = self.table.snapshots.get(int(step.version.partition("+")[0]))
            own = following.schema_id if following else None
            if own is not None and own in self.table.schemas:
                return own
        return self.table.schema_id

    def _change(self, step: BranchStep, after: Snapshot | None) -> tuple[Change, list[ContentFile]]:
        table, schema_id = self.table, self._schema_id(step)
        columns = table.schemas[schema_id]
        if step.kind == "gap":
            return Change(incomplete_reason=HISTORY_EXPIRED), []
        if step.kind == "schema":
            return Change(after=_layout(after, columns)), []
        own = after if step.kind == "snapshot" else None
        writer_metrics = [partial(summary.writer_metrics, own)] if own else []
        before = None if step.before is None or step.lost_parent else table.snapshots[step.before]
        row_version = own.sequence_number if own else None
        first_new_id = _first_new_id(own, before, lost_parent=step.lost_parent) if own else None
        try:
            if step.lost_parent:
                raise UnknowableError(PARENT_EXPIRED)
            files, gone = changed_files(self.manifests, self._deletes, before, after)
        except UnknowableError as error:
            writer_metrics += [partial(summary.append_metrics, own)] if own else []
            return Change(
                row_version=row_version,
                incomplete_reason=error.reason,
                writer_metrics=writer_metrics,
                first_new_id=first_new_id,
            ), []
        # REPLACE TABLE can give a column's id to one of any other type.
        replaces = step.kind == "emptied" or (own and own.parent_snapshot_id is None)
        earlier = before.schema_id if before and replaces else None
        adds = any(was is None for was, _ in files)
        change = Change(
            files=files,
            before=_layout(
                before, columns if earlier is None else table.schemas.get(earlier, columns)
            ),
            after=_layout(after, columns),
            row_version=row_version,
            first_new_id=first_new_id,
            rearranges=bool(own and own.operation == "replace"),
            renumbers=not own and _numbered_separately(table, step.before, step.after),
            ids_in_doubt=summary.ids_in_doubt(own) if own else None,
            identifier=table.identifier(schema_id),
            upsert_key=table.paths(schema_id, self._upsert_columns(own, before) if adds else ()),
            writer_metrics=writer_metrics,
            # Delete files are cached from one commit to the next. Only a vector has a count.
            portable=not any(f and f.deleted and f.deleted_count is None for p in files for f in p),
        )
        return change, gone

    def _upsert_columns(self, own: Snapshot | None, before: Snapshot | None) -> tuple[int, ...]:
        """The field ids by which a snapshot's new equality deletes match, if they all agree."""
        new = set(self.manifests.of(own)).difference(self.manifests.of(before))
        deletes = self.manifests.live(each for each in new if each.holds_deletes)
        keys = {
            frozenset(each.equality_ids)
            for each in deletes
            if own and each.snapshot_id == own.snapshot_id and each.content == EQUALITY_DELETES
        }
        return tuple(sorted(keys.pop())) if len(keys) == 1 else ()


def _numbered_separately(table: IcebergTable, one: int | None, other: int | None) -> bool:
    """Each line of history that starts from before the upgrade to V3 numbers the old rows anew."""
    lines = [table.ancestry(head) for head in (one, other)]
    in_both = {each.snapshot_id for each in lines[0]} & {each.snapshot_id for each in lines[1]}
    fork = [each for each in lines[0] if each.snapshot_id in in_both][-1:]
    return any(each.first_row_id is None and each.count("total-records") != 0 for each in fork)


def _first_new_id(own: Snapshot, before: Snapshot | None, *, lost_parent: bool) -> int | None:
    # The first snapshot of V3 gives out ids from 0, to the rows that it copies too.
    had_ids = (
        bool(own.first_row_id) if lost_parent else not before or before.first_row_id is not None
    )
    keeps_ids = had_ids and own.operation != "replace" and not summary.ids_in_doubt(own)
    return own.first_row_id if keeps_ids or own.operation == "append" else None


def _layout(snapshot: Snapshot | None, columns: tuple[Column, ...]) -> Layout:
    return Layout(columns, LINEAGE if snapshot and _row_tracking(snapshot) == "enabled" else None)


def _row_tracking(snapshot: Snapshot) -> RowTracking:
    """By snapshot, because those from before an upgrade to V3 never get ids."""
    return "off" if snapshot.first_row_id is None else "enabled"
