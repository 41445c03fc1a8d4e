"""Real Spark writes the tables, and its own `_metadata.row_id` or `_row_id` is the right answer."""

import json
import os
import re
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import rowline
from rowline._api import open_table
from rowline.emitters.diff import diff
from rowline.emitters.protocol.span import Span
from rowline.emitters.tables.table import resolve
from support import spark
from support.command import completed, facets
from support.expected import by_key, by_row_id, counts, id_sets, sizes, transitions
from support.spark_scenarios import SCENARIOS
from support.watching import Watch

# These need more than the common check, and have tests of their own.
SPECIAL = {"delta_shallow_clone", "delta_vacuum", "iceberg_branch_and_tag", "iceberg_expired"}


@pytest.fixture(scope="module")
def histories(spark_folder):
    """ROWLINE_TEST_HISTORIES names a folder that `python -m support.spark random` has filled."""
    folder = os.environ.get("ROWLINE_TEST_HISTORIES")
    return _load_all(folder) if folder else spark.random_histories(spark_folder)


def _load_all(folder):
    runs = [Path(folder), *Path(folder).glob("seed-*")]
    return {run / name: oracle for run in runs for name, oracle in spark.load(run).items()}


@pytest.fixture(scope="module")
def scenarios(spark_folder):
    return spark.scenarios(spark_folder)


def moves(oracle, **options):
    """Our commits, less the schema changes that make no version."""
    commits = rowline.log(oracle["path"], **options)
    return [commit for commit in commits if "schema." not in commit.version]


def check(oracle, **options):
    """Returns how many commits had each basis."""
    commits = moves(oracle, **options)
    assert [c.table_version for c in commits] == [step["version"] for step in oracle["steps"]]
    for commit, (step, before, after) in zip(commits, transitions(oracle), strict=True):
        where = f"{oracle['path']} at {step['version']}: {step['action']}"
        if step["rollback"] and numbered_apart(oracle, commit.parent_version, step["version"]):
            # Spark's ids would tell of a mass delete and insert, of rows that merely stayed.
            assert commit.rows.renumbered and commit.rows.row_ids is None, where
            before, after = ([[None, None, row[2]] for row in rows] for rows in (before, after))
        else:
            assert not commit.rows.renumbered, where
        check_commit(commit.rows, step, before, after, where)
    return Counter(commit.rows.basis for commit in commits)


def numbered_apart(oracle, *versions):
    """Whether two Iceberg snapshots with ids got them from different first commits in V3."""
    steps = {step["version"]: step for step in oracle["steps"]}

    def unnumbered(version):
        return any(row[0] is None for row in steps[version]["rows"])

    def numbering(version):
        while (parent := steps[version]["parent"]) and not unnumbered(parent):
            version = parent
        return version

    return not any(map(unnumbered, versions)) and len(set(map(numbering, versions))) > 1


def matched(statement, before):
    """The keys that an UPDATE's condition or a MERGE's list of values picks, by SQLite."""
    if statement.startswith("UPDATE"):
        condition = statement.rpartition(" WHERE ")[2]
    else:
        source = re.findall(r"\((\d+), '", statement) if statement.startswith("MERGE") else []
        condition = f"id IN ({', '.join(source)})"
    columns = ", ".join(f"value ->> '{name}' AS {name}" for name in before[0][2])
    query = f"SELECT id FROM (SELECT {columns} FROM json_each(?)) WHERE {condition}"
    with closing(sqlite3.connect(":memory:")) as database:
        return {key for (key,) in database.execute(query, [json.dumps([row[2] for row in before])])}


def check_commit(rows, step, before, after, where):
    assert rows.net_rows == len(after) - len(before), where
    assert rows.rows_before in (len(before), None), where
    keyed = by_key(before, after)
    if (before or after) and all(row[0] is not None for row in (*before, *after)):
        assert rows.basis == "row-id", where
        assert id_sets(rows) == by_row_id(before, after), where
        assert counts(rows) == sizes(id_sets(rows)), where
    elif rows.basis == "row-id":
        # Only one side has ids, so the key says which rows they belong to.
        assert id_sets(rows) == {
            "inserted": {row[0] for row in after if row[2]["id"] in keyed["inserted"]},
            "updated": set(),
            "deleted": {row[0] for row in before if row[2]["id"] in keyed["deleted"]},
        }, where
        assert not keyed["updated"], where
    elif rows.basis == "unknown":
        assert counts(rows) == (None, None, None) and rows.reason, where
    elif rows.basis == "writer" and any(w in step["kind"] for w in ("overwrite", "replace")):
        # An overwrite deletes and inserts also the rows whose keys come back.
        assert rows.updated == 0, where
        assert rows.inserted - len(keyed["inserted"]) == rows.deleted - len(keyed["deleted"]) >= 0
    elif rows.basis in ("writer", "change-feed"):
        # A row that the statement matched counts as updated, even if it got the values it had.
        updated = keyed["updated"] | (matched(step["action"], before) - keyed["deleted"])
        assert counts(rows) == sizes(keyed | {"updated": updated}), where
    else:
        assert counts(rows) == sizes(keyed), where


def test_random_histories(histories):
    """At every commit our id sets equal the difference of Spark's answers."""
    bases = sum(map(check, histories.values()), Counter())
    print(f"{bases.total()} commits: {dict(bases)}")
    assert bases.total() >= 150
    assert bases["row-id"] > bases.total() / 2


def test_the_size_before_each_commit_and_its_changed_columns(histories, tmp_path):
    """Only V2's position delete files hide a table's size. Rows are compared by id or by key."""
    compared = 0
    for number, oracle in enumerate(histories.values()):
        options = {"count_columns": ["*"], "table_key": ["*=id"]}
        (watch := Watch(tmp_path / str(number), oracle["path"], **options)).once()
        found = {
            facets(e)["rowline_snapshot"]["version"]: facets(e) for e in completed(watch.events)
        }
        for step, before, after in (e for e in transitions(oracle) if not e[0]["rollback"]):
            snapshot, rows = (
                found[step["version"]][f"rowline_{k}"] for k in ("snapshot", "rowLineage")
            )
            if snapshot["format"] == "delta" or all(row[0] is not None for row in before):
                assert rows["rowsBefore"] == len(before), step["action"]
            old, new = (
                {row[0] if rows["basis"] == "row-id" else row[2]["id"]: row[2] for row in side}
                for side in (before, after)
            )
            if not rows["updated"]:
                assert rows["changedColumns"] == {}
            elif before[0][2].keys() == after[0][2].keys():
                both, compared = old.keys() & new.keys(), compared + 1
                expected = {c: sum(old[k][c] != new[k][c] for k in both) for c in after[0][2]}
                assert rows["changedColumns"] == expected, step["action"]
    print(f"{compared} commits with updates")
    assert compared >= 20


def test_a_key_makes_every_commit_exact(histories):
    """Also the commits from before row lineage was on, and the rollbacks across that line."""
    bases = sum((check(oracle, key="id") for oracle in histories.values()), Counter())
    assert bases.keys() == {"row-id", "key", "files"}


def test_any_starting_point_gives_the_same_commits(histories, scenarios):
    """`--from` loads the state from checkpoints and manifests, and must agree with a full walk."""
    for oracle in (*list(histories.values())[:8], *scenarios.values()):
        for commit in rowline.log(oracle["path"]):
            if commit.kind != "gap":
                span = {"from_": commit.version, "to": commit.version}
                assert list(rowline.log(oracle["path"], **span)) == [commit]


def test_example_lake(spark_folder):
    """The demo shows what Spark says, and backfill and compaction change no row."""
    quiet = []
    for oracle in spark.example_lake(spark_folder).values():
        check(oracle)
        quiet += [c for c in moves(oracle) if c.kind in ("backfill", "maintenance")]
    assert [c.operation for c in quiet] == ["ROW TRACKING BACKFILL", "OPTIMIZE", "replace"]
    assert {counts(commit.rows) for commit in quiet} == {(0, 0, 0)}


@pytest.mark.parametrize("name", sorted(SCENARIOS.keys() - SPECIAL))
def test_scenario(scenarios, name):
    check(scenarios[name])
    assert "unknown" not in check(scenarios[name], key="id")


def test_removing_row_tracking_deletes_nothing(scenarios):
    commits = moves(scenarios["delta_tracking_dropped"])
    backfills = [commit for commit in commits if commit.kind == "backfill"]
    assert {c.operation for c in backfills} == {"ROW TRACKING UNBACKFILL", "ROW TRACKING BACKFILL"}
    assert {counts(commit.rows) for commit in backfills} == {(0, 0, 0)}
    assert "suspended" in {commit.row_tracking for commit in commits}


def test_the_change_feed_ranks_above_metrics(scenarios):
    assert check(scenarios["delta_change_feed"])["change-feed"] == 3


def test_a_clone_reads_its_source_only_when_allowed(scenarios):
    oracle = scenarios["delta_shallow_clone"]
    assert check(oracle, allow_root=oracle["config"]["source"]["path"]) == {"row-id": 2}
    update = moves(oracle)[-1].rows
    assert (update.basis, update.row_ids) == ("writer", None)
    assert "--allow-root" in update.reason


def test_after_vacuum_a_commit_keeps_what_is_still_known(scenarios):
    oracle = scenarios["delta_vacuum"]
    _, insert, vacuumed, *_, update = moves(oracle)
    assert id_sets(insert.rows) == by_row_id([], oracle["steps"][1]["rows"])
    assert (vacuumed.rows.basis, counts(vacuumed.rows)) == ("writer", (0, 1, 0))
    assert "vacuumed" in vacuumed.rows.reason
    assert id_sets(update.rows) == by_row_id(*transitions(oracle)[-1][1:])


def test_an_expired_parent_gives_a_gap_and_no_full_insert(scenarios):
    oracle = scenarios["iceberg_expired"]
    gap, survivor, last = rowline.log(oracle["path"])
    assert (gap.kind, gap.table_version) == ("gap", oracle["config"]["expired"][-1])
    assert (survivor.rows.basis, counts(survivor.rows)) == ("unknown", (None, None, None))
    assert "expired" in survivor.rows.reason
    assert id_sets(last.rows) == by_row_id(*transitions(oracle)[-1][1:])


def test_branches_and_tags(scenarios):
    """Main has the snapshots that it was fast-forwarded over, and not those of other branches."""
    oracle = scenarios["iceberg_branch_and_tag"]
    refs = oracle["config"]["refs"]
    steps = {step["version"]: step for step in oracle["steps"]} | oracle["config"][
        "other_snapshots"
    ]
    main, draft = moves(oracle), moves(oracle, branch="draft")
    assert {commit.version for commit in main} == steps.keys() - {refs["draft"]}
    assert [(c.version, c.branch) for c in draft] == [
        (refs["first"], "main"),
        (refs["draft"], "draft"),
    ]
    assert moves(oracle, branch="first") == main[:1]
    for commit in (*main, *draft):
        step = steps[commit.version]
        before = steps[step["parent"]]["rows"] if step["parent"] else []
        assert id_sets(commit.rows) == by_row_id(before, step["rows"])
    with pytest.raises(rowline.RowlineError, match="never been on main"):
        moves(oracle, from_=refs["draft"])


def test_a_cherry_pick_is_one_load(scenarios):
    oracle = scenarios["iceberg_cherry_pick"]
    commits, staged = moves(oracle), oracle["config"]["staged"]
    assert staged not in [commit.version for commit in commits]
    assert [c.rows.inserted for c in commits if c.source_version == staged] == [2]


def test_a_rollback_gets_an_event_of_its_own(scenarios):
    commits = moves(scenarios["iceberg_roll_forward"])
    assert [c.kind for c in commits] == ["data"] * 3 + ["rollback"] * 2 + ["data"]
    assert len({commit.version for commit in commits}) == len(commits)


@pytest.mark.parametrize(
    ("name", "narrow"), [("delta_schema_changes", "integer"), ("iceberg_schema_changes", "int")]
)
def test_schema_history(scenarios, name, narrow):
    """The changes are those of the scenario's ALTER statements, each in a commit of its own."""
    commits = [c for c in rowline.log(scenarios[name]["path"]) if c.schema_changes]
    changes = [
        (c.change, c.column, c.before, c.after) for each in commits for c in each.schema_changes
    ]
    assert changes == [
        ("rename", "place.town", "city", "town"),
        ("add", "place.country", None, "string"),
        ("drop", "place.zip", narrow, None),
        ("type", "amount", narrow, "long"),
    ]
    assert [(c.kind, counts(c.rows)) for c in commits] == [("metadata", (0, 0, 0))] * 4


@pytest.mark.parametrize(
    "name",
    [
        "delta_schema_changes",
        "delta_special_paths",
        "iceberg_schema_changes",
        "iceberg_orc",
        "iceberg_avro",
        "iceberg_variant",
    ],
)
def test_the_diff_by_key_reads_what_spark_wrote(scenarios, name):
    """With the ids hidden from it, the key finds the same changes across schema changes."""
    table, keyed = open_table(scenarios[name]["path"], {}), 0
    for entry in table.log.entries(Span()):
        exact = resolve(table.storage, entry, None).rows
        change = entry.change
        blind = replace(change, before=change.before._replace(lineage=None))
        rows = diff(table.storage, blind, [("id",)])
        keyed += rows.basis == "key"
        assert (counts(rows), rows.copied) == (counts(exact), exact.copied)
    assert keyed
