"""Tables and files in SeaweedFS and Azurite."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import rowline
from rowline._core.errors import FILES_GONE, RowlineError, UnknowableError
from rowline.emitters.protocol.span import Span
from rowline.emitters.storage import Storage, canonical, object_store
from rowline.emitters.storage.object_store import ranges
from rowline.emitters.tables.table import Table
from support.command import LAKE, completed, facets, lines, run
from support.endpoint import free_port

ODD = ["a b", "100%", "%20", "#1", "why?", "a+b", "é日本", "k=v&w", "*[x]~"]


@pytest.fixture(params=["s3", "azure"])
def store(request):
    return request.getfixturevalue(request.param)


def row_facets(table, *options):
    events = completed(lines("emit", table, *options))
    return [(facets(e)["version"], facets(e)["rowline_rowLineage"]) for e in events]


def every_read(storage, folder):
    file = f"{folder}/file"
    return [
        lambda: storage.read(file),
        lambda: storage.read_range(file, 0, 1),
        lambda: storage.open(file),
        lambda: storage.tag(file),
        lambda: storage.files(folder),
        lambda: storage.starting_with(folder, "f"),
    ]


def assert_plain_errors(url, pattern):
    """Not UnknowableError, which would send an event that says that the files are gone."""
    for read in every_read(Storage([url]), f"{url}/folder"):
        with pytest.raises(RowlineError, match=pattern) as caught:
            read()
        assert type(caught.value) is RowlineError


@pytest.mark.parametrize("table", ["customers", "orders"])
def test_the_example_lake_reads_alike_everywhere(table, s3, azure):
    """Spark's Delta and Iceberg tables give the same row facets from disk, S3 and Azure."""
    local = row_facets(LAKE / table)
    assert any(rows["basis"] == "row-id" and rows["updated"] for _, rows in local)
    for store in (s3, azure):
        assert row_facets(store.upload(LAKE / table, f"a lake/{table}")) == local


@pytest.mark.parametrize(("table", "where"), [("customers", "id=7"), ("orders", "id=1004")])
@pytest.mark.parametrize("by", ["id", "key"])
def test_rows_are_traced_and_blamed_as_on_disk(table, where, by, s3):
    url, options = s3.upload(LAKE / table, table), {"store": "none", "by": by, "key": "id"}
    assert len(traced := rowline.trace(LAKE / table, where, **options)) > 1
    assert rowline.trace(url, where, **options) == traced
    for ask in (rowline.blame, rowline.changes):
        local, remote = (
            ask(each, **options).read_all().to_pylist() for each in (LAKE / table, url)
        )
        assert sorted(remote, key=str) == sorted(local, key=str)


def test_odd_delta_partitions_read_alike_everywhere(tmp_path, s3, azure):
    """Delta percent-encodes its paths, and folder names hold percent signs of their own."""
    rows = pa.table({"id": range(len(ODD)), "part": ODD, "value": [0] * len(ODD)})
    write_deltalake(tmp_path, rows, partition_by=["part"])
    DeltaTable(tmp_path).update({"value": "1"}, predicate="id >= 2")
    local = row_facets(tmp_path, "--key", "id")
    assert [(r["inserted"], r["updated"]) for _, r in local] == [(9, 0), (0, 7)]
    for store in (s3, azure):
        assert row_facets(store.upload(tmp_path, "é #1?/100%"), "--key", "id") == local


def test_odd_iceberg_partitions_read_alike_everywhere(sql_catalog, s3, azure):
    """Iceberg's paths are literal: %20 in one is three characters of the key."""
    rows = pa.table({"id": range(len(ODD)), "part": ODD, "value": [0] * len(ODD)})
    sql_catalog.writer.create_namespace("n")
    table = sql_catalog.writer.create_table("n.t", rows.schema)
    table.update_spec().add_identity("part").commit()
    table.append(rows)
    table.overwrite(rows.slice(1).set_column(2, "value", [[1] * 8]))
    folder = table.location().removeprefix("file://")
    local = row_facets(folder, "--key", "id")
    assert [(r["inserted"], r["deleted"]) for _, r in local] == [(9, 0), (0, 9), (8, 0)]
    copies = [store.upload(folder, "t") for store in (s3, azure)]
    shutil.rmtree(folder)
    for copy in copies:
        assert row_facets(copy, "--key", "id") == local


def test_keys_are_literal(store):
    """What another client wrote under an odd key is listed and read under that key."""
    for name in ODD:
        store.put(f"{name}/{name}", name.encode())
    storage = Storage([store.url])
    assert storage.children(store.url) == ([], sorted(ODD))
    for name in ODD:
        folder = f"{store.url}/{name}"
        assert storage.files(folder) == [name]
        assert storage.starting_with(folder, name[0]) == [name]
        assert storage.read(f"{folder}/{name}") == name.encode()
        assert storage.open(f"{folder}/{name}").read() == name.encode()


def test_short_and_missing_objects_read_as_files_do(store):
    """Reads stop at the end, an empty object exists, and a missing one is gone."""
    storage = Storage([store.url])
    store.put("empty", b"")
    storage.write(f"{store.url}/five", b"12345")
    asked = [(3, 10), (5, 1), (1, 0)]
    assert [storage.read_range(f"{store.url}/five", *r) for r in asked] == [b"45", b"", b""]
    assert storage.open(f"{store.url}/empty").read() == b""
    assert storage.tag(f"{store.url}/empty")
    assert storage.tag(f"{store.url}/none") is None
    with pytest.raises(UnknowableError) as caught:
        storage.read(f"{store.url}/none")
    assert caught.value.reason == FILES_GONE


def test_each_azure_spelling_reaches_the_container(azure):
    """abfs, wasbs and az URLs name the same blob."""
    azure.put("file", b"x")
    blob = azure.url.replace("abfss", "wasbs").replace(".dfs.", ".blob.")
    for url in (azure.url.replace("abfss", "abfs"), blob, f"az://{azure.container}"):
        storage = Storage([url])
        assert storage.read(canonical(f"{url}/file")) == b"x"


def test_a_missing_bucket_is_an_error(store):
    """Both stores answer 404 for it, as they do for a missing key."""
    assert_plain_errors(store.url.replace("lake-", "none-"), "no such bucket")


@pytest.mark.parametrize(
    ("status", "remedy"), [(403, "credentials"), (404, "endpoint"), (500, "health")]
)
def test_a_refusal_is_an_error(s3, status, remedy):
    """That includes a 404 from something that is not the store."""
    s3.put("folder/file", b"x")
    with s3.failing(status):
        assert_plain_errors(s3.url, f"answered {status}.*{remedy}")


def test_an_outage_is_an_error(s3, monkeypatch):
    """The message names the endpoint that refuses connections."""
    server = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server}")
    assert_plain_errors(s3.url, f"no answer from {server}")


def test_a_silent_store_times_out(s3, monkeypatch):
    """A request that is never answered ends in an error."""
    monkeypatch.setattr(object_store, "SILENCE_SECONDS", 0.2)
    with s3.failing("hang"):
        assert_plain_errors(s3.url, "no answer from")


def test_only_a_missing_data_file_is_called_gone(s3):
    """Forbidden data files stop the command. Deleted ones give events that say so."""
    url = s3.upload(LAKE / "orders", "orders")
    with s3.failing(403, "orders/data/"):
        result = run("emit", url)
    assert result.returncode == 1
    assert "403" in result.stderr
    assert FILES_GONE not in result.stdout + result.stderr
    s3.delete("orders/data/")
    assert FILES_GONE in [rows.get("reason") for _, rows in row_facets(url)]


def test_a_failure_inside_a_parquet_read_is_not_called_damage(s3, monkeypatch):
    """Arrow calls back for ranges after the file is opened."""
    url, opened = s3.upload(LAKE / "orders", "orders"), set()
    monkeypatch.setattr(ranges, "SMALL_BYTES", 0)
    monkeypatch.setattr(ranges, "FOOTER_BYTES", 8)

    def is_range(request):
        is_first = request.path not in opened
        opened.add(request.path)
        return request.path.endswith(".parquet") and not is_first

    with s3.proxy.failing(403, is_range), pytest.raises(RowlineError, match="403") as caught:
        list(Table(url).commits(Span()))
    assert "damaged" not in str(caught.value)
