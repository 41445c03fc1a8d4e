"""The functions behind the commands. Their arguments are named as the commands' options are."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from rowline._api.names import open_by_any_name
from rowline._core.arguments import (
    Location,
    Pairing,
    TableArgument,
    VersionOrTime,
    as_list,
    checked_options,
    pairing,
)
from rowline._core.errors import RowlineError
from rowline._core.settings import Settings

if TYPE_CHECKING:
    from openlineage.client.event_v2 import DatasetEvent, JobEvent, RunEvent

    from rowline._api.authors import LoggedCommit
    from rowline.emitters.tables.table import Table
    from rowline.facets.commit import Commit


_log = logging.getLogger("rowline")


class HistoryOptions(TypedDict, total=False):
    from_: VersionOrTime
    to: VersionOrTime
    key: str | Sequence[str]
    by: Pairing | None
    branch: str | None
    allow_root: Location | Sequence[Location]
    state: Location
    store: str | None


class EventOptions(HistoryOptions, total=False):
    alias: str | Sequence[str]
    namespace: str
    evidence: Location | None
    engine: Literal["local", "spark"]


def log(table: TableArgument, **options: Unpack[HistoryOptions]) -> Iterator[LoggedCommit]:
    """The table's commits, oldest first, each with its run and with what it did to the rows.

    `from_` and `to` are inclusive, and take a version or a time. `key` names the columns that
    identify a row where the table has no row ids, or with `by="key"` everywhere. Runs come from the
    store, or else from stamps.
    """
    commits = open_history(table, checked_options(options, HistoryOptions))[1]
    store, state = options.get("store"), options.get("state")
    # Only the runs depend on the settings and the store, so neither may stop the log.
    try:
        settings = Settings("log", store=store, state=state).checked()
        store, state = settings.value("store"), settings.value("state")
    except RowlineError as error:
        _log.warning("rowline: %s", error)
    return _with_runs(commits, store, state)


def _with_runs(
    commits: Iterable[Commit], store: str | None, state: Location | None
) -> Iterator[LoggedCommit]:
    from rowline._api.authors import open_authors

    with open_authors(store, state, optional=True) as authors:
        try:
            yield from map(authors.logged, commits)
        finally:
            if (authors.failure or authors.pruned_before) and (notice := authors.notice()):
                _log.warning("rowline: %s", notice)


def open_history(
    table: TableArgument, options: HistoryOptions, engine: Literal["local", "spark"] = "local"
) -> tuple[Table, Iterator[Commit]]:
    from rowline.emitters.protocol.span import Span, parse_bound

    span = Span(
        parse_bound(options.get("from_"), end=False),
        parse_bound(options.get("to"), end=True),
        options.get("branch"),
    )
    opened, by_key = (
        open_table(table, options),
        pairing(options.get("by")) == "key",
    )
    return opened, opened.commits(span, as_list(options.get("key")), engine, by_key=by_key)


def events(table: TableArgument, **options: Unpack[EventOptions]) -> Iterator[RunEvent]:
    """A START and a COMPLETE for each of the table's commits, as openlineage-python objects."""
    from rowline.facets.classes import as_client_event

    return map(as_client_event, open_events(table, checked_options(options, EventOptions))[1])


def emit(table: TableArgument, sink: str | Sequence[str], **options: Unpack[EventOptions]) -> int:
    """Send the table's events to one sink URL or several, and return how many there were."""
    return send(encoded_events(table, checked_options(options, EventOptions)), sink)


def send(
    events: Location | Iterable[RunEvent | JobEvent | DatasetEvent | dict[str, Any] | bytes],
    sink: str | Sequence[str],
) -> int:
    """Send events, or a file of them, to one sink URL or several, and return how many."""
    from rowline.collector.delivery.send import send as send_encoded
    from rowline.collector.delivery.send import send_files

    mask_sql = Settings("send").is_on("mask_sql")
    if isinstance(events, str | os.PathLike):
        return send_files([os.fspath(events)], as_list(sink), mask_sql=mask_sql)
    return send_encoded(map(_encode, events), as_list(sink), mask_sql=mask_sql)


def _encode(event: Any) -> bytes:
    import msgspec

    if not isinstance(event, bytes | dict):
        from openlineage.client.serde import Serde

        event = Serde.to_dict(event)
    return event if isinstance(event, bytes) else msgspec.json.encode(event)


def encoded_events(table: TableArgument, options: EventOptions) -> Iterator[bytes]:
    return map(_encode, open_events(table, options)[1])


def open_events(
    table: TableArgument, options: EventOptions
) -> tuple[Table, Iterator[dict[str, Any]]]:
    from rowline.emitters.storage import typed_location
    from rowline.evidence.folder import EvidenceFolder
    from rowline.facets.commit_events import history_events
    from rowline.facets.events import DEFAULT_NAMESPACE
    from rowline.facets.names import parse_alias

    aliases = [parse_alias(text) for text in as_list(options.get("alias"))]
    namespace = options.get("namespace") or DEFAULT_NAMESPACE
    folder = options.get("evidence")
    save = EvidenceFolder(typed_location(folder)).save_row_ids if folder else None
    engine = options.get("engine") or "local"
    if engine not in ("local", "spark"):
        raise RowlineError(f"there is no engine {engine!r}; use local or spark")
    opened, commits = open_history(table, options, engine)
    aliases += [opened.listed.symlink] if opened.listed else []
    return opened, history_events(commits, namespace=namespace, aliases=aliases, save=save)


def open_table(table: TableArgument, options: Mapping[str, Any]) -> Table:
    """Of the options, it takes `allow_root`, and for a name `store` and `state`."""
    from rowline.emitters.storage import typed_location
    from rowline.emitters.tables.table import Table

    roots = [typed_location(root) for root in as_list(options.get("allow_root"))]
    return open_by_any_name(lambda each: Table(each, roots), table, options)
