"""Each ready-made rule: when it fires, when it does not, and when it cannot tell."""

import pytest

from support.lineage import DAY, add, commit, event, renamed, run, run_id, table
from support.rules import alerts_of, counted

HOUR = 3600
UNKNOWN = {"basis": "unknown", "reason": "the files are gone"}
UNKNOWN |= dict.fromkeys(("inserted", "updated", "deleted", "netRows"))


def by(job):
    return {"writer": {"stamp": {"runId": run_id(job), "jobNamespace": "etl", "jobName": job}}}


@pytest.fixture
def said(store, tmp_path):
    """Adds commits, and gives {version: message} for a rule. An undecided one begins with `?`."""

    def said(rule, *batches, now=0):
        add(store, [each for batch in batches for each in batch])
        found = alerts_of(store, tmp_path, f"rules: [{rule}]", now)
        return {e.version: "? " * (e.status == "undecided") + e.message for e in found}

    return said


def test_a_table_shrinks_and_a_refresh_does_not(said):
    assert said(
        "shrink",
        counted("/t", 1, 10, 1000, inserted=990, deleted=1000),
        counted("/t", 2, 20, 990, deleted=290),
        counted("/t", 3, 30, 700, inserted=10, deleted=220, operation="MERGE"),
        counted("/t", 4, 40, rows=UNKNOWN),
        counted("/t", 5, 50, None, inserted=5),
        counted("/t", 6, 60, None, deleted=5),
        counted("/t", 7, 70, 12, deleted=6, operation="WRITE"),
        counted("/t", 8, 80, 6, deleted=6, operation="TRUNCATE"),
    ) == {
        "3": "shrank by 30%, from 700 to 490 rows",
        "4": "? the change in its rows is not known (the files are gone)",
        "6": "? it lost 5 rows, of a number that is not known",
        "8": "shrank by 100%, from 6 to 0 rows",
    }


def test_emptying_a_table_is_routine_only_for_the_job_that_keeps_doing_it(said):
    nights = [counted("/t", n, n * DAY, deleted=1000, **by("reload")) for n in range(1, 6)]
    other = counted("/t", 6, 6 * DAY, deleted=1000, **by("typo"))
    assert said("shrink", *nights, other).keys() == {"1", "2", "6"}


def test_an_append_only_table(said):
    assert said(
        "{name: append-only, tables: t}",
        counted("/t", 1, 10, inserted=5) + counted("/other", 1, 10, deleted=5),
        counted("/t", 2, 20, updated=1, deleted=2),
        counted("/t", 3, 30, rows=UNKNOWN),
        counted("/t", 4, 40, rows=UNKNOWN | {"netRows": -7}),
        counted("/t", 5, 50, rows=UNKNOWN, kind="maintenance"),
        counted("/t", "9+gap.6", 60, rows=UNKNOWN, kind="gap"),
    ) == {
        "2": "1 row updated and 2 rows deleted in an append-only table",
        "3": "? its updates and deletes are not known (the files are gone)",
        "4": "an append-only table lost 7 rows",
        "9+gap.6": "? its updates and deletes are not known (the files are gone)",
    }


def test_a_column_changes_for_the_first_time(said):
    def update(day, **columns):
        return counted("/t", day, day * DAY, updated=9, rows={"changedColumns": columns})

    def alter(day, *changes):
        facts = {"kind": "metadata", "schemaChanges": changes, "rows": {"changedColumns": {}}}
        return counted("/t", day, day * DAY, **facts)

    assert said(
        "new-column-change",
        *(update(1, status=9, email=0), update(3, tier=2), update(10, status=1, email=0)),
        alter(11, renamed("tier", "level"), {"change": "add", "column": "score"}),
        *(update(12, level=4, score=9), update(13, status=9, email=3), update(14, email=1)),
        counted("/t", 15, 15 * DAY, updated=9) + counted("/not_counted", 1, DAY, updated=9),
    ) == {
        "13": "email changed in 3 rows, for the first time in 12 days",
        "15": "? its changed columns are not known",
    }


def test_a_table_that_was_named_for_its_columns_must_have_them_counted(said):
    found = said("{name: new-column-change, tables: t}", counted("/t", 1, 0, updated=9))
    assert found["1"].startswith("? ") and "--count-columns" in found["1"]


def test_a_job_writes_for_the_first_time(said):
    jobs = {1: "load", 2: "early", 10: "load", 11: "stray", 12: "stray", 13: "early"}
    commits = [counted("/t", day, day * DAY, **by(job)) for day, job in jobs.items()]
    compaction = counted("/t", 14, 14 * DAY, kind="maintenance", **by("compact"))
    under_way = [event("START", 15 * DAY - 60, "slow", "slow", [], ["/t"])]
    assert said("new-writer", *commits, compaction, under_way, counted("/t", 15, 15 * DAY)) == {
        "11": "stray wrote it for the first time",
        "15": "? slow, which has not written it before, may have done so",
    }


def test_no_known_run_made_a_commit(said):
    """Not before the table's first known run, and not once that writer has become routine."""
    by_hand = {"operation": "UPDATE", "writer": {"user": "sam"}}
    commits = [counted("/t", day, day * DAY, **by_hand) for day in (1, 2, 3, 5, 6, 7, 8)]
    under_way = [event("START", 20 * DAY - 60, "slow", "slow", [], ["/t"])]
    later = counted("/t", 20, 20 * DAY, operation="MERGE")
    found = said(
        "unknown-writer", *commits, counted("/t", 4, 4 * DAY, **by("load")), under_way, later
    )
    assert found == {
        **dict.fromkeys("567", "no known run made this commit (UPDATE, sam)"),
        "20": "? it is not known whether slow made it",
    }


def test_row_lineage_breaks_or_is_switched_off(said):
    assert said(
        "lineage-break",
        counted("/t", 1, 10, rowTracking="off", rows=UNKNOWN) + counted("/t", 2, 20),
        counted("/t", 3, 30, rows={"renumbered": True, "basis": "writer"}),
        counted("/t", 4, 40, rows=UNKNOWN) + counted("/t", 5, 50, rowTracking=None),
        counted("/t", 6, 60, rowTracking="suspended") + counted("/t", 7, 70, rowTracking="off"),
    ) == {
        "3": "its rows lost their ids, so they cannot be traced past this commit",
        "4": "? its row ids were not compared (the files are gone)",
        "6": "row tracking went from enabled to suspended",
    }


def test_a_column_with_readers_is_dropped_renamed_or_retyped(said, store, tmp_path):
    def alter(name, version, change):
        return commit(name, version, 100 * version, name, kind="metadata", schemaChanges=[change])

    read = {name: [("/t", name)] for name in "abc"}
    merge = table("/t", columns={"own": [("/t", "own")]})
    assert said(
        "breaking-schema",
        commit("/t", 0, 0, "/t") + run("report", 10, ["/t"], [table("/out", columns=read)]),
        run("merge", 30, ["/t"], [merge]) + run("copy", 10, ["/u"], ["/v"]),
        alter("/t", 1, {"change": "drop", "column": "unread"}),
        alter("/t", 2, {"change": "drop", "column": "own"}),
        alter("/t", 3, {"change": "drop", "column": "a"}),
        alter("/t", 4, {"change": "type", "column": "b", "before": "int", "after": "string"}),
        alter("/t", 5, renamed("c", "d")),
        alter("/u", 6, {"change": "drop", "column": "x"}),
    ) == {
        "3": "a was dropped, and report reads it",
        "4": "b was retyped from int to string, and report reads it",
        "5": "c was renamed to d, and report reads it",
        "6": "x was dropped, and copy may read it",
    }
    found = alerts_of(store, tmp_path, "rules: breaking-schema")
    assert [each.downstream for each in found] == [("out",)] * 3 + [("v",)]
    assert found[2].command == "rowline impact s3://lake/t --column=c"


def test_a_commit_is_far_from_its_jobs_usual_size(said):
    sizes = [1000, 1200, 9000, *[1100] * 8, 40_000, 150, 250_000]
    loads = [counted("/t", n, n * HOUR, inserted=s, **by("load")) for n, s in enumerate(sizes)]
    others = counted("/t", 20, 20 * HOUR, inserted=9**9, **by("backfill"))
    assert said("unusual-size", *loads, others, counted("/t", 21, DAY, rows=UNKNOWN)) == {
        "12": "it changed 150 rows, and a commit of load usually changes 1,000 to 40,000",
        "13": "it changed 250,000 rows, and a commit of load usually changes 150 to 40,000",
        "21": "? its size is not known (the files are gone)",
    }


def test_one_catch_up_of_a_stream_does_not_make_the_next_flood_usual(said):
    sizes = [*[1000] * 120, 30_000, 1000, 30_000, 30_000]
    batches = (counted("/t", n, n * 60, inserted=size) for n, size in enumerate(sizes))
    assert said("unusual-size", *batches).keys() == {"120", "122"}


def test_a_table_is_late_by_a_stated_limit(said):
    """A compaction is no sign of life, and a dropped table is not late."""
    writes = [counted("/t", n, hour * HOUR) for n, hour in enumerate((0, 1, 4, 5))]
    dropped = commit("/gone", "0+drop", HOUR, "/gone", kind="metadata", dataset={"change": "DROP"})
    rest = counted("/t", 4, 6 * HOUR, kind="maintenance") + counted("/gone", 0, 0) + dropped
    assert said("{name: late, after: 2h}", *writes, rest, now=7 * HOUR).keys() == {"1"}
    assert said("{name: late, after: 2h}", now=7 * HOUR + 1).keys() == {"1", "3"}


def test_a_weekend_is_not_late_and_a_missed_tuesday_is(said):
    """The month begins on a Sunday, so day 23 is a Tuesday."""
    days = [day for day in range(27) if day % 7 not in (0, 6) and day != 23]
    # A retry on an earlier Monday does not make its weekend pass for a Monday's pause.
    writes = (counted("/t", d, d * DAY + (9 if d == 15 else 6) * HOUR) for d in days)
    found = said("late", *writes, now=29 * DAY)
    assert found == {
        "22": "no write was reported for 30.5 hours after 2026-03-23 06:00:00 UTC; "
        "at this time of the week it has paused for 24 hours at most"
    }


def test_cuts_of_a_small_table_make_no_mass_delete_routine(said):
    small = counted("/t", 1, DAY, 100, deleted=15), counted("/t", 2, 2 * DAY, 85, deleted=10)
    assert list(said("shrink", *small, counted("/t", 3, 20 * DAY, 10**6, deleted=990_000))) == ["3"]
