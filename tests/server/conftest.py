import pytest

import rowline
from rowline.store.kept_events import kept_events
from support.command import LAKE, run
from support.page import READ, VALUES, serving


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    state = tmp_path_factory.mktemp("demo") / "state"
    assert run("demo", "--out", state).returncode == 0
    return f"sqlite:{state}/store.db"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def team(request, demo_store, tmp_path_factory):
    """The demo's store, and the URL of a server on it."""
    store = demo_store
    if request.param == "postgresql":
        database = request.getfixturevalue("postgresql")
        rowline.send(kept_events(demo_store), store := database.url(database.new_database()))
    options = "--store", store, "--show-values", LAKE
    tokens = {"ROWLINE_READ_TOKEN": READ, "ROWLINE_VALUES_TOKEN": VALUES}
    with serving(tmp_path_factory.mktemp("server"), *options, **tokens) as url:
        yield store, url


@pytest.fixture
def tokens(monkeypatch, in_tmp_path):
    monkeypatch.setenv("ROWLINE_READ_TOKEN", READ)
    monkeypatch.setenv("ROWLINE_VALUES_TOKEN", VALUES)
