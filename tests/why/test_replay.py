"""The replay of one statement, against a model that keeps each row's sources as it computes it."""

import contextlib
import itertools
import random
from datetime import UTC, date, datetime

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from rowline._core.errors import UnknowableError
from rowline.audit.replay.replay import Replay
from rowline.audit.replay.sandbox import Sandbox
from rowline.audit.replay.statement import row_query
from rowline.emitters.tables.table import Table
from rowline.rows.row_set import TableRows
from rowline.rows.scan import TableScan
from support import random_sql
from support.provenance_model import COLUMNS, RandomQuery, random_tables


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(60) as sandbox:
        yield sandbox


class Lake:
    def __init__(self, folder, sandbox):
        self._folder, self._sandbox, self._numbers = folder, sandbox, itertools.count()
        self.tables = {}

    def add(self, name, rows):
        path = self._folder / f"{name}{next(self._numbers)}"
        write_deltalake(path, rows)
        self.tables[name] = TableRows.of(TableScan(Table(path), statistics=True))

    def sources(self, sql, stored, dialect="duckdb"):
        self.add("target", stored)
        names = stored.column_names
        query = row_query(sql, dialect, names, lambda x: x.parts == ("target",), deleted=False)
        now = datetime(2026, 3, 1, tzinfo=UTC)
        columns = {name: name for name in names}
        replay = Replay(query, lambda x: self.tables[x.parts[-1]], now, columns)
        return replay.sources(self.tables["target"].matching({}), self._sandbox)

    def positions(self, found):
        names = {rows: name for name, rows in self.tables.items()}
        return {(names[x.table], n) for x in found for _, own in x.rows.parts for n in own}


@pytest.fixture
def lake(tmp_path, sandbox):
    return Lake(tmp_path, sandbox)


def integers(rows, names=COLUMNS):
    schema = pa.schema(dict.fromkeys(names, pa.int64()))
    return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows], schema)


@pytest.mark.parametrize("seed", range(3))
def test_the_sources_of_a_random_query_are_exactly_the_models(lake, seed):
    tables = random_tables(seed)
    for name, rows in tables.items():
        lake.add(name, integers(rows))
    queries = (RandomQuery(1000 * seed + n, tables) for n in range(40))
    for query in (each for each in queries if each.rows):
        chosen = random.Random(query.sql).choices([values for values, _ in query.rows], k=2)
        wanted = [row for row in query.rows if row[0] in chosen]
        found = lake.sources(query.sql, integers(values for values, _ in wanted))
        assert {(each.basis, each.reason) for each in found} <= {("replayed", None)}, query.sql
        assert lake.positions(found) == {x for _, behind in wanted for x in behind}, query.sql


@pytest.mark.parametrize(
    "condition",
    [
        "day >= DATE '2026-03-02' AND day < '2026-03-04'",
        "day > '2026-03-01' AND day <= CAST('2026-03-03' AS DATE)",
        "day BETWEEN '2026-03-02' AND '2026-03-03'",
        "n > 1 AND n < 4 AND n < 99999999999",
    ],
)
def test_files_outside_a_range_are_not_read(lake, tmp_path, condition):
    days = pa.array([date(2026, 3, n) for n in range(1, 5)])
    rows, path = pa.table({"day": days, "n": pa.array([1, 2, 3, 4], pa.int32())}), tmp_path / "days"
    write_deltalake(path, rows, partition_by=["day"])
    lake.tables["days"] = TableRows.of(TableScan(Table(path), statistics=True))
    for file in path.glob("day=2026-03-0[14]/*"):
        file.unlink()
    [found] = lake.sources(f"SELECT sum(n) AS n FROM days WHERE {condition}", integers([[5]], "n"))
    assert (found.basis, len(found.rows)) == ("replayed", 2)


def test_a_process_is_used_again_only_if_it_did_not_fail_and_then_has_no_tables():
    def ask(sql):
        with Sandbox(60) as sandbox:
            sandbox.begin()
            sandbox.execute("CREATE TABLE t AS SELECT 1 AS n")
            with contextlib.suppress(UnknowableError):
                sandbox.query(sql)
            return sandbox._worker

    first = ask("FROM t")
    assert ask("FROM t") is first and ask("FROM missing") is first
    assert ask("FROM t") is not first


def test_nearly_all_of_duckdbs_syntax_is_replayed(lake):
    database, draw = duckdb.connect(), random.Random(0)
    for name, columns in random_sql.TABLES.items():
        rows = integers([draw.choices(range(4), k=len(columns)) for _ in range(8)], columns)
        database.register(name, rows)
        lake.add(name, rows)
    reasons = []
    for sql in (random_sql.RandomSql(seed).query() for seed in range(80)):
        result = database.sql(sql)
        if stored := integers(result.fetchall(), [name.lower() for name in result.columns]):
            try:
                reasons.append(({x.reason for x in lake.sources(sql, stored)} - {None}, sql))
            except UnknowableError as error:
                reasons.append(({error.reason}, sql))
    failed = [each for each in reasons if each[0]]
    assert len(failed) <= 0.1 * len(reasons), "\n\n".join(map(str, failed))
