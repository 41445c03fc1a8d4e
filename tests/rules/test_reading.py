"""Rules as users type them, and the line that each mistake is reported at."""

import pytest

from rowline import RowlineError
from rowline.rules.conditions import refuse_bad_conditions
from rowline.rules.reading import READY_MADE, read_rules
from rowline.rules.ready_made import CHECKS
from support.lineage import add, commit
from support.processes import records, run
from support.rules import alerts_of, counted, settings_of

HOUR = 3_600_000


def test_every_ready_made_rule_has_a_check():
    assert READY_MADE.keys() == {*CHECKS, "late"}


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("shrink", "use", "shrink"),
        ("{use: New_Writer}", "use", "new-writer"),
        ("{name: Half gone, use: shrink, share: 50 %}", "share", 0.5),
        ("{name: Gee\u0308, use: shrink}", "name", "Ge\u00eb"),
        ("{name: shrink, share: .25}", "share", 0.25),
        ("{name: late, after: 1h30m}", "after", 1.5 * HOUR),
        ("{name: late, after: 2 Days}", "after", 48 * HOUR),
        ("{name: new-writer, learn: 0}", "learn", 0),
        ("{name: unusual-size, factor: 10x}", "factor", 10),
        ("{name: a, when: 'deleted > 0;', timeout: 3}", "timeout", 3000),
        ("{name: a, when: 'deleted > 0;'}", "when", "deleted > 0"),
        ("{name: shrink, tables: 2026}", "tables", ("2026",)),
        ("{name: shrink, undecided: alert}", "alerts_if_undecided", True),
    ],
)
def test_a_rule_is_read_as_it_was_meant(tmp_path, text, field, value):
    [rule] = read_rules(settings_of(tmp_path, f"rules:\n  - {text}")).rules
    assert getattr(rule, field) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- shrnk", "did you mean shrink"),
        ("- {name: mine}", "has no condition in `when`"),
        ("- {name: mine, wen: deleted > 0}", "did you mean when"),
        ("- {when: deleted > 0}", "needs a name"),
        ("- late", "two rules are named late"),
        ("- append-only", "needs tables"),
        ("- {name: shrink, share: 30}", "such as 0.3 or 30%"),
        ("- {name: shrink, share: '0,3'}", "such as 0.3 or 30%"),
        ("- {name: shrink, after: 2h}", "unknown key 'after'"),
        ("- {name: x, use: late, after: 120}", "with its unit"),
        ("- {name: x, use: late, after: 1 month}", "with its unit"),
        ("- {name: shrink, tables: []}", "the list is empty"),
        ("- {name: shrink, tables: 'a, b'}", "as a list"),
        ("- {name: shrink, tables: [!scratch ]}", "use exclude"),
        ("- {name: shrink, tables: }", "a value is missing"),
        ("- {name: shrink, notify: [opps]}", "did you mean ops"),
        ("- {name: x, use: shrink, when: deleted > 0}", "either when or use"),
        ("- [shrink]", "write a rule as"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, text, message):
    settings = settings_of(tmp_path, f"notify: {{ops: {{url_env: A}}}}\nrules:\n- late\n{text}")
    with pytest.raises(RowlineError, match=f"rowline.yml, line 4: .*{message}"):
        read_rules(settings)


@pytest.mark.parametrize(
    "text", ["https://hooks.example/secret", "{url: https://h.example/secret}"]
)
def test_a_url_in_the_file_is_refused_and_not_repeated(tmp_path, text):
    with pytest.raises(RowlineError, match=r"line 2: .*url_env") as error:
        read_rules(settings_of(tmp_path, f"notify:\n  ops: {text}"))
    assert "example" not in str(error.value)


def test_a_bad_condition_is_refused_by_the_stores_own_database(store, tmp_path):
    store.create()
    for condition in (
        *("delted > 0", "deleted >", "count(*) > 1", "TRUE) OR (TRUE", "TRUE ORDER BY 1"),
        *("TRUE; DELETE FROM store_events", "deleted > 0 /* and", "deleted > ?", "store_id = 'a'"),
        # These would run, and never fire.
        *("deleted / rows_before > 0.3", "-net_rows / nullif(rows_before, 0) > 0.3"),
        *('kind = "data"', '"delted" > 0', "run_id = NULL"),
    ):
        settings = settings_of(tmp_path, f"rules:\n- name: x\n  when: |\n    {condition}")
        with pytest.raises(RowlineError, match="line 3: the condition is wrong"):
            refuse_bad_conditions(store.url, read_rules(settings).rules)


def test_one_condition_serves_both_databases(store, tmp_path):
    columns = {"changedColumns": {"email": 2, "tier": 0}}
    add(
        store,
        counted("/silver/a", 1, 10, deleted=400) + counted("/bronze/a", 1, 10, deleted=400),
        counted("/silver/a", 2, 20, inserted=1000, deleted=1000, operation="100% WRITE"),
        counted("/silver/a", 3, 30, updated=2, rows=columns)
        + counted("/silver/a", 4, 40, updated=2),
        commit("/silver/a", 5, 50, "/silver/a", rows={"basis": "unknown", "reason": "vacuumed"}),
        counted("/silver/tmp_a", 1, 10, deleted=400),
    )
    found = alerts_of(
        store,
        tmp_path,
        """
        rules:
          - name: mass-delete
            tables: [silver]
            exclude: tmp_*
            when: |
              kind = 'data'  -- not a compaction
              AND 1.0 * -net_rows / rows_before > 0.3
          - name: email
            when: updated > 0 AND CAST(changed_columns ->> 'email' AS bigint) > 0
          - name: tier
            when: version = '3' AND CAST(changed_columns ->> 'tier' AS bigint) > 0
          - name: second
            when: >
              coalesce(operation, '') LIKE '%:%' OR 1 = (SELECT count(*) FROM commits c
              WHERE c.table_id = commits.table_id AND c.committed_at < commits.committed_at)
        """,
    )
    assert [(each.table, each.version, each.rule, each.status) for each in found] == [
        ("silver/a", "1", "mass-delete", "fired"),
        ("silver/a", "2", "second", "fired"),
        ("silver/a", "3", "email", "fired"),
        ("silver/a", "4", "email", "undecided"),
        ("silver/a", "5", "email", "undecided"),
        ("silver/a", "5", "mass-delete", "undecided"),
    ]
    assert found[0].message.endswith("(rows_before = 1000, net_rows = -400)")
    assert found[-1].message == "net_rows and rows_before are not known (vacuumed)"


def test_the_commands_refuse_a_bad_rule_and_check_names_each(tmp_path):
    text = "rules:\n- shrink\n- name: x\n  when: delted > 0\nnotify:\n  ops: {url_env: UNSET}"
    settings_of(tmp_path, text)
    done = run("check", "--format", "jsonl", cwd=tmp_path)
    lines = done.stdout.decode().splitlines()[1:]
    assert done.returncode == 1 and [line[12:14] for line in lines] == ["ok", "fa", "fa"]
    assert "line 4: the condition is wrong: no such column: delted" in lines[1]
    assert "line 6: option url_env" in lines[2]
    assert not (tmp_path / ".rowline").exists()
    done = run("serve", "--port", "0", cwd=tmp_path, env={"UNSET": "http://127.0.0.1:9"})
    assert done.returncode == 1 and "rowline.yml, line 4: the condition is wrong" in done.stderr
    assert records("tables", cwd=tmp_path) == []
