"""The rows to put back, from the changes of the undone commits and of all later ones."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from rowline._api.authors import Authors
from rowline._core.arguments import Progress
from rowline._core.errors import RowlineError, UnknowableError
from rowline.audit.changes import ChangeFeed, Gap
from rowline.audit.history import History
from rowline.audit.records import ERASED, PARTLY_CAPTURED
from rowline.audit.revert.undo import RowTimelines
from rowline.audit.stable_ids import id_epochs, keeps_ids
from rowline.emitters.diff.database import insert, open_database, same
from rowline.emitters.diff.key import NEEDS_KEY
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.emitters.files.batches import as_array
from rowline.rows.buckets import in_buckets
from rowline.rows.conversion import converted
from rowline.rows.fold import MEMORY_BYTES, NOT_UNIQUE
from rowline.rows.images import with_columns
from rowline.rows.keys import key_names, key_table, load_keys, pair_keys, require_unique, row_keys
from rowline.rows.pairs import pair_images, pairs_schema
from rowline.rows.scan import TableScan

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PAST_THE_GAP = "; if the commits to undo all came later, give a --from that is past it"


class RevertPlan:
    """The rows to put back, in the table's current columns. With row ids, `key` is None."""

    def __init__(
        self,
        scan: TableScan,
        history: History,
        authors: Authors,
        names: Sequence[str],
        by: str | None,
    ) -> None:
        self._scan, self._history = scan, history
        key = [] if by == "id" and scan.at.layout.lineage else history.resolve_key(names)
        if not key and (by == "key" or not scan.at.layout.lineage):
            raise RowlineError(NEEDS_KEY if by else "rows have no ids, so revert needs --key COL")
        if key:
            history.pair_by_key()
        names = [".".join(path) for path in key]
        self.feed = ChangeFeed(history, authors, names)
        self.key: list[ColumnPath] | None = scan.columns.resolve(names) or None
        self._today = next((s.after for s in reversed(history.schemas) if s.after), scan.schema)
        self._columns = UnifiedSchema([self._today])
        self.columns = self._columns.all
        fields = [field for field in pairs_schema(self._columns) if field.name != "commit_index"]
        self.schema = pa.schema([*fields, ("conflict", pa.string())])

    def tables(self, undone: Sequence[int], progress: Progress) -> Iterator[pa.Table]:
        steps = self._history.steps
        versions = pa.array([step.commit.version for step in steps], pa.string())
        indexes = progress(range(min(undone, default=len(steps)), len(steps)))
        identify = partial(row_keys, key=self.key)
        try:
            with ExitStack() as stack:
                check = self.key and _KeyCheck(
                    stack.enter_context(open_database("revert")), self._scan, self.key
                )
                for bucket in in_buckets(
                    self._images(indexes, set(undone)), identify, MEMORY_BYTES
                ):
                    if len(timelines := RowTimelines(pa.concat_tables(bucket), identify, undone)):
                        rows = timelines.undo(self.columns)
                        rows = with_columns(rows, conflict=versions.take(rows["conflict"]))
                        if check:
                            check.require_absent(rows)
                        yield rows.cast(self.schema)
        except UnknowableError as error:
            remedy = "; name a unique one with --key" if error.reason == NOT_UNIQUE else ""
            raise RowlineError(f"this cannot be reverted: {error.reason}{remedy}") from None

    def _images(self, indexes: Iterable[int], undone: set[int]) -> Iterator[pa.Table]:
        history, epochs = self._history, id_epochs(self._history)
        for index in indexes:
            commit = history.steps[index].commit
            at = f"at version {commit.version}"
            lost = [c for c in commit.schema_changes if c.change in ("drop", "type")]
            if index in undone and (dropped := [c.column for c in lost if c.change == "drop"]):
                raise UnknowableError(f"{at}, {dropped[0]} was dropped; rows cannot restore it")
            for pairs in self.feed.pairs(index):
                if isinstance(pairs, Gap):
                    gap = self.feed.builder.gap([index], pairs.reason)
                    remedy = _PAST_THE_GAP if history.steps[index].is_gap else ""
                    raise UnknowableError(gap["reason"][0].as_py() + remedy)
                if reasons := {ERASED, PARTLY_CAPTURED} & set(pairs["reason"].unique().to_pylist()):
                    raise UnknowableError(f"{at}, the files are gone, and {min(reasons)}")
                if lost:
                    raise UnknowableError(
                        f"{at}, rows changed along with the column {lost[0].column}"
                    )
                has_ids = epochs[index] == epochs[-1] and not pairs["rowId"].null_count
                if not (self.key or (has_ids and keeps_ids(history, index))):
                    raise UnknowableError(f"{at}, rows had no stable ids; give --key COL")
                fields = self._columns.as_captured(self._today, history.columns.locate(self._today))
                for images in pair_images(pairs):
                    yield with_columns(images, values=converted(as_array(images["values"]), fields))


class _KeyCheck:
    """Checks that the key is unique in the whole table, since the MERGE finds rows by it."""

    def __init__(
        self, database: "DuckDBPyConnection", scan: TableScan, key: Sequence[ColumnPath]
    ) -> None:
        self._database, self._key = database, key
        load_keys(database, "live", scan, key)
        require_unique(database, "live", key)
        database.execute("CREATE TABLE back AS FROM live LIMIT 0")

    def require_absent(self, rows: pa.Table) -> None:
        """The commits may have deleted one of two rows that shared a key."""
        if not len(inserts := rows.filter(pc.equal(rows["change"], "insert"))):
            return
        self._database.execute("TRUNCATE back")
        insert(self._database, "back", key_table(pair_keys(inserts, self._key)))
        is_same = same("live", "back", key_names(len(self._key)))
        if self._database.sql(f"SELECT 1 FROM live JOIN back ON {is_same} LIMIT 1").fetchall():
            raise UnknowableError(NOT_UNIQUE)
