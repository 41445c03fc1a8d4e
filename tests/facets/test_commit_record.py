"""The parser that sinks in other packages use."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

import rowline
from rowline.facets.commit_record import commit_in_facets
from rowline.plugins import CommitEvent, RejectedError, read_commit
from support.command import LAKE, facets, lines
from support.shared import REPOSITORY


def test_it_has_every_field_of_the_published_schemas():
    fields = {each.encode_name for each in msgspec.structs.fields(CommitEvent)}
    for file in (REPOSITORY / "schemas").glob("*DatasetFacet*.json"):
        assert json.loads(file.read_text())["properties"].keys() <= fields


@pytest.mark.parametrize("table", ["customers", "orders"])
def test_an_event_gives_back_its_commit(table):
    events = lines("emit", LAKE / table, "--alias", "hive://metastore#shop.t")
    parsed = [read_commit(json.dumps(each).encode()) for each in events]
    assert parsed[::2] == [None] * (len(events) // 2)
    for read, commit in zip(parsed[1::2], rowline.log(LAKE / table), strict=True):
        for name in ("version", "table_version", "committed_at", "writer", "schema_changes"):
            assert getattr(read, name) == getattr(commit, name)
        for name in ("basis", "inserted", "updated", "deleted"):
            assert getattr(read, name) == getattr(commit.rows, name)
        assert (read.name, read.aliases) == (commit.location, (("hive://metastore", "shop.t"),))


def test_new_values_pass_and_a_later_major_version_is_unknown():
    event = lines("emit", LAKE / "orders")[1]
    rows = facets(event)["rowline_rowLineage"]
    rows |= {"basis": "new-basis", "newField": 1}
    assert read_commit(json.dumps(event).encode()).basis == "new-basis"
    rows["inserted"] = "many"
    with pytest.raises(RejectedError, match="inserted"):
        read_commit(json.dumps(event).encode())
    rows["_schemaURL"] = rows["_schemaURL"].replace(":1-", ":2-")
    later = read_commit(json.dumps(event).encode())
    assert (later.basis, later.deleted) == ("unknown", None)


def test_a_version_and_a_job_run_may_be_numbers():
    snapshot = {"version": 4, "parentVersion": 3, "writer": {"jobRun": 7, "user": "etl"}}
    commit = commit_in_facets({"rowline_snapshot": snapshot}, datetime(2026, 3, 1, tzinfo=UTC))
    assert (commit.version, commit.parent_version) == ("4", "3")
    assert (commit.writer.job_run, commit.writer.user) == ("7", "etl")
