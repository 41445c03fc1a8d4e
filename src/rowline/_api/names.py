"""Opens a table by any name that the store knows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from rowline._core.arguments import TableArgument
from rowline._core.errors import NoSuchTableError, NotFoundError, RowlineError
from rowline._core.settings import Settings

if TYPE_CHECKING:
    from rowline.store.records import Node
    from rowline.store.store import Store

Opened = TypeVar("Opened")


def open_by_any_name(
    open_table: Callable[[TableArgument], Opened], table: TableArgument, options: Mapping[str, Any]
) -> Opened:
    """A table at that place, or of that name in a catalog, wins over one in the store."""
    if not isinstance(table, str):
        return open_table(table)
    try:
        return open_table(table)
    except RowlineError as error:
        is_place = table.startswith(("/", ".", "~")) or "://" in table
        # NAMESPACE#NAME may look like a URL that cannot be read.
        if "#" not in table and (is_place or not isinstance(error, NoSuchTableError)):
            raise
        if not (location := _location(table, options, error)):
            raise
    return open_table(location)


def _location(name: str, options: Mapping[str, Any], failure: RowlineError) -> str | None:
    from rowline._api.authors import open_authors

    settings = Settings(store=options.get("store"), state=options.get("state"))
    with open_authors(settings.value("store"), settings.value("state")) as authors:
        if not (store := authors.store):
            return None
        try:
            node = store.describe(name).node
        except NotFoundError as unknown:
            if not isinstance(failure, NoSuchTableError):
                return None
            raise NoSuchTableError(f"{failure}. And {unknown}") from None
        return location_of(store, node)


def location_of(store: "Store", node: "Node") -> str:
    if not node.path:
        raise NoSuchTableError(f"the store knows {node.name}, but not where it lies")
    with suppress(NotFoundError):
        if store.describe(node.path).node.id != node.id:
            raise RowlineError(f"{node.name} is gone, and {node.path} holds another table")
    return node.path
