"""The statements in Spark SQL that clear some places, in the order in which to run them.

What no statement does is a comment.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum, auto
from itertools import groupby
from typing import Any

from rowline._core.text import printable
from rowline.audit.locate.key_matching import StoredKey
from rowline.audit.locate.mentions import HIDDEN
from rowline.audit.locate.places import Cleanup, Place, Remedy, SearchedTable
from rowline.emitters.protocol.change import Column
from rowline.emitters.protocol.emitter import sql_name


class _Stage(IntEnum):
    """The order of steps. All tables finish each stage together, as clones share files."""

    DELETE = auto()
    REWRITE = auto()
    ERASE_CAPTURED = auto()
    VACUUM = auto()
    WAIT = auto()
    CLEAN = auto()
    BY_HAND = auto()
    ERASE = auto()


_Step = tuple[_Stage, str]
_NO_TIME = "interval 0 seconds"
_VACUUM_WARNING = "-- Stop the table's writers first. This ends time travel to earlier versions."
_WAIT = "-- Wait 24 hours: Spark cleans up no log file and no orphan file sooner."
_TYPED = {"date": "DATE", "timestamptz": "TIMESTAMP", "timestamp": "TIMESTAMP_NTZ", "time": "TIME"}


def script(
    places: Iterable[Place], *, hides_values: bool = False, names_people: bool = True
) -> list[str]:
    """One statement or comment for each step. Without `names_people`, only a DELETE has values."""
    remedies = defaultdict(list)
    for place in places:
        remedies[place.table].append(place.remedy)
    steps = [
        (stage, text)
        for table, own in remedies.items()
        for stage, text in _steps(table, Remedy.of_all(own), hides_values, names_people)
    ]
    steps.sort(key=lambda step: step[0])
    return [text for _, own in groupby(steps, lambda x: x[0]) for _, text in dict.fromkeys(own)]


def _steps(
    table: SearchedTable, remedy: Remedy, hides_values: bool, names_people: bool
) -> Iterator[_Step]:
    if remedy.actions - {Cleanup.ERASE}:
        yield from ((_Stage.DELETE, _comment(each)) for each in table.warnings)
    yield from ((_Stage.DELETE, each) for each in _deletes(table, remedy.rows_of, hides_values))
    yield from (_iceberg if table.format == "iceberg" else _delta)(table, remedy)
    yield from ((_Stage.BY_HAND, _comment(each)) for each in sorted(remedy.by_hand))
    commands = table.erase_commands if names_people and not hides_values else ["rowline erase"]
    if table.has_captured_values and Cleanup.VACUUM in remedy.actions:
        # The table's old files tell which captured changes are the person's.
        first = "Once the watcher has caught up, and before the old files go, run:"
        yield from ((_Stage.ERASE_CAPTURED, _comment(f"{first} {each}")) for each in commands)
    # Spark reports the DELETE to rowline, with the value in its SQL.
    if remedy.rows_of or Cleanup.ERASE in remedy.actions:
        yield from ((_Stage.ERASE, _comment(f"Run: {each}")) for each in commands)


def _deletes(table: SearchedTable, keys: Iterable[StoredKey], hides_values: bool) -> list[str]:
    """The DELETE statements. One that may match somebody else's rows is commented out."""
    by_reason, lines = defaultdict(list), []
    for key in keys:
        by_reason[table.unsure.get(key.paths, "")].append(key)
    for reason, own in sorted(by_reason.items()):
        delete = f"DELETE FROM {table.sql_name} WHERE {_condition(own, hides_values)};"
        check = f"Check that these rows are the person's, since {reason}. If so, run: {delete}"
        lines.append(_comment(check) if reason else delete)
    is_locked = lines and str(table.properties.get("delta.appendOnly")).lower() == "true"
    unlocked = {"delta.appendOnly": "false"} if is_locked else {}
    return [*_set(table, unlocked), *lines, *_restore(table, unlocked)]


def _unless_it_has_tables(table: SearchedTable, statement: str) -> str:
    """Comment out a statement that deletes unlisted files, if the folder holds other tables."""
    harm = f"This would destroy {', '.join(table.inner_tables)}; move that out, and then run:"
    return _comment(f"{harm} {statement}") if table.inner_tables else statement


def _delta(table: SearchedTable, remedy: Remedy) -> Iterator[_Step]:
    actions, name = remedy.actions, table.sql_name
    if actions & {Cleanup.PURGE, Cleanup.REWRITE}:
        yield _Stage.REWRITE, f"REORG TABLE {name} APPLY (PURGE);"
    # A checkpoint keeps a removed file's path and statistics for this long too.
    short = {"delta.deletedFileRetentionDuration": _NO_TIME}
    if actions & {Cleanup.VACUUM, Cleanup.REMOVE_ORPHANS}:
        vacuum = _unless_it_has_tables(table, f"VACUUM {name};")
        own = [_VACUUM_WARNING, *_set(table, short), vacuum, *_restore(table, short)]
        yield from ((_Stage.VACUUM, each) for each in own)
    if Cleanup.CLEAN_LOG in actions:
        short |= {"delta.logRetentionDuration": _NO_TIME, "delta.checkpointInterval": "1"}
        checkpoint = [*_set(table, short), *_restore(table, short)]
        yield _Stage.WAIT, _WAIT
        yield from ((_Stage.CLEAN, each) for each in checkpoint)


def _iceberg(table: SearchedTable, remedy: Remedy) -> Iterator[_Step]:
    actions, name = remedy.actions, str(table.sql_name)
    parts = re.findall(r"`(?:[^`]|``)*`", name)

    def call(procedure: str, *arguments: str) -> str:
        listed = ", ".join([f"table => {_text(name)}", *arguments])
        return f"CALL {'.'.join([*parts[:-2][:1], 'system', procedure])}({listed});"

    for ref in sorted(remedy.refs):
        if ref.kind != "staged snapshot":
            drop = f"ALTER TABLE {name} DROP {ref.kind.upper()} {sql_name([ref.name])};"
            yield _Stage.DELETE, drop
    if actions & {Cleanup.PURGE, Cleanup.REWRITE}:
        files = "'delete-file-threshold', '1'"
        files = "'rewrite-all', 'true'" if Cleanup.REWRITE in actions else files
        options = f"options => map({files}, 'remove-dangling-deletes', 'true')"
        yield _Stage.REWRITE, call("rewrite_data_files", options)
    if actions & {Cleanup.CLEAN_LOG, Cleanup.CLEAN_METADATA}:
        yield _Stage.REWRITE, call("rewrite_manifests")
        yield _Stage.REWRITE, f"INSERT INTO {name} SELECT * FROM {name} LIMIT 0;"
    if actions - {Cleanup.REMOVE_ORPHANS, Cleanup.ERASE}:
        yield _Stage.VACUUM, _VACUUM_WARNING
        arguments = "older_than => current_timestamp()", "retain_last => 1"
        yield _Stage.VACUUM, call("expire_snapshots", *arguments)
    if Cleanup.CLEAN_METADATA in actions:
        short = {"write.metadata.previous-versions-max": "1"}
        yield from ((_Stage.VACUUM, x) for x in (*_set(table, short), *_restore(table, short)))
    if actions & {Cleanup.REMOVE_ORPHANS, Cleanup.CLEAN_METADATA}:
        yield _Stage.WAIT, _WAIT
        # A procedure of Spark's takes no arithmetic with intervals.
        older = "older_than => timestamp_seconds(unix_seconds(current_timestamp()) - 86460)"
        yield _Stage.CLEAN, _unless_it_has_tables(table, call("remove_orphan_files", older))


def _set(table: SearchedTable, properties: Mapping[str, str]) -> list[str]:
    pairs = ", ".join(f"{_text(name)} = {_text(value)}" for name, value in properties.items())
    return [f"ALTER TABLE {table.sql_name} SET TBLPROPERTIES ({pairs});"] if pairs else []


def _restore(table: SearchedTable, names: Iterable[str]) -> list[str]:
    earlier = {name: str(table.properties[name]) for name in names if name in table.properties}
    unset = ", ".join(_text(name) for name in names if name not in earlier)
    removal = [f"ALTER TABLE {table.sql_name} UNSET TBLPROPERTIES ({unset});"] if unset else []
    return [*removal, *_set(table, earlier)]


def _comment(text: str) -> str:
    # A backslash at the end would take the next line into the comment.
    return f"-- {printable(text)}" + " " * text.endswith("\\")


def _condition(keys: Iterable[StoredKey], hides_values: bool) -> str:
    by_columns = defaultdict(set)
    for paths, columns, values in keys:
        literals = (
            HIDDEN if hides_values else _literal(*x) for x in zip(columns, values, strict=True)
        )
        by_columns[tuple(map(sql_name, paths))].add(tuple(literals))
    terms = []
    for names, people in sorted(by_columns.items()):
        if len(names) == 1 and len(people) > 1:
            terms.append(f"{names[0]} IN ({', '.join(sorted(value for (value,) in people))})")
        else:
            pairs = (zip(names, person, strict=True) for person in sorted(people))
            terms += (" AND ".join(map(" = ".join, each)) for each in pairs)
    return " OR ".join(terms)


def _literal(column: Column, value: Any) -> str:
    kind = column.value_type.removesuffix("_ns")
    if kind in _TYPED:
        return f"{_TYPED[kind]} {_text(value)}"
    if kind.startswith(("binary", "fixed")):
        return f"X'{value}'"
    if kind in ("float", "double"):
        return f"CAST('{value}' AS {kind.upper()})"
    return _text(value) if kind in ("string", "uuid") else str(value)


def _text(value: str) -> str:
    """A Spark string literal. A dollar sign is escaped, as Spark replaces ${name} in quotes."""

    def escaped(character: str) -> str:
        if character in "'\\":
            return f"\\{character}"
        if character.isprintable() and character != "$":
            return character
        return f"\\u{ord(character):04X}" if character <= "\uffff" else f"\\U{ord(character):08X}"

    return f"'{''.join(map(escaped, value))}'"
