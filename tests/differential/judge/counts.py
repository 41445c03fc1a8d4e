"""Judges the counts and id sets of one commit of `rowline.log`."""

from collections import Counter

from differential.judge.findings import unknown, wrong
from differential.judge.transition import Changed, row_id_of, was_written

_COUNTS = {"insert": "inserted", "update": "updated", "delete": "deleted"}


def judge_counts(rows, transition, keyed, limits):
    net = len(transition.new.rows) - len(transition.old.rows)
    if rows.net_rows not in (None, net):
        yield wrong("net rows", f"{rows.net_rows}, and {net} in the engine")
    if rows.rows_before not in (None, len(transition.old.rows)):
        yield wrong(
            "rows before", f"{rows.rows_before}, and {len(transition.old.rows)} in the engine"
        )
    counts = rows.inserted, rows.updated, rows.deleted
    if None in counts:
        yield unknown(rows.reason, limits)
    elif transition.has_row_ids:
        yield from _by_row_id(rows, transition)
    elif counts not in (allowed := _allowed_counts(rows.basis, transition)):
        yield wrong(f"counts by {rows.basis}", f"{counts}, and {allowed[0]} in the engine by key")
    elif keyed and rows.basis in ("writer", "change-feed"):
        finding = unknown(rows.reason, limits)
        yield finding._replace(topic=f"the key is not used: {finding.topic}")


def _by_row_id(rows, transition):
    pairs = [pair for pair in transition.pairs(row_id_of) if was_written(pair)]
    for change, name in _COUNTS.items():
        ids = sorted((pair.before or pair.after).row_id for pair in pairs if pair.change == change)
        given = list(getattr(rows.row_ids, name)) if rows.row_ids else []
        if getattr(rows, name) != len(ids):
            yield wrong("counts by row id", f"{getattr(rows, name)} {name}, not {len(ids)}")
        elif ids and not rows.row_ids:
            yield unknown(f"no ids, though the engine has them: {rows.reason}")
        elif given != ids:
            yield wrong("row ids", f"{name} {given}, and {ids} in the engine")


def _allowed_counts(basis, transition):
    """Every (inserted, updated, deleted) that is right on a basis. The first is by key."""
    inserted, updated, arguable, deleted = _counted(transition, transition.key_of)
    allowed = [(inserted, updated + n, deleted) for n in range(arguable + 1)]
    if basis in ("writer", "change-feed", "row-id"):
        # These count what the statement wrote, as updates or as deletes and inserts.
        written = transition.new.rewritten
        inserted, _, _, deleted = _counted(transition, lambda row: row.values["id"])
        if transition.new.kind == "change_id":
            inserted = deleted = 0
        allowed += [(inserted, written, deleted), (inserted + written, 0, deleted + written)]
    return allowed


def _counted(transition, identity):
    found = Counter((pair.change, transition.changed(pair)) for pair in transition.pairs(identity))
    updates = found["update", Changed.YES], found["update", Changed.ARGUABLY]
    return found["insert", Changed.YES], *updates, found["delete", Changed.YES]
