"""One step upstream: from rows of a table to the rows that their run read."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from rowline._core.errors import UnknowableError
from rowline._core.text import storable
from rowline.audit.replay.narrowing import as_values_of, distinct_values
from rowline.audit.replay.replay import REPLAYED, SUPERSET, UNKNOWN, Replay
from rowline.audit.replay.statement import row_query
from rowline.audit.steps import HistoryStep
from rowline.audit.why.column_keys import copied_columns
from rowline.audit.why.lake import NOT_SHOWN, LakeReader, TableAt, reason_of
from rowline.audit.why.names import tables_meant
from rowline.audit.why.source_rows import SourceRows, merged
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.facets.sql.masking import is_masked
from rowline.facets.sql.statement import TableReference
from rowline.rows.row_set import RowSet, TableRows
from rowline.store import visibility
from rowline.store.queries.origins import CommitOrigin
from rowline.store.records import Node

NO_RUN = "the store knows no run that made this commit"
EARLIEST_VERSION = "no version was reported, so the earliest that fits is given"


class RowHop:
    """The source rows from which one commit wrote some rows, or with `deleted` deleted them."""

    def __init__(
        self,
        lake: LakeReader,
        table: Node,
        step: HistoryStep,
        rows: RowSet,
        deleted: bool = False,
        assumed: Mapping[str, str] | None = None,
        origin: CommitOrigin | None = None,
    ) -> None:
        """`assumed` gives a version, by table id, for each input that reported none."""
        self._lake, self._table, self._step, self.rows = lake, table, step, rows
        self._deleted, self._assumed = deleted, assumed or {}
        self.origin = origin or lake.origin(table, step.commit)
        self.versions: dict[TableRows, TableAt] = {}
        self._no_replay_reason = "the run's events have no SQL"
        self.replay: Replay | None = None
        if self.origin and not all(map(visibility.sees, self.origin.names)):
            self._no_replay_reason = NOT_SHOWN
        elif self.origin and is_masked(self.origin.sql or ""):
            self._no_replay_reason = "the literals of its statement were masked"
        elif self.origin and self.origin.sql:
            try:
                self.replay = self._plan(storable(self.origin.sql))
            except UnknowableError as error:
                self._no_replay_reason = reason_of(error)
            except RecursionError:
                self._no_replay_reason = "the statement is nested too deeply to replay"
            except (AttributeError, LookupError, TypeError, ValueError):
                # sqlglot parses much that no engine runs, into trees of any shape.
                self._no_replay_reason = "the statement has a form that rowline cannot replay"

    def as_run_by(self, other: "RowHop") -> "RowHop":
        """This hop's rows and source versions, with the other hop's statement and start time."""
        assert self.origin and other.origin
        run = replace(self.origin.run, started_at=other.origin.run.started_at)
        origin = self.origin._replace(run=run, sql=other.origin.sql, dialect=other.origin.dialect)
        return RowHop(self._lake, self._table, self._step, self.rows, False, self._assumed, origin)

    @property
    def inputs(self) -> list[TableAt]:
        """What the run read, other than the table itself."""
        uses = self.origin.run.inputs if self.origin else ()
        listed = [TableAt(x.table, x.version or self._assumed.get(x.table.id)) for x in uses]
        # A job that reads a table more often than it lists it may have asked for other versions.
        found = dict.fromkeys([*self.versions.values(), *listed])
        return [each for each in found if each.table.id != self._table.id]

    @property
    def assumed_sources(self) -> set[str]:
        """The names of the inputs whose versions the run did not report."""
        return {each.table.name for each in self.inputs if each.table.id in self._assumed}

    @cached_property
    def _stored_names(self) -> dict[str, str | None]:
        """Maps each column's name at the commit to its name in `rows`, or to None if dropped."""
        change, now = self._step.change, self.rows.layout.columns
        then = (change and change.after.columns) or now or ()
        columns = UnifiedSchema([then, now])
        paths = columns.unified_paths(then, [(each.name,) for each in then])
        return {
            each.name: path[0] if now and columns.has(now, path) else None
            for each, path in zip(then, paths, strict=True)
        }

    def _plan(self, sql: str) -> Replay:
        assert self.origin
        origin, columns = self.origin, self._stored_names

        def is_target(reference: TableReference) -> bool:
            return self._table.id in tables_meant(reference, origin.names)

        query = row_query(sql, origin.dialect, list(columns), is_target, deleted=self._deleted)
        now = origin.run.started_at or self._step.commit.committed_at
        return Replay(query, self._resolve, now, columns)

    def _resolve(self, reference: TableReference) -> TableRows:
        assert self.origin
        name, commit = reference.path or ".".join(reference.parts), self._step.commit
        found = tables_meant(reference, self.origin.names)
        if len(found) != 1:
            raise UnknowableError(
                f"{name} could be any of {len(found)} tables that the run read"
                if found
                else f"{name} is not among the tables that the run read, and may be a view"
            )
        if found == {self._table.id} and not reference.travels:
            at = TableAt(self._table, commit.parent_version)
            if at.version is None and self._step.change:
                rows = TableRows(self.rows.storage, self._step.change.after, None)
                self.versions[rows] = at
                return rows
        else:
            uses = [use for use in self.origin.run.inputs if use.table.id in found]
            read = {use.version or self._assumed.get(use.table.id) for use in uses}
            versions = {reference.version} if reference.version else read
            table = uses[0].table if uses else self._table
            at = TableAt(table, versions.pop() if len(versions) == 1 else None)
        self.versions[rows := self._lake.rows(at)] = at
        return rows

    @cached_property
    def sources(self) -> list[SourceRows]:
        if not self.origin:
            at = TableAt(self._table, self._step.commit.version)
            return [SourceRows(at, None, UNKNOWN, NO_RUN)]
        found = self._replayed(self.replay) if self.replay else self._by_column_lineage()
        return merged(each._replace(run=self.origin.run) for each in found)

    def _replayed(self, replay: Replay) -> Iterator[SourceRows]:
        notes = "; ".join(self._notes(replay)) or None
        found = replay.sources(self.rows, self._lake.sandbox)
        if not found:
            yield from (SourceRows(at, None, REPLAYED, notes) for at in self.tested.values())
        for table, rows, basis, reason in found:
            at = self.versions[table] if table else TableAt(self._table, self._step.commit.version)
            is_followed = replay.query.keeps_old_values or at.table.id != self._table.id
            reason = reason and reason_of(UnknowableError(reason))
            yield SourceRows(at, rows, basis, reason or notes, is_followed=is_followed)

    def _notes(self, replay: Replay) -> Iterator[str]:
        if replay.unchecked:
            yield f"left out of the check: {', '.join(replay.unchecked)}"
        if names := sorted(self.assumed_sources):
            yield f"{EARLIEST_VERSION}: {', '.join(names)}"
        if replay.reads_zoned_times:
            yield "the run's time zone was taken to be UTC"
        if replay.plan.clock_decides:
            yield "the time in its conditions was taken to be the run's start"
        if names := sorted({at.table.name for at in self.tested.values()}):
            yield f"other rows decide too, in a negation or a comparison: {', '.join(names)}"

    @property
    def tested(self) -> dict[TableRows, TableAt]:
        """The other tables whose rows may decide a result without being its sources."""
        leaves = self.replay.plan.leaves if self.replay else []
        found = {leaf.table: self.versions[leaf.table] for leaf in leaves if leaf.is_tested}
        return {rows: at for rows, at in found.items() if at.table.id != self._table.id}

    def _by_column_lineage(self) -> Iterator[SourceRows]:
        assert self.origin
        inputs, commit = self.inputs, self._step.commit
        for at in inputs:
            try:
                yield SourceRows(at, self._with_same_keys(at), SUPERSET, self._no_replay_reason)
            except UnknowableError as error:
                reasons = dict.fromkeys([self._no_replay_reason, reason_of(error)])
                yield SourceRows(at, None, UNKNOWN, ", and ".join(reasons))
        if len(inputs) < len(self.origin.run.inputs) and commit.parent_version:
            yield SourceRows(
                TableAt(self._table, commit.parent_version), None, UNKNOWN, self._no_replay_reason
            )
        elif not inputs:
            reason = f"{self._no_replay_reason}, and it reported no source"
            yield SourceRows(TableAt(self._table, commit.version), None, UNKNOWN, reason)

    def _with_same_keys(self, at: TableAt) -> RowSet:
        assert self.origin
        source, values = self._lake.rows(at), {}
        stored = {name.lower(): own for name, own in self._stored_names.items() if own}
        copies = copied_columns(self.origin, self._table.id, at.table.id)
        for field in source.columns.type:
            if name := stored.get(copies.get(field.name.lower(), "")):
                own = distinct_values(self.rows, name)
                if own is not None and (own := as_values_of(own, field.type)) is not None:
                    values[field.name] = own
        if not values:
            raise UnknowableError("no key passes through from this table")
        if not (rows := source.matching(values)):
            raise UnknowableError("no row of this table has the row's keys")
        return rows
