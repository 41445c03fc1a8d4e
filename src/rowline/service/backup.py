"""Backing up a state folder while rowline runs.

Events flow from cursors and outboxes through the queue to the store, and each part notes an event
as passed on only once the next has it. So the parts are copied in that order. A later copy can
then only be ahead of an earlier one, and a restored rowline repeats events but skips none.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline._core.filesystem import sync_folder
from rowline.collector.delivery.state import FILE_NAME as DELIVERY_FILE
from rowline.collector.delivery.state import DeliveryState
from rowline.collector.imports.state import FILE_NAME as IMPORTS_FILE
from rowline.collector.queues.embedded import FILE_NAME as QUEUE_FILE
from rowline.collector.queues.kafka.bookmarks import FILE_NAME as BOOKMARKS_FILE
from rowline.emitters.storage import typed_location
from rowline.service import live_copy
from rowline.service.backup_manifest import write_manifest
from rowline.service.evidence_copy import copy_evidence
from rowline.service.options import StateOptions
from rowline.store.store import FILE_NAME as STORE_FILE
from rowline.store.store import store_url
from rowline.watch.cursors import FILE_NAME as CURSORS_FILE
from rowline.watch.cursors import TableProgress, existing_cursors

STATE, STORE, EVIDENCE = "state", "store.db", "evidence"
"""A backup's entries. It has the last two only for a store or evidence outside the state folder."""

# The delivery state is copied after the queue, so it has each dead letter that a cursor has passed.
_STAGES = {CURSORS_FILE: 0, IMPORTS_FILE: 0, BOOKMARKS_FILE: 1, QUEUE_FILE: 1, DELIVERY_FILE: 2}
_LAST_STAGE = 3
# Outboxes and Airflow's watchers have state folders of their own, and deliver to the main one.
_NESTED = ("outbox/*", "watch/*/*")


class BackupResult(NamedTuple):
    files: int
    not_covered: list[str]
    evidence_problems: list[str]
    """Breaks in the evidence that the original has too."""


def backup(
    destination: Path,
    options: StateOptions,
    cursors_url: str | None = None,
    queue_url: str | None = None,
) -> BackupResult:
    """`destination` appears only once the backup is whole and on disk."""
    state, destination = options.state.resolve(), destination.absolute()
    store, evidence = store_file(options), evidence_folder(options)
    store, evidence = store and store.resolve(), evidence and evidence.resolve()
    _check_places(destination, state, store, evidence)
    destination.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    prefix = f"{destination.name}.incomplete-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=destination.parent) as scratch:
        copy = Path(scratch, "backup")
        copy.mkdir(0o700)
        problems = _copy_parts(state, store, evidence, cursors_url, copy)
        not_covered = list(_not_covered(copy, options, cursors_url, queue_url))
        files = write_manifest(copy, not_covered)
        _refuse_existing(destination)
        copy.rename(destination)
    sync_folder(destination.parent)
    return BackupResult(files, not_covered, problems)


def store_file(options: StateOptions) -> Path | None:
    """The SQLite file that --store names, if it names one."""
    if not options.store or options.store == "none":
        return None
    address = Address(store_url(options.store))
    return Path(unquote(address.path)).absolute() if address.scheme == "sqlite" else None


def evidence_folder(options: StateOptions) -> Path | None:
    """The folder that --evidence names, if it is on this machine."""
    location = typed_location(options.evidence) if options.evidence else ""
    return Path(location) if location.startswith("/") else None


def stage_of(path: Path) -> int:
    """When a file of a state folder is copied. The lowest stage is first."""
    return _STAGES.get(path.name, _LAST_STAGE)


def _refuse_existing(destination: Path) -> None:
    if os.path.lexists(destination):
        raise RowlineError(f"{destination} exists; name a new folder for each backup")


def _check_places(
    destination: Path, state: Path, store: Path | None, evidence: Path | None
) -> None:
    _refuse_existing(destination)
    if not any(each.suffix == ".db" for each in _state_files(state, evidence)):
        raise RowlineError(f"{state} holds no state of rowline; give its folder with --state")
    if store and not store.is_file():
        raise RowlineError(f"there is no store at {store}; check --store")
    if evidence and not evidence.is_dir():
        raise RowlineError(f"there is no folder {evidence}; check --evidence")
    for folder in filter(None, (state, evidence)):
        if destination.resolve().is_relative_to(folder):
            raise RowlineError(f"the backup cannot go into {folder}, which it copies")


def _copy_parts(
    state: Path, store: Path | None, evidence: Path | None, cursors_url: str | None, copy: Path
) -> list[str]:
    remote_cursors = _load_cursors(state, cursors_url) if cursors_url else None
    live_copy.make_folders(state, copy / STATE)

    def copy_of(path: Path, outside: str) -> Path:
        inside = path.is_relative_to(state)
        return copy / STATE / path.relative_to(state) if inside else copy / outside

    for is_nested in (True, False):
        for stage in range(_LAST_STAGE + 1):
            # Each stage lists anew, since a rowline that is starting is still making its files.
            for path in list(_state_files(state, evidence)):
                if (path.parent != state, stage_of(path)) == (is_nested, stage) and path != store:
                    _copy_state_file(path, copy_of(path, ""))
    if store:
        _copy_state_file(store, copy_of(store, STORE))
    problems = []
    for folder in _evidence_folders(state, evidence):
        is_main = folder == (evidence or state / EVIDENCE)
        cursors = remote_cursors if is_main else None
        if cursors is None and (is_main or folder.parent != state):
            cursors = _load_cursors(copy / STATE if is_main else copy_of(folder.parent, ""), None)
        target = copy_of(folder, EVIDENCE)
        live_copy.make_folders(folder.parent, target.parent)
        problems += copy_evidence(folder, target, cursors or ())
    return problems


def _load_cursors(state: Path, url: str | None) -> list[TableProgress]:
    with existing_cursors(state, url) as cursors:
        return cursors.load() if cursors else []


def _copy_state_file(path: Path, target: Path) -> None:
    live_copy.make_folders(path.parent, target.parent)
    if live_copy.is_database(path):
        live_copy.copy_database(path, target)
    else:
        live_copy.copy_file(path, target)


def _state_files(state: Path, evidence: Path | None) -> Iterator[Path]:
    def skip(path: Path) -> bool:
        is_log = path.name.endswith(("-wal", "-shm", "-journal")) and not path.is_dir()
        is_own = path.name in ("locks", EVIDENCE) and _is_state_folder(path.parent, state)
        return is_log or is_own or path == evidence

    return live_copy.files_under(state, skip)


def _is_state_folder(path: Path, state: Path) -> bool:
    return path == state or any(map(path.relative_to(state).match, _NESTED))


def _evidence_folders(state: Path, named: Path | None) -> list[Path]:
    folders = [state, *(each for pattern in _NESTED for each in state.glob(pattern))]
    found = [each / EVIDENCE for each in folders]
    return list(dict.fromkeys(each for each in (named, *found) if each and each.is_dir()))


def _not_covered(
    copy: Path, options: StateOptions, cursors_url: str | None, queue_url: str | None
) -> Iterator[str]:
    """The settings may not name every part, so the copied state is asked as well."""
    state = copy / STATE
    if cursors_url:
        yield "the cursors in PostgreSQL; dump them before this backup, never after it"
    if queue_url or (state / BOOKMARKS_FILE).exists():
        yield "the Kafka topic; after a restore, `rowline forget` the store's sink to read it again"
    sinks = []
    if (state / DELIVERY_FILE).exists():
        with closing(DeliveryState(state)) as delivery:
            sinks = [name for name in delivery.totals() if name.partition("-")[0] == "store"]
    if options.store not in (None, "none") and not store_file(options):
        yield "the store in PostgreSQL; dump it now, after this backup"
    elif sinks and not (options.store or (state / STORE_FILE).exists()):
        yield "the store, which is not in the state folder; name it with --store"
    has_records = any(each.evidence for each in _load_cursors(state, None))
    if options.evidence and not evidence_folder(options):
        yield "the evidence in an object store; copy it now, after this backup"
    elif has_records and not (options.evidence or (state / EVIDENCE).exists()):
        yield "the evidence, which is not in the state folder; name it with --evidence"
