"""All that rowline emits, sent to every catalog."""

import json
import uuid

import pytest

from rowline import Store
from support.catalogs.datahub_stand_in import urn
from support.catalogs.sending import send_to
from support.catalogs.unity_stand_in import CLIENT, workspace
from support.own_events import UNITY_NAME, own_events

TABLES = "orders", "customers", "payments"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    # A new place each time, since a real Marquez remembers the last run's tables.
    return tmp_path_factory.mktemp(uuid.uuid4().hex).resolve()


@pytest.fixture(scope="module")
def sources(lake):
    return own_events(lake)


@pytest.fixture
def unity(monkeypatch):
    monkeypatch.setenv("UNITY_TEST_SECRET", CLIENT[1])
    with workspace() as stand_in:
        stand_in.tables.add(UNITY_NAME)
        yield stand_in


def in_datahub(datahub, _):
    return datahub.datasets


def in_marquez(marquez, events):
    """Marquez answers for an alias too, so a dataset is known by its current version."""
    datasets = (
        dataset
        for event in map(json.loads, events)
        for dataset in (*event.get("inputs", ()), *event.get("outputs", ()), event.get("dataset"))
    )
    names = {(each["namespace"], each["name"]) for each in datasets if each}
    return {marquez.dataset(*name)["currentVersion"]: name[1] for name in names}.values()


def in_atlas(atlas, _):
    return atlas.state()["rowline_dataset"]


def in_atlan(atlan, _):
    assert atlan.passed_over == []
    return {name for run in atlan.state().values() for name in run["inputs"] | run["outputs"]}


def in_unity(unity, _):
    names = (each["properties"]["rowline.name"] for each in unity.objects.values())
    return [*unity.tables, *(name for name in names if not name.startswith("commits."))]


NODES = {
    "datahub": in_datahub,
    "newer datahub": in_datahub,
    "marquez": in_marquez,
    "atlas": in_atlas,
    "atlan": in_atlan,
    "unity": in_unity,
}


@pytest.mark.parametrize("order", [list, reversed], ids=["watcher first", "watcher last"])
@pytest.mark.parametrize("catalog", NODES)
def test_nothing_is_refused_and_each_table_is_one_node(request, sources, catalog, order):
    server = request.getfixturevalue(catalog.split()[-1])
    server.newer = catalog.startswith("newer")
    events = [event for source in order(sources) for event in sources[source]]
    send_to(server.sink_url, *events)

    nodes = [name.removesuffix(",PROD)") for name in NODES[catalog](server, events)]
    found = {table: [name for name in nodes if name.endswith(table)] for table in TABLES}
    assert [len(names) for names in found.values()] == [1, 1, 1], found
    assert any(name.endswith("Weekly revenue") for name in nodes)


@pytest.mark.parametrize("newer", [False, True])
@pytest.mark.parametrize("order", [list, reversed], ids=["watcher first", "watcher last"])
def test_every_source_lands_on_the_datasets_that_datahub_ingested(
    datahub, lake, sources, order, newer
):
    datahub.newer = newer
    tables = {urn("delta-lake", str(lake / table).lstrip("/")) for table in TABLES[:2]}
    datahub.properties = {table: {"number_of_files": "1"} for table in tables}
    events = (event for source in order(sources) for event in sources[source])
    send_to(datahub.sink_url + "?urn=source", *events)
    assert datahub.datasets == {*tables, urn("databricks", UNITY_NAME), urn("bi", "Weekly revenue")}
    assert set().union(*datahub.column_sources.values()) <= tables


def test_datahub_has_the_lineage_of_every_source(datahub, sources):
    send_to(datahub.sink_url, *(event for events in sources.values() for event in events))
    flows = {
        (orchestrator, *(urn.split(",")[1].rpartition("/")[2] for urn in (*inputs, *outputs)))
        for (orchestrator, *_), (inputs, outputs) in datahub.jobs.items()
        if inputs
    }
    assert flows == {
        ("python", "orders", "customers"),
        ("airflow", "customers", "orders"),
        ("dbt", "orders", "customers"),
        ("openlineage", "orders", "Weekly revenue"),
        ("databricks", "orders", UNITY_NAME),
        ("rowline", "orders"),  # a rule, which has tested the table
    }


def test_datahub_has_each_commit_once_though_its_run_repeats_it(datahub, lake, sources):
    send_to(datahub.sink_url, *(event for events in sources.values() for event in events))
    operations = datahub.operations(urn("file", lake / "customers"))
    assert [it["customProperties"]["rowline.version"] for it in operations] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("source", "engine"), [("python", "Python"), ("airflow", "Airflow"), ("dbt", "dbt")]
)
def test_runs_name_their_engine_and_keep_their_commits(lake, sources, tmp_path, source, engine):
    events = list(map(json.loads, sources[source]))
    engines = [event["run"]["facets"]["processing_engine"] for event in events]
    assert {each["name"] for each in engines} == {engine, "rowline"}
    assert all(isinstance(each["version"], str) for each in engines)

    send_to(f"sqlite:{tmp_path}/store.db", *events)
    [end] = (e for e in events if e["inputs"] and e["eventType"] == "COMPLETE")
    [output] = end["outputs"]
    with Store(tmp_path / "store.db") as store:
        commit = store.commit(output["name"], output["facets"]["version"]["datasetVersion"])
    assert (commit.run_id, commit.evidence) == (end["run"]["runId"], "stamp")
