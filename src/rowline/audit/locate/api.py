"""Opens a search for people, and erases what rowline keeps of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from rowline._core.arguments import Location, TableArgument, Where
from rowline._core.errors import NoSuchTableError, RowlineError
from rowline.audit.locate.options import LocateOptions, with_servers_state

if TYPE_CHECKING:
    from rowline.audit.locate.places import Place
    from rowline.audit.locate.search import Search


@contextmanager
def open_search(
    table: TableArgument, where: Where | None, options: LocateOptions, people: str | None = None
) -> Iterator[Search]:
    """Run the search. A server gets the text of `where_file` as `people`."""
    from rowline.audit.locate.search import Search

    with _hiding(where), Search(table, where, with_servers_state(options), people) as search:
        try:
            yield search
        except RowlineError as error:
            raise RowlineError(search.mentions.hide(str(error))) from None


class Erased(NamedTuple):
    captured_changes: int
    events: int
    problems: list[str]
    """Why rowline may still keep some of the values."""
    left: list[Place] | None
    """What `locate` still finds. None for rows that were named by their ids."""


def erase(
    table: Location, where: Where | None, row_id: Sequence[int] | None, options: LocateOptions
) -> Erased:
    from rowline.audit import api
    from rowline.audit import erase as evidence
    from rowline.audit.locate.evidence_search import trace_filters

    changes, problems, options = 0, list[str](), with_servers_state(options)
    if row_id or not options.get("where_file"):
        # This finds a row in an earlier table too, whose columns today's table may lack.
        with _hiding(where), suppress(*([] if row_id else [NoSuchTableError])):
            audited = api.open_table(table, options)
            if row_id and not audited.evidence.head:
                raise _no_state(audited.evidence.folder.location)
            own: api.AuditOptions = {"key": options.get("key") or (), "store": "none"}
            changes, problems = evidence.erase(audited, where, row_id, own)
        if row_id:
            return Erased(changes, 0, problems, None)
    try:
        with open_search(table, where, options) as search:
            if not (search.own_state.exists or search.start.has_evidence):
                raise _no_state(str(api.state_folder(options)))
            sinks = [each for each in search.in_own_state() if each.kind == "sink"]
            for reached in search.tables.values():
                for people in trace_filters(reached.all_keys) if reached.has_evidence else ():
                    assert reached.audited
                    erasure = evidence.erase(
                        reached.audited, people.where, None, reached.audit_options, people.others
                    )
                    changes += erasure.rows
            events = search.own_state.erase()
            kept = [each for each in search.in_own_state() if each.kind != "sink"]
            reasons = (f"{x.file or 'the state'}: {x.reason or 'it has the value'}" for x in kept)
            problems = list(map(search.mentions.hide, problems or reasons))
            return Erased(changes, events, problems, [*search.in_tables(), *kept, *sinks])
    except RowlineError as error:
        if not (changes or problems):
            raise
        return Erased(changes, 0, [*problems, str(error)], None)


def _no_state(folder: str) -> RowlineError:
    return RowlineError(
        f"{folder} holds no evidence of this table; give the watcher's --state or --evidence"
    )


@contextmanager
def _hiding(where: Where | None) -> Iterator[None]:
    """Remove the values from errors, which may quote them and may end up in a log."""
    from rowline.audit.locate.keys import as_typed, given_values
    from rowline.audit.locate.mentions import Mentions, SoughtValue

    values = (as_typed(each).strip() for _, own in given_values(where) for each in own)
    mentions = Mentions((SoughtValue(each, frozenset(), frozenset()),) for each in values if each)
    try:
        yield
    except RowlineError as error:
        kind = NoSuchTableError if isinstance(error, NoSuchTableError) else RowlineError
        raise kind(mentions.hide(str(error))) from None
