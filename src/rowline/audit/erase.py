"""Take one row's captured values out of the evidence, and leave the chain whole."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowline.audit.history import History, Source
from rowline.audit.verify import without
from rowline.emitters.span import Span
from rowline.emitters.values.capture import erased, write_part
from rowline.facets.events import run_id


class Erasure(NamedTuple):
    rows: int
    # Versions with captured values, in which the row could not be looked for.
    unsure: list[str]
    # Versions in which the row changed, and which the watcher may still capture.
    ahead: list[str]


def erase(source: Source, trace: Callable[[History], pa.Table | None]) -> Erasure:
    """`trace` gives the row's records. Earlier tables at this location are searched too."""
    kept = source.kept
    kept.folder.drop_expired_values()
    records = filter(None, map(kept.record, kept.names()))
    current = source.table_id()
    former = {each.commit.get("tableId") for each in records if each.values} - {current, None}
    rows, unsure, ahead = 0, [], []
    for table_id in (None, *sorted(former, key=str)):
        history = History(source, Span(statistics=True), table_id)
        if (traced := trace(history)) is None:
            continue
        numbers = {step.commit.version: n for n, step in enumerate(history.steps)}
        newest = max(
            (n for n, step in enumerate(history.steps) if history.record(step)), default=-1
        )
        by_version = defaultdict(list)
        for place, version in enumerate(traced["version"].to_pylist()):
            by_version[version].append(place)
        for version, places in by_version.items():
            number, own = numbers[version], traced.take(places)
            is_gap = pc.equal(own["change"], "gap")
            if history.uncaptured(number) is not None:
                rows += _erase_at(history, number, own.filter(pc.invert(is_gap)))
                reasons = own["reason"].filter(is_gap).to_pylist()
                unsure += [version] if any("erased" not in each for each in reasons) else []
            elif number > newest:
                ahead.append(version)
    return Erasure(rows, unsure, ahead)


def _erase_at(history: History, number: int, records: pa.Table) -> int:
    step, kept = history.steps[number], history.source.kept
    lacking, record = history.uncaptured(number) or set(), history.record(step)
    assert record
    wanted = Counter(mark for marks in _marks(records, lacking) for mark in marks)
    count = 0
    parts = dict(kept.parts(run_id(step.commit), record))
    for location, pairs, gone in history.captured(number):
        positions = []
        for position, marks in enumerate(_marks(pairs, lacking)):
            if not gone[position] and any(wanted[mark] > 0 for mark in marks):
                wanted.subtract(marks)
                positions.append(position)
        if positions:
            write_part(
                kept.folder, location, erased(kept.values(location, parts[location]), positions)
            )
            count += len(positions)
    return count


def _marks(table: pa.Table, lacking: set[str]) -> Iterator[list[object]]:
    """What tells a change from the others of its commit. Those that look alike are alike."""
    sides = (without(table[side], lacking) for side in ("before", "after"))
    for row_id, *values in zip(table["rowId"].to_pylist(), *sides, strict=True):
        images: list[object] = [(side, repr(row)) for side, row in enumerate(values) if row]
        yield images if row_id is None else [row_id]
