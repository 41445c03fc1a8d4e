"""Options that the collector's commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_STATE = Path(".rowline")

State = Annotated[
    Path,
    typer.Option("--state", metavar="DIR", help="The folder of the queue, store and evidence."),
]
Queue = Annotated[
    str | None,
    typer.Option(
        "--queue", metavar="URL", help="kafka://HOST:PORT/TOPIC.", show_default="the embedded queue"
    ),
]
Sinks = Annotated[
    list[str] | None,
    typer.Option(
        "--sink",
        metavar="URL",
        help="Where events go, such as file:events.jsonl or marquez+http://HOST:PORT. Repeatable.",
    ),
]
