"""The source rows of some rows, and the basis on which they are known."""

from collections.abc import Iterable
from typing import NamedTuple

from rowline.audit.replay.replay import REPLAYED, SUPERSET
from rowline.audit.why.lake import TableAt
from rowline.rows.row_set import RowSet
from rowline.store.records import Run


class SourceRows(NamedTuple):
    """Source rows in one version of a table. If `rows` is None, `reason` may say why."""

    at: TableAt
    rows: RowSet | None
    basis: str
    reason: str | None = None
    run: Run | None = None
    """The run that read them."""
    is_followed: bool = True
    behind: TableAt | None = None
    """The downstream table and version whose rows came from these."""


def as_superset(found: SourceRows, reason: str) -> SourceRows:
    return found._replace(basis=SUPERSET, reason=reason) if found.basis == REPLAYED else found


def merged(found: Iterable[SourceRows]) -> list[SourceRows]:
    """Merge the entries so that each source row of a run comes once, with its best basis."""
    alike: dict[SourceRows, RowSet | None] = {}
    for each in sorted(found, key=lambda each: each.basis):
        earlier = alike.get(key := each._replace(rows=None))
        alike[key] = earlier | each.rows if earlier and each.rows else each.rows
    result, seen = [], dict[object, RowSet]()
    for key, rows in alike.items():
        if rows and (known := seen.get((key.at, key.run))):
            rows, seen[key.at, key.run] = rows - known, rows | known
        elif rows:
            seen[key.at, key.run] = rows
        result += [key._replace(rows=rows)] if rows is None or rows else []
    return result
