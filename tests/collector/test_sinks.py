import contextlib
import json

import pytest

from rowline.testing.sinks import SinkContract
from support.endpoint import Endpoint


class FileReceiver:
    def __init__(self, path):
        self.path = path
        self.url = path.as_uri()

    def run_ids(self):
        return [json.loads(line)["run"]["runId"] for line in self.path.read_bytes().splitlines()]

    @contextlib.contextmanager
    def outage(self):
        self.path.mkdir()
        yield
        self.path.rmdir()


class TestFileSink(SinkContract):
    @pytest.fixture
    def receiver(self, tmp_path):
        return FileReceiver(tmp_path / "my events.jsonl")


class TestHttpSink(SinkContract):
    @pytest.fixture
    def receiver(self):
        with Endpoint() as endpoint:
            yield endpoint
