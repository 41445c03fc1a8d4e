"""Arguments and options that several commands share."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"


Table = Annotated[
    str,
    Argument(
        metavar="TABLE",
        help="A folder, an object-store URL, an Iceberg metadata file, or catalog.db.table.",
    ),
]
From = Annotated[
    str | None, Option("--from", metavar="V", help="The first version, or a time (UTC if no zone).")
]
To = Annotated[str | None, Option("--to", metavar="V", help="The last version, or a time.")]
Key = Annotated[
    list[str] | None,
    Option("--key", metavar="COL", help="A column that identifies rows that have no row ids."),
]
Branch = Annotated[
    str | None, Option("--branch", metavar="NAME", help="An Iceberg branch or tag, not main.")
]
AllowRoot = Annotated[
    list[str] | None,
    Option("--allow-root", metavar="PATH", help="Where else the table's files may lie."),
]
Namespace = Annotated[str, Option("--namespace", metavar="NAME", help="The jobs' namespace.")]
Evidence = Annotated[
    str | None,
    Option("--evidence", metavar="DIR", help="Where to keep id sets too large for an event."),
]
OutputFormat = Annotated[Format, Option("--format", help="For people, or JSON Lines.")]


def write_lines(lines: Iterable[bytes]) -> None:
    for line in lines:
        sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
