"""Finds the captured changes of some rows in the evidence, through a trace."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from rowline._core.arguments import Where
from rowline._core.errors import RowlineError
from rowline.audit import api
from rowline.audit.formats import without_columns
from rowline.audit.history import AuditedTable, History
from rowline.audit.records import PRESENT
from rowline.audit.trace import Tracer
from rowline.emitters.iceberg.locate import NESTED
from rowline.emitters.protocol.span import Span
from rowline.evidence.folder import CapturedFile
from rowline.evidence.table import TableFolder
from rowline.rows.images import SIDES

Others = Callable[[History, pa.Table], pa.Array]
"""Of a trace's records, the numbers of the rows that are to be left alone."""


class CapturedChanges:
    def __init__(
        self,
        audited: AuditedTable,
        where: Where | None,
        row_id: Sequence[int] | None,
        options: api.AuditOptions,
        others: Others | None = None,
    ) -> None:
        """Earlier tables at this location are searched too."""
        self._question, self._others = (where, row_id, options), others
        self.positions: dict[tuple[str, CapturedFile], set[int]] = defaultdict(set)
        """In each file, those that have not been erased."""
        self.problems: list[str] = []
        """Why there may be more, now or later."""
        evidence, current = audited.evidence, audited.table_id()
        table_ids = {each.commit.table_id for each in evidence.records().values() if each.values}
        former = sorted(table_ids - {current, None}, key=str)
        for table_id in (None, *former):
            try:
                self.problems += self._search(History(audited, Span(statistics=True), table_id))
            except RowlineError as error:
                # This table may lack the columns, but the others must still be searched.
                if not former:
                    raise
                which = f"the earlier table {table_id}" if table_id else "today's table"
                self.problems.append(f"{which} could not be searched: {error}")
        if audited.table and current in table_ids and not self.problems:
            # Search the evidence alone too, in case the table was edited or restored from a copy.
            history, tracer = History(audited, Span(), current), None
            with suppress(RowlineError):  # a column newer than any record was never captured
                tracer = self._tracer(history)
            self._add_traced(tracer)
        if TableFolder.of(evidence.folder, earlier := f"{audited.root}/{NESTED}").head().newest:
            self.problems.append(
                f"there is evidence of this table under {earlier} too; erase there as well"
            )

    def _tracer(self, history: History) -> Tracer | None:
        where, row_id, options = self._question
        # Row ids start again in each table, so in an earlier one they mean other rows.
        if row_id and history.is_former:
            return None
        with api.open_tracer(history, where, row_id, options) as tracer:
            return tracer

    def _search(self, history: History) -> list[str]:
        return self._add_traced(self._tracer(history))

    def _add_traced(self, tracer: Tracer | None) -> list[str]:
        """Returns the problems."""
        if tracer is None:
            return []
        records, history, steps = tracer.run(), tracer.history, tracer.history.steps
        problems = [
            f"the row could not be searched for at version {steps[index].commit.version} "
            f"({reason}); erase it by a captured column, or by --row-id"
            for index, reason in tracer.state.gaps.items()
            if history.has_captured_values(index)
        ]
        indexes = {step.commit.version: n for n, step in enumerate(steps)}
        newest = max((n for n in range(len(steps)) if history.record(n)), default=-1)
        if self._others:
            records = records.filter(
                pc.invert(pc.is_in(records["row"], self._others(history, records)))
            )
        records = records.filter(pc.not_equal(records["change"], PRESENT))
        by_version = defaultdict(list)
        for position, version in enumerate(records["version"].to_pylist()):
            by_version[version].append(position)
        for version, positions in by_version.items():
            index, of_commit = indexes[version], records.take(positions)
            if history.has_captured_values(index):
                changes = of_commit.filter(pc.not_equal(of_commit["change"], "gap"))
                self._add_commit(history, index, changes)
            elif index > newest and not steps[index].in_pruned_time:
                problems.append(
                    f"the watcher has yet to record version {version}, in which the row changed; "
                    "erase again once it has"
                )
        return problems

    def _add_commit(self, history: History, index: int, records: pa.Table) -> None:
        uncaptured = history.uncaptured_columns(index)
        wanted = Counter(each for own in _identities(records, uncaptured) for each in own)
        for location, file, pairs, erased in history.captured_parts(index):
            for position, identities in enumerate(_identities(pairs, uncaptured)):
                if not erased[position] and any(wanted[each] > 0 for each in identities):
                    wanted.subtract(identities)
                    self.positions[location, file].add(position)


def _identities(table: pa.Table, uncaptured: set[str]) -> Iterator[list[object]]:
    """Identify each change by its row id, or else by its images. Equal ones are interchangeable."""
    sides = (without_columns(table[side], uncaptured) for side in SIDES)
    for row_id, *values in zip(table["rowId"].to_pylist(), *sides, strict=True):
        images: list[object] = [(side, repr(row)) for side, row in enumerate(values) if row]
        yield images if row_id is None else [row_id]
