"""Searches one table's part of the evidence folder."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from rowline._core.arguments import Where
from rowline._core.errors import FileGoneError, RowlineError, UnknowableError
from rowline.audit.api import AuditOptions
from rowline.audit.captured_changes import CapturedChanges, Others
from rowline.audit.history import AuditedTable, History
from rowline.audit.locate.key_matching import KeyMatcher
from rowline.audit.locate.keys import Keys, typed_keys
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.places import Cleanup, Place, Remedy, SearchedTable
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.diff.values import field_at
from rowline.emitters.files.batches import as_array
from rowline.emitters.protocol.change import Column, DataFile
from rowline.evidence.reader import EvidenceReader
from rowline.rows.images import SIDES

_ERASE = Remedy.of(Cleanup.ERASE)
_PRUNE = Remedy.manual("A record of the chain cannot be changed; prune it once it is old enough.")


class TraceFilter(NamedTuple):
    """The filter with which one trace finds all the people of a key."""

    where: Where
    others: Others | None
    """The rows that have one person's value in one column, and another's in the next."""


def trace_filters(keys: Keys) -> Iterator[TraceFilter]:
    for names, people in keys.items():
        where = {name: sorted({each[n] for each in people}) for n, name in enumerate(names)}
        can_mix = len(names) > 1 and len(people) > 1
        yield TraceFilter(where, partial(_mixed_rows, {names: people}) if can_mix else None)


def _mixed_rows(keys: Keys, history: History, records: pa.Table) -> pa.Array:
    [key], found, theirs = typed_keys(history.columns, keys), set[int](), set[int]()
    schemas = {schema for pair in history.schemas for schema in pair if schema}
    for matcher in KeyMatcher.all_of(key, history.columns, schemas):
        for side in SIDES:
            arrays = [as_array(field_at(records[side], path)) for path in matcher.paths]
            found.update(records["row"].filter(matcher.mixes(arrays)).drop_null().to_pylist())
            theirs.update(records["row"].filter(matcher.matches(arrays)).to_pylist())
    return pa.array(found - theirs, pa.int64())


def has_captured_values(evidence: EvidenceReader) -> bool:
    return any(evidence.table.values_files())


def evidence_places(
    audited: AuditedTable,
    table: SearchedTable,
    columns: UnifiedSchema,
    keys: Keys,
    mentions: Mentions,
    options: AuditOptions,
) -> Iterator[Place]:
    evidence, problems = audited.evidence, dict[str, None]()
    positions: dict[str, set[int]] = defaultdict(set)
    with_value: set[str] = set()
    try:
        for location in evidence.table.values_files():
            positions[location] |= _with_keys(evidence, location, columns, keys, problems)
        with_value = {location for location, own in positions.items() if own}
        # A change may have been captured without the columns by which the person is known.
        for where, others in trace_filters(keys) if positions else ():
            found = CapturedChanges(audited, where, None, options, others)
            problems |= dict.fromkeys(found.problems)
            for (location, _), own in found.positions.items():
                positions[location] |= own
        records = evidence.snapshot().records if evidence.head else ()
        if count := sum(mentions.in_json(each.text.encode()) for each in records):
            reason = "in the record of a commit, as its user or its job"
            yield Place(table, "evidence", evidence.table.location, _PRUNE, count, reason)
    except RowlineError as error:
        problems[str(error)] = None
    for location, own in sorted(positions.items()):
        note = None if location in with_value else "other values of the person's rows"
        yield from [Place(table, "evidence", location, _ERASE, len(own), note)] if own else ()
    for problem in problems:
        yield Place(table, "unreadable", evidence.table.location, _ERASE, None, problem)


def _with_keys(
    evidence: EvidenceReader,
    location: str,
    columns: UnifiedSchema,
    keys: Keys,
    problems: dict[str, None],
) -> set[int]:
    """The positions of the people's rows in one file of captured values.

    The file is read directly, since its record may have expired, or a crash may have left it
    without one.
    """
    sides = (Column(name=x, type="struct", value_type="struct", fields=columns.all) for x in SIDES)
    both, found = UnifiedSchema([tuple(sides)]), set[int]()
    own = {tuple(f"{x}.{name}" for name in names): keys[names] for names in keys for x in SIDES}
    for key in typed_keys(both, own):
        try:
            rows = KeyMatcher.by_name(key, both).rows(evidence.folder.storage, DataFile(location))
            found.update(*rows.values())
        except FileGoneError:
            break
        except RowlineError as error:
            # A column that had another type then is left to the trace.
            if not isinstance(error, UnknowableError):
                problems[str(error)] = None
    return found
