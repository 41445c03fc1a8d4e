"""What one commit did to some rows, without the rows that it rewrote with equal values."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowline.audit.history import History
from rowline.audit.why.images import load_images
from rowline.audit.why.writes import TableWrite
from rowline.emitters.diff.database import open_database, same
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.rows.images import AFTER, BEFORE, as_images, take_images
from rowline.rows.pairs import make_pairs
from rowline.rows.row_set import RowSet

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NONE = -1
_PAIRS_AT_ONCE = 50_000


class SoughtRows(NamedTuple):
    """The rows whose changes are wanted, as they were before some commits and after them."""

    old: Sequence[RowSet]
    new: Sequence[RowSet]
    read: Collection[str] | None = None
    """The columns by which a row is recognised, or None for all."""
    relevant: Collection[str] | None = None
    """The columns whose changes count, or None for all."""


class PairingKeys(NamedTuple):
    given: Sequence[ColumnPath]
    guess: Callable[[], list[str]] = list
    """Guesses a key. It is called only if row ids and values leave rows unpaired."""


class NetChanges(NamedTuple):
    """Pairs of row numbers in `left` and `arrived`. An insert or a delete has -1 on one side."""

    write: TableWrite
    left: RowSet
    arrived: RowSet
    before: NDArray[np.int64]
    after: NDArray[np.int64]
    hides_updates: bool = False
    """With no row ids and no key, a deleted or an inserted row may be half of an update."""
    guessed_key: Sequence[str] = ()
    """The columns that were taken for a key, if they paired any rows."""

    @property
    def history(self) -> History:
        return self.write.history

    @property
    def commit_index(self) -> int:
        return self.write.last_index

    @property
    def old_rows(self) -> RowSet:
        return self.left.pick(self.before[self.before != _NONE])

    @property
    def new_rows(self) -> RowSet:
        return self.arrived.pick(self.after[self.after != _NONE])

    @property
    def deleted_rows(self) -> RowSet:
        return self.left.pick(self.before[self.after == _NONE])

    def counts(self) -> dict[str, int]:
        inserted, deleted = int(sum(self.before == _NONE)), int(sum(self.after == _NONE))
        updated = len(self.before) - inserted - deleted
        return {"inserted": inserted, "updated": updated, "deleted": deleted}

    def only(self, chosen: NDArray[np.bool_] | slice) -> "NetChanges":
        return self._replace(before=self.before[chosen], after=self.after[chosen])

    def pairs(self) -> Iterator[pa.Table]:
        history, index = self.history, self.commit_index
        schemas = self.left.layout.columns or (), self.arrived.layout.columns or ()
        for start in range(0, len(self.before), _PAIRS_AT_ONCE):
            part = self.only(slice(start, start + _PAIRS_AT_ONCE))
            before = self._images(part.old_rows, part.before, BEFORE)
            after = self._images(part.new_rows, part.after, AFTER)
            yield make_pairs(before, after, np.full(len(before), index), history.columns, *schemas)

    def _images(self, rows: RowSet, numbers: NDArray[np.int64], side: int) -> pa.Table:
        columns, exists = self.history.columns, numbers != _NONE
        schema = pa.schema({"id": pa.int64(), "values": columns.type, "n": pa.int64()})
        batches = (each.select(schema.names) for each in rows.read_as(columns))
        found = pa.concat_tables([schema.empty_table(), *batches]).sort_by("n")
        places = np.searchsorted(np.sort(numbers[exists]), numbers)
        return take_images(as_images(found, self.commit_index, side), places, exists)


def net_changes(write: TableWrite, sought: SoughtRows, key: PairingKeys) -> NetChanges:
    """One write's changes to the sought rows, which are paired by row id, key or values."""
    left, arrived = write.moved_rows()
    before = after = np.zeros(0, np.int64)
    lacks_key, guessed = False, list[str]()
    if (left or arrived) and any([*sought.old, *sought.new]):
        sets = [*sought.old, left, arrived, *sought.new]
        columns = UnifiedSchema(each.layout.columns for each in sets)
        with open_database("why") as database:
            names = load_images(database, "images", columns, [left, arrived])
            load_images(database, "sought", columns, [*sought.old, *sought.new])

            def own(wanted: Collection[str] | None) -> list[str]:
                """DuckDB's names for these columns, whatever they were called in each version."""
                found = {
                    columns.unified_paths(schema, [(each.name,)])[0][0]
                    for schema in (rows.layout.columns or () for rows in sets)
                    for each in schema
                    if wanted is None or each.name in wanted
                }
                return [names[name] for name in names if name in found]

            is_whole = all(len(path) == 1 for path in key.given)
            needs_key = _both_sides_have_unmatched(database, own(None))
            given = [path[0] for path in key.given if is_whole]
            guessed = key.guess() if needs_key else []
            keys = list(filter(None, map(own, (given, guessed))))
            lacks_key = needs_key and not keys and not left.layout.lineage
            _keep_changed_images(database, len(sought.old), own(sought.read), keys)
            before, after, used = _pair(database, keys, own(None), own(sought.relevant))
            if own(guessed) not in used or own(guessed) == own(given):
                guessed = []
    hides_updates = lacks_key and bool(_NONE in before or _NONE in after)
    return NetChanges(write, left, arrived, before, after, hides_updates, guessed)


def _both_sides_have_unmatched(database: "DuckDBPyConnection", every: list[str]) -> bool:
    """Whether both sides have a row whose id and values are absent from the other side."""
    absent = " AND ".join(
        f"NOT EXISTS (FROM images o WHERE o.side = 1 - i.side AND {each})"
        for each in ("o.id = i.id", _same("o", "i", every))
    )
    return len(database.sql(f"SELECT DISTINCT side FROM images i WHERE {absent}").fetchall()) == 2


def _same(one: str, other: str, columns: Sequence[str]) -> str:
    return same(one, other, columns) or "TRUE"


def _keep_changed_images(
    database: "DuckDBPyConnection", old: int, read: list[str], keys: list[list[str]]
) -> None:
    """Create the table `chosen`, with the images of the sought rows that have changed."""
    balance = f"sum(CASE WHEN side < {old} THEN -1 ELSE 1 END)"
    partition = ", ".join(read) or "TRUE"
    database.execute(
        f"CREATE TABLE net AS FROM sought QUALIFY {balance} OVER (PARTITION BY {partition}) <> 0"
    )
    identities = ["images.id = o.id", *(_same("images", "o", key) for key in keys)]

    def like(table: str, conditions: Sequence[str]) -> str:
        return " OR ".join(f"EXISTS (FROM {table} o WHERE {each})" for each in conditions)

    found = like("net", [_same("images", "o", read), *identities])
    database.execute(f"CREATE TABLE found AS FROM images WHERE {found}")
    database.execute(
        f"CREATE TABLE chosen AS FROM images WHERE {found} OR {like('found', identities)}"
    )


def _pair(
    database: "DuckDBPyConnection", keys: list[list[str]], every: list[str], relevant: list[str]
) -> tuple[NDArray[np.int64], NDArray[np.int64], list[list[str]]]:
    """Returns the changed rows' numbers before and after, and the keys that paired any rows."""
    database.execute("CREATE TABLE pairs (before BIGINT, after BIGINT, differs BOOLEAN)")

    def pair_by(columns: list[str], only: str = "TRUE") -> int:
        window = f"(PARTITION BY {', '.join(['side', *columns])})"
        rows = f"""SELECT *, row_number() OVER {window} AS place, count(*) OVER {window} AS equals
            FROM chosen"""
        [(count,)] = database.execute(f"""
            INSERT INTO pairs SELECT b.n, a.n, NOT ({_same("b", "a", relevant)})
            FROM ({rows}) b JOIN ({rows}) a ON {_same("b", "a", [*columns, "place"])}
            WHERE b.side = {BEFORE} AND a.side = {AFTER} AND {only}""").fetchall()
        for side, name in enumerate(("before", "after")):
            database.execute(
                f"DELETE FROM chosen WHERE side = {side} AND n IN (SELECT {name} FROM pairs)"
            )
        return int(count)

    pair_by(["id"], "b.id IS NOT NULL")
    pair_by(every)
    used = [key for key in keys if pair_by(key, "b.equals = 1 AND a.equals = 1")]
    pair_by(relevant)
    found = database.sql(f"""
        SELECT before, after FROM pairs WHERE differs
        UNION ALL SELECT n, {_NONE} FROM chosen WHERE side = {BEFORE}
        UNION ALL SELECT {_NONE}, n FROM chosen WHERE side = {AFTER} ORDER BY ALL""").fetchnumpy()
    return np.asarray(found["before"], np.int64), np.asarray(found["after"], np.int64), used
