"""Tables that other people's software wrote, against the counts in their index."""

import json
import shutil
from urllib.parse import quote

import pytest

import rowline
from rowline._api import encoded_events
from support.delta_by_hand import edit_log, remove_metrics
from support.expected import counts, id_sets
from support.schemas import validate
from support.shared import corpus

CHANGES = ("inserted", "updated", "deleted")

# Where we give no count although the index has one, and the words that say why.
INCOMPLETE = {
    ("v2_spark_eq_rollback", "7342794868382145167"): "gone",
    ("v2_spark_eq_rollback", "1584331123492059582"): "gone",
}
# The writer changed the row's key from 4 to 44. The index counts the statement, and notes that
# the table itself shows one delete and one insert.
KEY_CHANGED = ("v2_nifi_eq_rename", "5816823095034839884")


def index(table_format):
    return json.loads(corpus(f"{table_format}.json").read_text())


def expectations(public_tables):
    for table in index("delta"):
        wanted = {str(each["version"]): each for each in table["commits"]}
        yield table["name"], public_tables / "delta" / table["name"], wanted
    for table in index("iceberg"):
        wanted = {each["snapshot_id"]: each for each in table["snapshots"]}
        yield (
            table["name"],
            public_tables / "iceberg" / table["name"] / table["metadata_file"],
            wanted,
        )


def by_version(path, **options):
    return {commit.version: commit for commit in rowline.log(path, **options)}


def copy(public_tables, name, tmp_path):
    return shutil.copytree(public_tables / name, tmp_path / "table")


def test_every_table_gives_the_counts_in_its_index(public_tables):
    tables = compared = 0
    for name, path, wanted in expectations(public_tables):
        commits, tables = by_version(path), tables + 1
        assert [version for version in commits if "+" not in version] == list(wanted), name
        for version, expected in wanted.items():
            rows = commits[version].rows
            if (name, version) in INCOMPLETE:
                assert counts(rows) == (None, None, None)
                assert INCOMPLETE[name, version] in rows.reason
            elif (name, version) == KEY_CHANGED:
                assert counts(rows) == (1, 0, 1) and "key was changed" in rows.reason
            else:
                stated = [change for change in CHANGES if expected[change] is not None]
                compared += len(stated)
                assert [getattr(rows, c) for c in stated] == [expected[c] for c in stated], name
    assert (tables, compared > 300) == (63, True)


def test_without_metrics_no_delta_count_is_wrong(public_tables, tmp_path):
    """Whatever we still say is what the writer had recorded; the rest is absent, with a reason."""
    known = absent = 0
    for table in index("delta"):
        path = shutil.copytree(public_tables / "delta" / table["name"], tmp_path / table["name"])
        edit_log(path, remove_metrics)
        commits = by_version(path)
        for expected in table["commits"]:
            rows = commits[str(expected["version"])].rows
            for change in (change for change in CHANGES if expected[change] is not None):
                count = getattr(rows, change)
                assert count == expected[change] or (count is None and rows.reason), table["name"]
                known, absent = known + (count is not None), absent + (count is None)
    assert known > 10 * absent


def test_a_folder_and_its_metadata_file_are_the_same_table(public_tables):
    """Whether the version hint is absent, empty, a number or a name."""
    for table in index("iceberg"):
        folder = public_tables / "iceberg" / table["name"]
        if "also-a-delta-table" in table["features"]:
            assert {commit.format for commit in rowline.log(folder)} == {"delta"}
        else:
            assert by_version(folder) == by_version(folder / table["metadata_file"])


@pytest.mark.parametrize("edit", [dict.keys, remove_metrics])
def test_a_merge_with_materialized_ids(public_tables, tmp_path, edit):
    path = copy(public_tables, "delta/rt_merge_materialized", tmp_path)
    edit_log(path, edit)
    rows = by_version(path)["2"].rows
    assert id_sets(rows) == {"inserted": {10}, "updated": {2}, "deleted": set()}
    assert (rows.basis, rows.copied, rows.net_rows, rows.row_version) == ("row-id", 4, 1, 2)


def test_row_ids_add_up_to_the_rows_that_upstream_tests_expect(public_tables):
    checked = 0
    for table in index("iceberg"):
        for expected in table.get("expected_rows") or ():
            ids = {row.get("_row_id") for row in expected["rows"]}
            path = public_tables / "iceberg" / table["name"] / table["metadata_file"]
            commits = list(rowline.log(path, to=expected["snapshot_id"]))
            if None not in (net := [commit.rows.net_rows for commit in commits]):
                assert sum(net) == len(expected["rows"]), table["name"]
            if None not in ids:
                live = set()
                for changes in (id_sets(commit.rows) for commit in commits):
                    live = (live | changes["inserted"]) - changes["deleted"]
                assert live == ids
                checked += 1
    assert checked >= 2


def test_net_rows_add_up_to_what_deltalake_reads(public_tables):
    from deltalake import DeltaTable

    names = "restore legacy_no_stats streaming_txn no_commit_info checkpoint_classic delta_rs_txn"
    for path in (public_tables / "delta" / name for name in names.split()):
        live = 0
        for commit in rowline.log(path):
            live += commit.rows.net_rows
            assert (
                live
                == DeltaTable(path, int(commit.version))
                .to_pyarrow_table(engine="datafusion")
                .num_rows
            )


def test_every_event_is_valid_and_the_same_each_time(public_tables):
    for name, path, _ in expectations(public_tables):
        events = list(encoded_events(path, {}))
        assert events == list(encoded_events(path, {})), name
        decoded = list(map(json.loads, events))
        assert len({event["run"]["runId"] for event in decoded}) == len(events) / 2
        for event in decoded:
            validate(event)


@pytest.mark.parametrize(
    ("name", "last_gone"),
    [
        ("checkpoint_classic", 10),
        ("checkpoint_multipart", 1),
        ("checkpoint_v2_databricks", 6),
        ("checkpoint_v2_json_sidecars", 2),
        ("dv_partitioned_checkpoint", 10),
        ("dv_databricks_noop_commits", 10),
    ],
)
def test_a_checkpoint_stands_in_for_cleaned_commits(public_tables, tmp_path, name, last_gone):
    from rowline._api import open_table

    path = copy(public_tables, f"delta/{name}", tmp_path)
    whole = list(rowline.log(path))
    for version in range(last_gone + 1):
        (path / "_delta_log" / f"{version:020}.json").unlink()
    gap, *rest = rowline.log(path)
    assert (gap.kind, gap.table_version, gap.rows.basis) == ("gap", str(last_gone), "unknown")
    assert rest == whole[last_gone + 1 :]
    files = open_table(path, {}).log.checkup(None).files
    live = sum(file.unverified_count - (file.deleted_count or 0) for file in files)
    assert live == sum(commit.rows.net_rows for commit in whole)


def test_a_multi_part_checkpoint_needs_all_its_parts(public_tables, tmp_path):
    path = copy(public_tables, "delta/checkpoint_multipart", tmp_path)
    next(path.glob("_delta_log/*.checkpoint.*.parquet")).unlink()
    (path / "_delta_log" / f"{0:020}.json").unlink()
    gap, write = rowline.log(path)
    assert (gap.kind, write.rows.basis, write.schema) == ("gap", "writer", None)


def test_a_log_compaction_gives_state_and_no_events(public_tables, tmp_path):
    path = copy(public_tables, "delta/log_compaction", tmp_path)
    whole = list(rowline.log(path))
    first, last = map(int, max(path.glob("_delta_log/*.compacted.json")).name.split(".")[:2])
    for version in range(first, last + 1):
        (path / "_delta_log" / f"{version:020}.json").unlink()
    commits = list(rowline.log(path))
    assert commits[first].kind == "gap"
    assert commits[:first] + commits[first + 1 :] == whole[:first] + whole[last + 1 :]


def test_a_log_compaction_brings_back_no_file_that_it_also_removes(public_tables):
    """Its commits, read one by one, say how many rows there are."""
    path = public_tables / "delta/log_compaction"
    rows = 0
    for commit in rowline.log(path):
        [alone] = rowline.log(path, from_=commit.version, to=commit.version)
        assert commit.rows.rows_before == alone.rows.rows_before == rows
        rows += commit.rows.net_rows
        assert rowline.scan(path, at=commit.version).read_all().num_rows == rows


def test_a_vector_at_an_absolute_path(public_tables, tmp_path):
    path = copy(public_tables, "delta/dv_absolute_path", tmp_path)
    [vector] = path.rglob("*.bin")
    log = path / "_delta_log" / f"{0:020}.json"
    log.write_text(
        log.read_text().replace("{{FOLDER_WITH_SPECIAL_CHAR}}", quote(str(vector.parent)))
    )
    [commit] = rowline.log(path)
    assert (commit.rows.inserted, commit.rows.reason) == (5, None)
    vector.write_bytes(vector.read_bytes()[:-1] + b"!")
    with pytest.raises(rowline.RowlineError, match="checksum"):
        list(rowline.log(path))


def test_who_wrote_it(public_tables):
    def writer(name):
        return list(rowline.log(public_tables / name))[-1].writer

    job = writer("delta/commitinfo_job")
    assert (job.user, job.job, job.job_run) == ("username_0", "job_id_0", "run_id_0")
    assert (job.notebook, job.cluster) == ("notebook_id_0", "cluster_id_0")
    spark = writer("iceberg/v1_embedded_manifests")
    assert (spark.engine, spark.application) == ("spark 4.0.1", "local-1786003389910")
    for name, field, key in [
        ("v2_flink_upsert", "application", "flink.job-id"),
        ("v3_trino_nested_variant", "query", "trino_query_id"),
    ]:
        file = max((public_tables / "iceberg" / name).glob("metadata/v*.metadata.json"))
        summary = json.loads(file.read_text())["snapshots"][-1]["summary"]
        assert getattr(writer(f"iceberg/{name}"), field) == summary[key]


def test_a_rename_is_never_a_drop_and_an_add(public_tables):
    for name in ("delta/column_rename", "iceberg/v2_spark_rename"):
        changes = [c for commit in rowline.log(public_tables / name) for c in commit.schema_changes]
        assert [change.change for change in changes] == ["rename"]


def test_a_schema_change_whose_metadata_file_is_gone_comes_with_the_next_snapshot(
    public_tables, tmp_path
):
    path = copy(public_tables, "iceberg/v2_spark_ddl", tmp_path)
    expected = [c for commit in rowline.log(path) for c in commit.schema_changes]
    for file in sorted(path.glob("metadata/*.metadata.json"))[:-1]:
        file.unlink()
    commits = list(rowline.log(path))
    assert [c for commit in commits for c in commit.schema_changes] == expected
    assert {commit.kind for commit in commits} == {"data"}
