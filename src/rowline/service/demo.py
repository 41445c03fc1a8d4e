"""The whole path from logs to sinks, on the lake that ships with the package."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from rowline._api import encoded_events
from rowline._core.errors import RowlineError
from rowline.service.options import CollectorOptions
from rowline.service.pipeline import Pipeline, open_pipeline
from rowline.store.declarations import declared_events
from rowline.watch.options import WatchOptions

LAKE = Path(str(files("rowline")), "_lake").resolve()
_TABLES = (
    *("customers", "orders", "customer_value", "revenue", "churn_features"),
    *("finance/payments", "finance/settled", "finance/takings"),
)
_RUN_EVENTS = ("events.jsonl", "finance/events.jsonl")
# The lake's path when its jobs ran, which is the path in their recorded events.
_WRITTEN_AT = "/tmp/lake"


def keep_store(pipeline: Pipeline, state: Path) -> None:
    """Send the demo's events to a new store in a state folder, for the user's own questions."""
    from rowline._api import send
    from rowline.store.kept_events import kept_events
    from rowline.store.store import FILE_NAME, store_url

    assert pipeline.store
    events, url = list(kept_events(pipeline.store.url)), store_url(state / FILE_NAME)
    if (state / FILE_NAME).exists():
        with closing(kept_events(url)) as kept:
            if next(kept, None) != events[0]:
                raise RowlineError(f"{state} has another store already; give --out a new folder")
    send(events, url)


@contextmanager
def demo_pipeline() -> Iterator[tuple[Pipeline, int, list[bytes]]]:
    """Yield a pipeline with a filled store, the number of events queued, and those delivered."""
    with (
        TemporaryDirectory(prefix="rowline-demo-") as state,
        open_pipeline(CollectorOptions(state=Path(state)), (), WatchOptions()) as pipeline,
    ):
        collector, file = pipeline.collector, Path(state, "events.jsonl")
        assert pipeline.store
        queued = sum(collector.put(encoded_events(LAKE / table, {})) for table in _TABLES)
        runs = "".join((LAKE / name).read_text() for name in _RUN_EVENTS)
        runs = runs.replace(_WRITTEN_AT, json.dumps(str(LAKE))[1:-1])
        queued += collector.put(runs.encode().splitlines())
        queued += collector.put(declared_events(LAKE / "lineage.yml", pipeline.store))
        collector.forward([f"{file.as_uri()}?name=file", *pipeline.sinks])
        collector.forget("file")
        yield pipeline, queued, file.read_bytes().splitlines()
