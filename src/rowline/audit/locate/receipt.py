"""A page that says what was searched and when, and what was found. It repeats no value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from rowline._core.text import counted
from rowline._core.times import display_time
from rowline._version import __version__
from rowline.audit.html_page import document, fact_list, html_table, tag
from rowline.audit.locate.mentions import HIDDEN, Mentions
from rowline.audit.locate.places import Place
from rowline.audit.locate.reached import ReachedTable
from rowline.audit.locate.remedies import script
from rowline.audit.locate.search import Search

OUT_OF_REACH = (
    "Rows that spell a value differently, as in another letter case or with spaces around it.",
    "Earlier versions of objects in a bucket, backups, and copies that no lineage reports.",
    "Kafka, until its retention has passed, and PostgreSQL's write-ahead log.",
    "What catalogs keep of events that rowline no longer has, or has erased.",
)


def receipt(search: Search, places: Sequence[Place]) -> str:
    hide, keys = search.mentions.hide, search.start.keys
    places = [_without_values_in_path(search.mentions, each) for each in places]
    name = hide(search.start.searched.name)
    columns = ", or by ".join(" and ".join(names) for names in keys)
    facts = {
        "Result": summary(places),
        "Sought": f"{counted(sum(map(len, keys.values())), 'key')} of {name}, by {columns}",
        "Began": display_time(search.started_at),
        "Ended": f"{display_time(datetime.now(UTC))}, by rowline {__version__}",
    }
    found = (
        [
            hide(x.table.name),
            x.kind,
            hide(x.file or ""),
            x.rows,
            hide(x.reason or ""),
            ", ".join(x.table.owners),
        ]
        for x in places
    )
    steps = "\n".join(map(hide, script(places, hides_values=True)))
    notes = [*search.notes, *OUT_OF_REACH]
    if not search.options.get("downstream"):
        notes.insert(0, "The tables downstream, since --downstream was not given.")
    searched = (row for each in search.tables.values() for row in _searched(search, each))
    body = [
        tag("h1", "Search for personal data in ", name.rpartition("/")[2]),
        fact_list(facts),
        tag("h2", "Places"),
        html_table(("Table", "Place", "File", "Rows", "Note", "Owners"), found, "None."),
        *([tag("h2", "Remedy"), tag("pre", steps)] if steps else []),
        tag("h2", "What was searched"),
        html_table(
            ("Table", "Version", "Columns", "Data files", "Opened", "Log files"),
            searched,
            "No table.",
        ),
        tag("p", "A data file was not opened if its statistics rule the values out.", css="muted"),
        tag("ul", *(tag("li", hide(each)) for each in _own_state(search))),
        tag("h2", "Not searched"),
        tag("ul", *(tag("li", each) for each in notes)),
    ]
    return document(f"Search for personal data in {name}", body)


def _without_values_in_path(mentions: Mentions, place: Place) -> Place:
    """Hide every partition value in the place's path, since any may be the person's."""
    if not (file := place.file):
        return place
    folder, slash, name = re.sub(r"=[^/]+", f"={HIDDEN}", file).rpartition("/")
    is_engines = place.kind not in ("orphan", "unreadable")
    hidden = folder + slash + (name if is_engines else mentions.hide_in_name(name))
    by_hand = frozenset(each.replace(file, hidden) for each in place.remedy.by_hand)
    reason = place.reason and place.reason.replace(file, hidden)
    return place._replace(file=hidden, reason=reason, remedy=replace(place.remedy, by_hand=by_hand))


def summary(places: Sequence[Place]) -> str:
    unknown = sum(each.kind == "unreadable" for each in places)
    held = f"Found in {counted(len(places) - unknown, 'place')}"
    if unknown:
        start = held if unknown < len(places) else "Nothing was found"
        return f"{start}; {counted(unknown, 'place')} could not be searched."
    return f"{held}." if places else "Nothing is left, and everything could be read."


def _searched(search: Search, table: ReachedTable) -> Iterator[list[object]]:
    if files := table.files:
        names = ", ".join(dict.fromkeys(name for names in table.all_keys for name in names))
        counts = len(files.files), table.found.opened, files.log_file_count
        yield [
            search.mentions.hide(table.searched.name),
            files.version,
            names,
            *(f"{n:,}" for n in counts),
        ]


def _own_state(search: Search) -> Iterator[str]:
    evidence = {
        x.audited.evidence.folder.location
        for x in search.tables.values()
        if x.audited and x.has_evidence
    }
    yield from (f"The evidence in {each}" for each in sorted(evidence))
    yield from search.own_state.described() or ["No store and no queue was found."]
