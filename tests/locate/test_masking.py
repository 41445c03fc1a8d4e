"""The setting that takes the literals out of SQL."""

import json

import pytest
from erasure.oracle import holders

import rowline
from rowline.collector.delivery.collector import Collector
from rowline.facets.masking import queries_of, with_sql_masked
from rowline.facets.sql.masking import MASKED_NOTE, masked_sql
from rowline.store.erasure import lineage_of
from support import lineage
from support.command import run
from support.endpoint import wait_until
from support.events import public_events
from support.locating import ADA
from support.processes import Server

SQL = {"sql": {"query": f"DELETE FROM people WHERE email = '{ADA}'"}}
EVENT = json.dumps(lineage.event("COMPLETE", 1, "forget", 1, job_facets=SQL)).encode()


@pytest.mark.parametrize(
    ("dialect", "query", "masked"),
    [
        ("spark", r"""SELECT 'a\'b', "c", 4L, -1.5e3, X'ff' -- d""", "SELECT '?', '?', ?, -?, '?'"),
        (
            "postgres",
            r"""SELECT 'a\', "c", $$b$$ /* d */ FROM t""",
            """SELECT '?', "c", '?' FROM t""",
        ),
        ("", r"""SELECT 'a\'b', "c", "d@e" FROM t""", "SELECT '?', '?', '?' FROM t"),
        ("", """SELECT "c", "d@e" FROM t""", """SELECT "c", '?' FROM t"""),
        ("spark", "SET x = 'a'", "SET x = '?'"),
        ("spark", "SELECT trim('a' FROM 'b'), array('c')", "SELECT trim('?' FROM '?'), array('?')"),
        (
            "spark",
            "CALL system.rewrite_data_files(table => 'db.t', where => 'id = 4')",
            "CALL system.rewrite_data_files(table => 'db.t', where => '?')",
        ),
        (
            "spark",
            "SELECT 4, s['f']::DECIMAL(9, 2) FROM t VERSION AS OF 3 GROUP BY 1, f(x, 5) LIMIT 7",
            "SELECT ?, s['f']::DECIMAL(9, 2) FROM t VERSION AS OF 3 GROUP BY 1, f(x, ?) LIMIT 7",
        ),
        ("spark", "SELECT 'never ends", ""),
    ],
)
def test_values_go_and_names_versions_and_sizes_stay(dialect, query, masked):
    assert masked_sql(query, dialect) == f"{masked} {MASKED_NOTE}".strip()


@pytest.mark.parametrize(
    ("dialect", "query"),
    [
        ("spark", "CALL gdpr.forget('SECRET')"),
        ("", r"DELETE FROM t WHERE a = 'O\'Brien' AND b = 'SECRET' AND c = 'O\'Neil'"),
        ("bigquery", "DELETE FROM t WHERE name IN UNNEST(['SECRET'])"),
        ("spark", "DELETE FROM t WHERE born IS NOT DISTINCT FROM '1/2/SECRET'"),
        ("spark", "SELECT * FROM a JOIN b ON (4242 = b.id)"),
        ("spark", "SELECT bigint(4242) FROM t WHERE id = decimal(4242)"),
        ("spark", "SET my.email=SECRET@example.org"),
        ("spark", "SELECT /*+ SECRET */ a FROM t"),
    ],
)
def test_a_value_goes_where_a_name_or_a_size_might_stand(dialect, query):
    assert "SECRET" not in (masked := masked_sql(query, dialect)) and "4242" not in masked


def test_a_statement_with_no_literal_stays_as_it_is():
    assert masked_sql("SELECT a\n  FROM t\n", "") == "SELECT a\n  FROM t\n"


def test_real_events_keep_their_lineage():
    events = [each for each in public_events() if queries_of(each)]
    changed = [(each, masked) for each in events if (masked := with_sql_masked(each)) != each]
    assert len(changed) > 10 and all(with_sql_masked(masked) == masked for _, masked in changed)
    assert [lineage_of(masked) for _, masked in changed] == [lineage_of(x) for x, _ in changed]


def test_a_server_neither_keeps_nor_forwards_a_literal(tmp_path, endpoint):
    options = "--store", "sqlite:.rowline/store.db", "--sink", endpoint.url
    with Server(*options, cwd=tmp_path, env={"ROWLINE_MASK_SQL": "true"}) as server:
        assert server.post(EVENT).status < 300
        wait_until(lambda: endpoint.events and "forget" in run("sql", "SELECT * FROM runs").stdout)
        assert b"email = '?'" in endpoint.events[-1] and not holders(ADA, tmp_path / ".rowline")


def test_every_way_out_heeds_the_setting(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "event.json").write_bytes(EVENT)
    rowline.send([EVENT], "sqlite:old/store.db")
    with Collector("old") as collector:
        collector.put([EVENT])
    (tmp_path / "rowline.yml").write_text("mask-sql: true\nstate: out/state")
    rowline.send([EVENT], "file:out/python")
    with rowline.run("forget", sink="file:out/run") as job:
        job.sql(SQL["sql"]["query"])
    run("send", "event.json", "--sink", "file:out/send")
    run("forward", "--once", "--state", "old", "--sink", "file:out/forward")
    run("resend", "--state", "old", "--sink", "file:out/resend")
    assert (
        len(holders("email = '?'", tmp_path / "out") & {str(x) for x in tmp_path.glob("out/*")})
        == 5
    )
    assert not holders(ADA, tmp_path / "out")
