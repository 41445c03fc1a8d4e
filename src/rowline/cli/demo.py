"""`rowline demo`: the whole path, on the lake that ships with the package."""

from pathlib import Path

import rowline
from rowline import _api

LAKE = Path(rowline.__file__).parent / "_lake"
TABLES = {"customers": "Delta Lake", "orders": "Iceberg V3"}


def demo() -> None:
    """Run tables -> events -> queue -> sink on a small lake that Spark wrote.

    Example: rowline demo
    """
    import json
    import os
    import shlex
    import tempfile

    from rich.console import Console
    from rich.text import Text

    from rowline.cli.history import show_history
    from rowline.collector.collector import Collector

    lake = LAKE.resolve()
    with (
        tempfile.TemporaryDirectory(prefix="rowline-demo-") as state,
        Collector(state) as collector,
    ):
        queued = sum(collector.put(_api.encoded_events(lake / table, {})) for table in TABLES)
        sink = Path(state, "events.jsonl")
        collector.forward([sink.as_uri()])
        events = [json.loads(line) for line in sink.read_bytes().splitlines()]

    # What is shown comes from the sink, so it is what a catalog would have been told.
    console = Console(soft_wrap=True)
    for table, table_format in TABLES.items():
        console.print(Text(f"{table} ({table_format})", "bold underline"))
        records = [
            {"committedAt": event["eventTime"]}
            | output["facets"]["rowline_snapshot"]
            | output["facets"]["rowline_rowLineage"]
            for event in events
            for output in event["outputs"]
            if event["eventType"] == "COMPLETE" and output["name"] == str(lake / table)
        ]
        show_history(console, records)
        console.print()
    example = shlex.quote(min(str(lake / "orders"), os.path.relpath(lake / "orders"), key=len))
    console.print(
        Text(
            f"{queued} events went into the queue, and {len(events)} reached the sink.\n"
            f"See them with:     rowline emit {example}\n"
            "Try your own with: rowline log PATH"
        )
    )
