"""How many of a commit's updated rows changed in each column."""

from collections import Counter
from collections.abc import Sequence

import pyarrow.compute as pc
from msgspec.structs import replace

from rowline._core.errors import UnknowableError
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.emitters.protocol.change import Change
from rowline.emitters.storage import Storage
from rowline.facets.commit import Commit
from rowline.rows.feed import row_changes


def with_changed_columns(
    storage: Storage, commit: Commit, change: Change, key: Sequence[ColumnPath]
) -> Commit:
    """The commit, whose rows are already worked out. It stays as it is if they cannot be read."""
    try:
        counts = {} if commit.rows.updated == 0 else _count(storage, commit, change, key)
    except UnknowableError:
        return commit
    return replace(commit, rows=replace(commit.rows, changed_columns=counts))


def _count(
    storage: Storage, commit: Commit, change: Change, key: Sequence[ColumnPath]
) -> dict[str, int] | None:
    after = change.after.columns or ()
    columns = UnifiedSchema([change.before.columns, after])
    counts, compared = Counter[str](), 0
    for pairs in row_changes(storage, change, commit.rows, columns, key):
        compared += len(pairs) - pairs["changed"].null_count
        for each in pc.value_counts(pc.list_flatten(pairs["changed"])).to_pylist():
            counts[each["values"]] += each["counts"]
    if compared != commit.rows.updated:
        return None
    # The zeros tell a column that did not change from one that the table does not have.
    unified = columns.unified_paths(after, [(column.name,) for column in after])
    return {column.name: counts[name] for column, [name] in zip(after, unified, strict=True)}
