"""Finds the newest write that changed the rows which a question is about."""

from collections.abc import Sequence

from rowline._core.arguments import Where
from rowline._core.errors import RowlineError
from rowline.audit.why.hop import RowHop
from rowline.audit.why.lake import LakeReader, TableAt
from rowline.audit.why.net_changes import NetChanges, PairingKeys, SoughtRows, net_changes
from rowline.audit.why.row_keys import leading_key
from rowline.audit.why.writes import newest_writes
from rowline.rows.matching import FileMatcher
from rowline.rows.where import parse_where, resolve_columns


def last_change(
    lake: LakeReader, at: TableAt, where: Where, key_names: Sequence[str], column: str | None
) -> tuple[NetChanges, set[str]]:
    """The newest change to the matching rows, and the columns in which changes count.

    Unless `column` names it, a column that only holds the time of its run does not count.
    """
    history = lake.history(at)
    conditions = parse_where(history.columns, where)
    keys = PairingKeys([each.path for each in conditions], lambda: leading_key(lake.rows(at)))
    if declared := history.resolve_key(key_names):
        keys = PairingKeys(declared)
    wanted = {path[0] for path in resolve_columns(history.columns, [column] if column else [])}
    for write in newest_writes(lake, at.table, history):
        sides = []
        for rows in write.moved_rows():
            matcher = FileMatcher(conditions, history.columns, rows.layout.columns or ())
            parts = ((f, own & matcher.positions(rows.storage, f)) for f, own in rows.parts)
            sides.append(rows.with_parts(parts))
        if not any(sides):
            continue
        replay = RowHop(lake, at.table, history.steps[write.last_index], sides[1]).replay
        clocks = set(replay.clock_columns if replay else ())
        relevant = wanted or {each.name for each in history.columns.all} - clocks
        changes = net_changes(write, SoughtRows(sides[:1], sides[1:], None, relevant), keys)
        if len(changes.before):
            return changes, relevant
    raise RowlineError("no commit in its history changed such a row")
