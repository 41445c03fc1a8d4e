"""Erases a row's captured values from the evidence, so that the chain still verifies."""

from collections.abc import Sequence
from typing import NamedTuple

from rowline._core.arguments import Location, Where
from rowline.audit import api
from rowline.audit.captured_changes import CapturedChanges, Others
from rowline.audit.history import AuditedTable
from rowline.evidence.erase import drop_stray_files, erase_positions


class Erasure(NamedTuple):
    rows: int
    # Reasons why values of the row may remain, or may still be captured later.
    problems: list[str]


def erase(
    table: Location | AuditedTable,
    where: Where | None,
    row_id: Sequence[int] | None,
    options: api.AuditOptions,
    others: Others | None = None,
) -> Erasure:
    """Erase the rows that a trace finds. Earlier tables at this location are searched too."""
    audited = table if isinstance(table, AuditedTable) else api.open_table(table, options)
    if not (evidence := audited.evidence).head:
        return Erasure(0, [])
    evidence.folder.drop_expired_values()
    drop_stray_files(evidence)
    found = CapturedChanges(audited, where, row_id, options, others)
    for (location, file), positions in found.positions.items():
        erase_positions(evidence, location, file, sorted(positions))
    return Erasure(sum(map(len, found.positions.values())), found.problems)
