"""Compares a replay's rows with the stored ones, and follows those that match to their sources."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from rowline.audit.replay.plan import Frame, Plan, Stage, quoted
from rowline.audit.replay.sandbox import Sandbox

STORED = "rowline:stored"
# Engines add numbers in different orders, so a computed float can differ in its last digits.
_TOLERANCES = {"DOUBLE": 1e-10, "FLOAT": 1e-6}


def match(
    sandbox: Sandbox, result: Stage, columns: Mapping[str, str], computed: Sequence[str]
) -> pa.Table:
    """Find the stored rows that the replay reproduced.

    Returns each one's number `n`, and `exact` if the replay gave it no more often than it is
    stored. `columns` maps each stored column that is checked to the result's column.
    """
    stored, replayed = _types(sandbox, quoted(STORED)), _types(sandbox, result.name)
    keys = ", ".join(map(quoted, columns))
    equal = " AND ".join(
        _equal(
            f"s.{quoted(own)}", stored[quoted(own)], f"r.{other}", replayed[other], own in computed
        )
        for own, other in columns.items()
    )
    groups = f"SELECT list({quoted(STORED)}) AS numbers, {keys} FROM {quoted(STORED)} GROUP BY ALL"
    sandbox.execute(f"""
        CREATE TABLE "rowline:matches" AS
        SELECT numbers, ids, len(ids) = len(numbers) AS exact FROM (
            SELECT any_value(s.numbers) AS numbers, list(r.rowid) AS ids
            FROM ({groups}) s JOIN {result.name} r ON {equal} GROUP BY s.numbers[1]
        ) WHERE len(ids) >= len(numbers)""")
    return sandbox.query('SELECT unnest(numbers) AS n, exact FROM "rowline:matches"')


def _types(sandbox: Sandbox, table: str) -> dict[str, str]:
    rows = sandbox.query(f"SELECT column_name, column_type FROM (DESCRIBE {table})").to_pylist()
    return {quoted(row["column_name"]): row["column_type"] for row in rows}


def _equal(stored: str, kind: str, value: str, replayed_kind: str, is_computed: bool) -> str:
    """The SQL condition that the replayed value, in the column's type, is the stored one."""
    cast = value if kind == replayed_kind else f"TRY_CAST({value} AS {kind})"
    same = f"{stored} IS NOT DISTINCT FROM {cast}"
    if is_computed and kind in _TOLERANCES:
        same = f"({same} OR abs({stored} - {cast}) <= {_TOLERANCES[kind]} * abs({stored}))"
    elif kind.startswith("DECIMAL") and replayed_kind == "DOUBLE":
        # DuckDB divides decimals as floats, where Spark rounds the exact quotient.
        half = 0.5 * 10 ** -int(kind.rstrip(")").partition(",")[2])
        margin = f"{half} + 1e-14 * abs({value})"
        same = f"({same} OR abs(CAST({stored} AS DOUBLE) - {value}) <= {margin})"
    return f"{same} AND ({stored} IS NULL) = ({value} IS NULL)"


def follow(sandbox: Sandbox, plan: Plan) -> dict[str, pa.Table]:
    """By leaf name, the number `n` of each source row of a match, and whether that is `exact`."""
    result = plan.stages[-1]
    wanted = {result.name: 'SELECT unnest(ids) AS n, exact FROM "rowline:matches"'}
    for stage in reversed(plan.stages):
        if stage.name not in wanted:
            continue
        chosen = f'"rowline:chosen{len(wanted)}:{stage.name.strip(chr(34))}"'
        sandbox.execute(f"CREATE TABLE {chosen} AS {_distinct_rows(wanted[stage.name])}")
        rows = " UNION ALL ".join(
            [f"FROM {chosen}", *(_in_frame(stage, chosen, each) for each in stage.frames)]
        )
        for each in stage.witnesses:
            value = f"unnest(s.{each.column})" if each.is_list else f"s.{each.column}"
            found = f"""SELECT {value} AS n, exact
                FROM {stage.name} s JOIN ({_distinct_rows(rows)}) o ON o.n = s.rowid"""
            wanted[each.table] = " UNION ALL ".join(filter(None, [wanted.get(each.table), found]))
    traced = (leaf.name for leaf in plan.leaves if quoted(leaf.name) in wanted)
    return {name: sandbox.query(_distinct_rows(wanted[quoted(name)])) for name in traced}


def _distinct_rows(rows: str) -> str:
    return f"SELECT n, bool_or(exact) AS exact FROM ({rows}) WHERE n IS NOT NULL GROUP BY n"


def _in_frame(stage: Stage, chosen: str, frame: Frame) -> str:
    """The SQL for the rows that lie in the window frame of any chosen row."""
    partition, first, last, before, after = frame
    own = f"""SELECT {partition} AS part, {first} - {before} AS lowest, {last} + {after} AS highest,
        exact FROM {stage.name} s JOIN {chosen} ON n = s.rowid"""
    return f"""
        SELECT o.n, o.exact FROM (
            SELECT s.rowid AS n, {partition} AS part, {first} AS first, {last} AS last, e.exact
            FROM {stage.name} s, (SELECT DISTINCT exact FROM {chosen}) e
        ) o ASOF JOIN (
            SELECT part, exact, lowest, max(highest) AS highest FROM ({own}) GROUP BY ALL
        ) w ON o.part = w.part AND o.exact = w.exact AND o.last >= w.lowest
        WHERE o.first <= w.highest"""
