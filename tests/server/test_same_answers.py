"""Each question gets the same answer from a server as from the store and the tables themselves."""

import shlex
from datetime import UTC, date, datetime

import pytest

import rowline
from support.command import LAKE, run
from support.lineage import VIEWS

pytestmark = pytest.mark.usefixtures("tokens")

QUERIES = [
    *(
        f"SELECT * FROM {view} ORDER BY 1, 2, 3, 4, 5, 6 LIMIT 500"
        for view in VIEWS
        if view != "pruned"
    ),
    "SELECT job_name, sum(deleted), count(*), avg(inserted) FROM commits GROUP BY 1 ORDER BY 1",
    "SELECT c.version, c.version, NULL FROM commits c WHERE c.path LIKE '%/customers' ORDER BY 1",
    """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3)
        SELECT i, rank() OVER (ORDER BY i DESC), lower('A') || 'b', i / 2 FROM n ORDER BY 1""",
    "SELECT 1 FROM runs WHERE job_name = 'store_events'",
]


def in_python(**place):
    yield rowline.trace("shop.customers", {"id": [3, 20]}, **place)
    yield rowline.trace(LAKE / "orders", row_id=1, **place)
    yield rowline.changes("orders", from_=date(2020, 1, 1), net=True, **place).read_all()
    yield rowline.diff("customers", base=3, head=9, key="id", **place).read_all()
    yield rowline.diff("finance/payments", summary=True, **place)
    yield rowline.blame("orders", **place).read_all()
    yield rowline.why("takings", "country=DE", **place).read_all()
    yield rowline.why("takings", {"country": "DE"}, changed=True, **place).read_all()
    yield rowline.locate("customers", {"id": 20}, **place)
    yield rowline.alerts(when="deleted > 0 AND operation LIKE '%E%'", **place)


def of_store(store):
    [commit, *_] = store.commits("takings")
    now = datetime(2999, 1, 1, tzinfo=UTC)
    yield from (store.tables("cust"), store.tables(no_lineage=True), store.jobs(limit=3, offset=1))
    yield from (store.describe(LAKE / "orders"), store.graph(as_of=now), store.tagged("pii"))
    yield from (store.upstream("shop.revenue", "total"), store.upstream(commit.table, at=2))
    yield from (store.downstream(run=commit.run_id), store.impact("customers", "country"))
    yield from (store.migration_order({"revenue": 1, "orders": 2}), store.gaps("orders"))
    yield from (store.commit("customers", 3), store.commit("nowhere", 3), store.pruned_before())
    yield from (job := store.run(commit.run_id), store.runs(job), store.runs(job.job))
    yield from ((x.columns, sorted(x.rows, key=repr)) for x in map(store.sql, QUERIES))


def test_the_functions(team):
    store, url = team
    pairs = list(zip(in_python(store=store), in_python(server=url), strict=True))
    assert all(len(here) for here, _ in pairs)
    for here, there in pairs:
        assert here == there


def test_the_store(team):
    with rowline.Store(team[0]) as here, rowline.Store(team[1]) as there:
        for one, other in zip(of_store(here), of_store(there), strict=True):
            assert one == other


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("trace customers --where id=3", 0),
        ("trace customers --where nope=3", 1),
        ("changes orders --format csv", 0),
        ("diff customers --base 3 --key id --exit-code", 1),
        ("diff customers --base 99 --exit-code", 2),
        ("blame orders --where id=2 --format jsonl", 0),
        ("why takings --where country=DE --changed", 0),
        ("locate customers --where-file people.csv --format sql", 1),
        ("alerts payments --when 'deleted > 0' --exit-code", 1),
        ("impact shop.customers --column country", 0),
        ("upstream ordres", 1),
        ("graph --format dot", 0),
        ("sql 'SELECT committed_at, deleted FROM commits ORDER BY 1, 2' --format csv", 0),
    ],
)
def test_the_commands(team, tmp_path, line, status):
    (tmp_path / "people.csv").write_text("id\n20\n")
    store, url = team
    here, there = (run(*shlex.split(line), *x) for x in (("--store", store), ("--server", url)))
    assert (here.returncode, there.returncode) == (status, status), (here.stderr, there.stderr)
    # A command that is printed for the user names the store only where that is theirs.
    assert here.stdout.replace(f" --store {store}", "") == there.stdout
    assert here.stderr == there.stderr


def test_a_cursor_moves_as_it_does_here(team, tmp_path, monkeypatch):
    monkeypatch.setenv("ROWLINE_SERVER", team[1])
    for name, place in {"there": {}, "here": {"server": "none", "store": team[0]}}.items():
        counts = [
            len(rowline.changes("payments", cursor=name, key="id", **place).read_all())
            for _ in "12"
        ]
        assert counts[0] and not counts[1]
    assert (tmp_path / "there").read_text() == (tmp_path / "here").read_text()


@pytest.mark.parametrize("command", ["log", "doctor", "emit", "revert --from 13", "report --to 1"])
def test_every_command_takes_a_name(demo_store, command):
    by_name, by_path = (
        run(*command.split(), table, "--store", demo_store)
        for table in ("shop.customers", LAKE / "customers")
    )
    assert by_name.returncode == 0 and len(by_name.stdout) == len(by_path.stdout) > 0


def test_what_a_server_would_answer_otherwise_is_refused(tmp_path):
    (tmp_path / "rowline.yml").write_text("server: http://127.0.0.1:1\nrules: [shrink]")
    with pytest.raises(rowline.RowlineError, match="its own rules"):
        rowline.alerts()
    with pytest.raises(rowline.RowlineError, match="no value for id"):
        rowline.changes("orders", where={"id": []})


def test_a_misspelt_name_gets_the_right_one(demo_store):
    with pytest.raises(rowline.RowlineError, match="did you mean takings"):
        rowline.scan("takngs", store=demo_store)
