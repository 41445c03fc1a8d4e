"""The places that hold a value, for people."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rowline._core.text import counted, storable
from rowline.audit.locate.places import Place
from rowline.audit.locate.receipt import receipt
from rowline.audit.locate.remedies import script
from rowline.audit.locate.search import Search

_FILES_SHOWN = 3
_EVENT_PLACES = ("store", "queue", "sink")


def lines(search: Search, places: Sequence[Place], form: str | None) -> Iterable[str]:
    if form == "html":
        return [storable(receipt(search, places))]
    return map(storable, listing(places) if form == "table" else script(places) if form else ())


def listing(places: Sequence[Place]) -> Iterator[str]:
    by_table: dict[str, dict[tuple[str, str | None], list[Place]]] = defaultdict(dict)
    for place in places:
        is_own = place.kind in _EVENT_PLACES
        owners = f" (owned by {', '.join(place.table.owners)})" if place.table.owners else ""
        heading = "What rowline keeps, or has sent" if is_own else place.table.name + owners
        by_table[heading].setdefault((place.kind, place.reason), []).append(place)
    for heading, groups in by_table.items():
        yield heading
        for (kind, reason), own in groups.items():
            yield f"  {kind}: {_amount(own, reason)}"
            files = [x.file.removeprefix(f"{x.table.path}/") for x in own if x.file]
            more = [f"and {len(files) - _FILES_SHOWN:,} more"] * (len(files) > _FILES_SHOWN)
            for line in (*files[:_FILES_SHOWN], *more):
                yield f"    {line}"
    if places:
        yield from ("", "Remedy, in Spark SQL:", *script(places))


def _amount(places: Sequence[Place], reason: str | None) -> str:
    rows, files = sum(each.rows or 0 for each in places), sum(bool(each.file) for each in places)
    unit = "event" if places[0].kind in _EVENT_PLACES else "row"
    counts = [counted(*each) for each in ((rows, unit), (files, "file")) if each[0]]
    return ", ".join(filter(None, [" in ".join(counts), reason]))
