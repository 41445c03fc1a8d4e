"""One statement's replay: from some rows that it wrote to the source rows behind them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowline._core.errors import UnknowableError
from rowline.audit.replay import check
from rowline.audit.replay.binding import Resolve, bind
from rowline.audit.replay.narrowing import Narrowed, distinct_values, narrowed
from rowline.audit.replay.plan import Leaf, LeafColumn, quoted
from rowline.audit.replay.rewrite import rewrite
from rowline.audit.replay.sandbox import Sandbox
from rowline.audit.replay.statement import RowQuery
from rowline.rows.row_set import RowSet, TableRows

REPLAYED, SUPERSET, UNKNOWN = "replayed", "superset", "unknown"

_DIFFERS = "the replay did not give the stored row"
_EQUAL_ROWS = "the statement gives more rows with these values than are asked about"


class Sources(NamedTuple):
    """Rows of one table that lie behind the wanted ones. There are none if the basis is unknown."""

    table: TableRows | None
    """None if the statement reads no table."""
    rows: RowSet | None
    basis: str
    reason: str | None = None


class Replay:
    def __init__(
        self, query: RowQuery, resolve: Resolve, now: datetime, columns: Mapping[str, str | None]
    ) -> None:
        """`columns` maps the target's columns at the commit to their names in the wanted rows."""
        bound = bind(query.query, query.dialect, resolve, now)
        self.plan, result = rewrite(bound)
        self.query, self._unrepeatable_reason = query, bound.unrepeatable_reason
        self.plan.staged(result)
        places = _output_positions([each.name for each in result.outputs], query, list(columns))
        self._outputs = {name: result.outputs[place] for name, place in places.items()}
        self._stored_names = columns
        self._checked = {
            name: result.columns[place]
            for name, place in places.items()
            if columns[name] and not self._outputs[name].uses_clock
        }
        self.unchecked = [name for name in columns if name not in self._checked]
        """The columns that come from the clock, that the table fills in, or that are gone."""
        self.has_differed = False
        """Whether it has run to its end without giving one of the wanted rows."""

    @property
    def clock_columns(self) -> list[str]:
        """The columns that hold only the time of the run."""
        return [name for name, each in self._outputs.items() if each.uses_clock and not each.inputs]

    @property
    def reads_clock(self) -> bool:
        """Whether the run's time filters rows, or is combined with source values in a column."""
        mixed = (each.uses_clock and each.inputs for each in self._outputs.values())
        return self.plan.clock_decides or any(mixed)

    @property
    def reads_zoned_times(self) -> bool:
        """Whether a zoned timestamp is tested or computed with, so the time zone may matter."""
        computed = (each.inputs for each in self._outputs.values() if not each.domain)
        columns = self.plan.deciding.union(*computed)
        return any(
            getattr(leaf.table.columns.type.field(x).type, "tz", None) for leaf, x in columns
        )

    def is_row_by_row(self, table: TableRows) -> bool:
        """Whether each result row depends on one row of the table, and on none of its others."""
        leaves = (leaf for leaf in self.plan.leaves if leaf.table is table)
        is_plain = not any(leaf.is_tested or leaf.can_displace for leaf in leaves)
        return is_plain and len(self.plan.stages) == 1

    def columns_read(self, table: TableRows, outputs: Collection[str] | None = None) -> set[str]:
        """The table's columns that affect the target's `outputs`, or by default any column."""
        used = self.plan.deciding.union(
            *(
                each.inputs
                for name, each in self._outputs.items()
                if outputs is None or name in outputs
            )
        )
        return {name for leaf, name in used if leaf.table is table}

    def sources(self, wanted: RowSet, sandbox: Sandbox) -> list[Sources]:
        try:
            if self._unrepeatable_reason or not self._checked:
                raise UnknowableError(
                    self._unrepeatable_reason or "none of the row's columns can be checked"
                )
            found, unmatched = self._replayed(wanted, sandbox)
        except UnknowableError as error:
            return self._fallback(wanted, error.reason)
        self.has_differed |= bool(unmatched)
        return found + (self._fallback(unmatched, _DIFFERS) if unmatched else [])

    def if_tested_against(
        self, table: TableRows, other: TableRows, mixed: TableRows, wanted: RowSet, sandbox: Sandbox
    ) -> tuple[list[RowSet], list[RowSet]] | None:
        """Replay with the tests, such as NOT EXISTS, reading `other` in place of `table`.

        Returns None if the wanted rows keep their sources. Otherwise it returns the rows that the
        tests could see in `table` and in `other`. `mixed` is `other` with the source rows of
        `table` in place of its own.
        """
        leaves = [
            x for x in self.plan.leaves if x.table is table and (x.is_tested or x.can_displace)
        ]
        if not leaves:
            return None
        outcomes, seen = [], []
        try:
            for version in (table, other):
                for leaf in leaves:
                    leaf.table = version
                seen.append([each.rows for each in self._narrowed(wanted) if each.leaf in leaves])
                for leaf in (x for x in leaves if version is other and not x.is_tested):
                    leaf.table = mixed
                found = self.sources(wanted, sandbox)
                outcomes.append([(x.basis, x.rows and x.rows.positions) for x in found])
        finally:
            for leaf in leaves:
                leaf.table = table
        is_checked = all(basis == REPLAYED for basis, _ in outcomes[0])
        return None if is_checked and outcomes[0] == outcomes[1] else (seen[0], seen[1])

    def _replayed(self, wanted: RowSet, sandbox: Sandbox) -> tuple[list[Sources], RowSet]:
        sandbox.begin()
        loaded = {}
        for each in self._narrowed(wanted):
            loaded[each.leaf], names = each.rows, {name: name for name in each.leaf.columns}
            _load(sandbox, each.leaf.name, each.rows, names, each.read())
        stored = {str(self._stored_names[name]): name for name in self._checked}
        _load(sandbox, check.STORED, wanted, stored, wanted.read(wanted.selected(stored)))
        for stage in self.plan.stages:
            sandbox.execute(f"CREATE TABLE {stage.name} AS {stage.sql}")
        computed = [name for name in self._checked if not self._outputs[name].domain]
        matches = check.match(sandbox, self.plan.stages[-1], self._checked, computed)
        behind = check.follow(sandbox, self.plan)
        found = []
        for leaf in (leaf for leaf in loaded if leaf.name in behind):
            numbers, exact = (behind[leaf.name][name].to_numpy() for name in ("n", "exact"))
            found.append(Sources(leaf.table, loaded[leaf].pick(numbers[exact]), REPLAYED))
            rest = loaded[leaf].pick(numbers[~exact])
            found.append(Sources(leaf.table, rest, SUPERSET, _EQUAL_ROWS))
        unmatched = np.setdiff1d(np.arange(len(wanted)), matches["n"].to_numpy())
        return [each for each in found if each.rows], wanted.pick(unmatched)

    def _narrowed(self, wanted: RowSet) -> Iterator[Narrowed]:
        values: list[tuple[LeafColumn, pa.Array]] = []
        for name in self._checked:
            filters = self._outputs[name].filters
            own = distinct_values(wanted, str(self._stored_names[name])) if filters else None
            values += [(column, own) for column in filters if own is not None]
        return narrowed(self.plan, values)

    def _fallback(self, wanted: RowSet, reason: str) -> list[Sources]:
        return list(self._by_keys(wanted, reason)) or [Sources(None, None, UNKNOWN, reason)]

    def _by_keys(self, wanted: RowSet, reason: str) -> Iterator[Sources]:
        """The rows that have the wanted rows' values in the columns that pass through unchanged."""
        try:
            found = [each for each in self._narrowed(wanted) if each.leaf.is_traced]
        except UnknowableError as error:
            yield from _unknown(self.plan.leaves, error.reason)
            return
        if any(each.by_row for each in found) and not any(each.rows for each in found):
            yield from _unknown(self.plan.leaves, f"{reason}, and no source row has its keys")
            return
        for each in found:
            if not each.by_row:
                no_key = f"{reason}, and no key passes through from this table"
                yield from _unknown([each.leaf], no_key)
            elif each.rows:
                yield Sources(each.leaf.table, each.rows, SUPERSET, reason)


def _unknown(leaves: Iterable[Leaf], reason: str) -> Iterator[Sources]:
    return (Sources(leaf.table, None, UNKNOWN, reason) for leaf in leaves)


def _output_positions(outputs: list[str], query: RowQuery, columns: list[str]) -> dict[str, int]:
    """For each column of the target that the query fills, the place of its output."""
    by_lower = {name.lower(): name for name in columns}
    names = list(query.names or outputs)
    is_named = len(set(names)) == len(names) and by_lower.keys() >= set(names)
    if query.names is None and not is_named and len(outputs) == len(columns):
        names = list(by_lower)  # the engine has named some columns itself
    if len(names) < len(outputs):
        raise UnknowableError("the statement gives more columns than the table has")
    places = zip(names, range(len(outputs)), strict=False)
    return {by_lower[name]: place for name, place in places if name in by_lower}


def _load(
    sandbox: Sandbox, table: str, rows: RowSet, names: Mapping[str, str], read: Iterable[pa.Table]
) -> None:
    """Load rows into the sandbox. Their numbers go in a column with the table's own name."""
    columns = rows.selected(names)
    fields = [field.with_name(names[field.name]) for field in columns.type if names]
    schema = pa.schema([(table, pa.int64()), *fields])
    batches = (
        pa.table([batch["n"], *(batch["values"].flatten() if names else ())], schema=schema)
        for batch in read
    )
    sandbox.load(quoted(table), schema, batches)
