"""Options of the commands that use the lineage store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from rowline.collector.store.store import Store

StoreUrl = Annotated[
    str | None,
    Option(
        "--store",
        metavar="URL",
        help="sqlite:PATH or postgresql://HOST:PORT/DATABASE.",
        show_default="SQLite in the state folder",
    ),
]


def open_store(url: str | None, state: Path) -> "Store":
    from rowline.collector.store.store import FILE_NAME, Store

    return Store(url or state / FILE_NAME)
