"""Searches one table's part of the evidence folder."""

from collections import defaultdict
from collections.abc import Iterator

from rowline._core.arguments import Where
from rowline._core.errors import FileGoneError, RowlineError, UnknowableError
from rowline.audit.api import AuditOptions
from rowline.audit.captured_changes import CapturedChanges
from rowline.audit.history import AuditedTable
from rowline.audit.locate.key_matching import KeyMatcher
from rowline.audit.locate.keys import Keys, typed_keys
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.places import Action, Place, Remedy, SearchedTable
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.protocol.change import Column, DataFile
from rowline.evidence.reader import EvidenceReader
from rowline.rows.images import SIDES

_ERASE = Remedy.of(Action.ERASE)
_PRUNE = Remedy.saying("A record of the chain cannot be changed; prune it once it is old enough.")


def as_wheres(keys: Keys) -> Iterator[Where]:
    """As few as select exactly these people."""
    for names, people in keys.items():
        if len(names) == 1:
            yield {names[0]: sorted(value for (value,) in people)}
        else:
            yield from (dict(zip(names, person, strict=True)) for person in sorted(people))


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
        for where in as_wheres(keys) if positions else ():
            found = CapturedChanges(audited, where, None, options)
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
    """No record need name the file: it may have expired, or be left from a crash."""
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
