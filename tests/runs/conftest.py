import os

import pytest


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    """A folder of its own, no settings from outside, and time enough for a busy machine."""
    for name in list(os.environ):
        if name.startswith(("ROWLINE_", "OPENLINEAGE_")) and not name.startswith("ROWLINE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ROWLINE_TIMEOUT", "240")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
