"""Asks a question here, or of a server, with the options of a command or a function."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from rowline._core.arguments import Progress, as_list, pairing
from rowline._core.errors import RowlineError
from rowline.questions.answer import Answer, Question, Setup
from rowline.questions.lineage import Alerts, Sql
from rowline.questions.rows import Blame, Changes, Diff, Locate, Trace, Why

if TYPE_CHECKING:
    from rowline._core.settings import Settings

QUESTIONS: dict[str, type[Question]] = {
    f"/api/v1/{each.__name__.lower()}": each
    for each in (Sql, Trace, Changes, Diff, Blame, Why, Locate, Alerts)
}
_OF_SETUP = ("state", "store", "evidence", "allow_root")
_LISTS = ("key", "columns", "tag", "rule")


@contextmanager
def ask(
    kind: type[Question],
    options: Mapping[str, Any],
    progress: Progress = iter,
    settings: Settings | None = None,
) -> Iterator[Answer]:
    given = {k: v for k, v in options.items() if k in kind.__struct_fields__ and v is not None}
    given |= {name: as_list(given[name]) for name in _LISTS if name in given}
    if (server := options.get("server") or "none") == "none":
        setup = Setup({name: options.get(name) for name in _OF_SETUP}, progress, settings)
        answering = kind(**given).page(setup)
    else:
        from rowline.questions.streams import from_server

        if (
            settings
            and "rules" in settings.structured
            and not {"rule", "when"} & {*filter(given.get, given)}
        ):
            raise RowlineError(
                f"a server knows its own rules, and not those of {settings.file}; "
                "name some with --rule, or give --server none"
            )
        names = {each.name: each.encode_name for each in structs.fields(kind)}
        sent = {names[name]: _as_sent(name, value) for name, value in given.items()}
        if file := given.get("where_file"):
            from rowline.audit.locate.keys import read_people

            sent["people"] = read_people(Path(file))
        answering = from_server(server, f"/api/v1/{kind.__name__.lower()}", sent)
    with answering as answer:
        yield answer


@contextmanager
def ask_changes(
    options: Mapping[str, Any], progress: Progress = iter
) -> Iterator[tuple[Answer, Callable[[str | None], None]]]:
    """Yield the answer, and a function to move the cursor once the records are safely stored."""
    from rowline.audit.positions import CursorFile

    if options.get("after") and (options.get("cursor") or options.get("from_") is not None):
        raise RowlineError("--after says where to begin, so leave out --cursor and --from")
    cursor = CursorFile(file) if (file := options.get("cursor")) else None
    if stored := cursor and cursor.read():
        options = {**options, "after": str(stored), "from_": None}

    def move(position: str | None) -> None:
        if cursor and position:
            cursor.write(position)

    with ask(Changes, options, progress) as answer:
        yield answer, move


def _as_sent(name: str, value: Any) -> object:
    """An option's value as a server takes it, which is as it would be typed."""
    from rowline.audit.locate.keys import as_typed
    from rowline.rows.where import where_values

    if name in ("table", "other"):
        if not isinstance(value, str | os.PathLike):
            raise RowlineError("a server opens the table itself, so give its name or its location")
        text = os.fspath(value)
        return os.path.abspath(text) if text.startswith(".") or _is_table_here(text) else text
    if name == "where" and isinstance(value, Mapping):
        if empty := [column for column, own in where_values(value) if not own]:
            raise RowlineError(f"where has no value for {empty[0]}")
        pairs = ((column, each) for column, own in where_values(value) for each in own)
        return [f"{column}={'null' if x is None else as_typed(x)}" for column, x in pairs]
    if name == "where":
        return as_list(value)
    if name == "row_id":
        return [value] if isinstance(value, int) else list(value)
    if name == "by":
        return pairing(value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    is_text = name in ("from_", "to", "at", "base", "head", "since", "where_file")
    return str(value) if is_text else value


def _is_table_here(text: str) -> bool:
    return any(Path(text, each).is_dir() for each in ("_delta_log", "metadata"))
