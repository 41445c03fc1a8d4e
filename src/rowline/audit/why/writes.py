"""Groups a table's commits into writes. A job's delete and its next append are one write."""

from collections.abc import Iterator
from typing import NamedTuple

from rowline.audit.history import History
from rowline.audit.why.images import moved_rows
from rowline.audit.why.lake import LakeReader, TableAt
from rowline.rows.row_set import RowSet
from rowline.store.records import Node


class TableWrite(NamedTuple):
    history: History
    first_index: int
    last_index: int

    def moved_rows(self) -> tuple[RowSet, RowSet]:
        left, arrived = moved_rows(self.history, self.first_index)
        if self.last_index != self.first_index:
            arrived = moved_rows(self.history, self.last_index)[1] | arrived
        return left, arrived


def newest_writes(
    lake: LakeReader, table: Node, history: History, start: int = 0
) -> Iterator[TableWrite]:
    """The writes that changed rows, newest first, back to the commit with the index `start`."""
    indexes = reversed(range(start, len(history.steps)))
    changing = (index for index in indexes if not history.changes_no_rows(index))
    last = next(changing, None)
    while last is not None:
        earlier = next(changing, None)
        if earlier is not None and _is_one_write(lake, table, TableWrite(history, earlier, last)):
            yield TableWrite(history, earlier, last)
            earlier = next(changing, None)
        else:
            yield TableWrite(history, last, last)
        last = earlier


def _is_one_write(lake: LakeReader, table: Node, write: TableWrite) -> bool:
    """One run made both commits, or one job emptied the table and then filled it."""
    steps = [write.history.steps[index] for index in (write.first_index, write.last_index)]
    changes = (step.complete_change for step in steps)
    if [each and any(old for old, _ in each.files) for each in changes] != [True, False]:
        return False
    first, last = (lake.origin(table, step.commit) for step in steps)
    if not (first and last):
        return False
    if first.run.id == last.run.id:
        return True
    is_same_application = first.verb and first.run.parent_id == last.run.parent_id
    if not (is_same_application or first.run.job.id == last.run.job.id):
        return False
    return not lake.rows(TableAt(table, steps[0].commit.version)).size
