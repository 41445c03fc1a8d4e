"""A consumer's place in a change feed, from which it can go on."""

import base64
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from rowline._core.arguments import Location
from rowline._core.errors import NoSuchVersionError, RowlineError
from rowline._core.filesystem import require_writable, write_durably
from rowline.audit.history import AuditedTable, History
from rowline.emitters.protocol.span import Span

_PREFIX = "p1."
_RELOAD = "load the table anew, and begin again with --from"


class Position(msgspec.Struct, frozen=True, array_like=True):
    """Just before a commit, or just after it. Users store it, so fields may only be added."""

    table_id: str | None
    version: str
    """Empty for the place before the table's first commit."""
    is_after: bool

    @classmethod
    def parse(cls, text: str, origin: str) -> "Position":
        try:
            packed = text.strip().removeprefix(_PREFIX)
            return msgspec.json.decode(base64.urlsafe_b64decode(f"{packed}=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise RowlineError(f"{origin} is not the `position` of a record") from None

    def __str__(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


class CursorFile:
    """It holds one position, as text."""

    def __init__(self, path: Location) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(path)))
        require_writable(self._path, folder=False)

    def read(self) -> Position | None:
        if not self._path.exists():
            return None
        text = self._path.read_text(encoding="utf-8-sig", errors="replace")
        return Position.parse(text, f"what {self._path} holds")

    def write(self, position: str) -> None:
        if position != str(self.read()):
            write_durably(str(self._path), f"{position}\n".encode())


def resume(audited: AuditedTable, position: Position, span: Span) -> History:
    """The history from the position's own commit on, which shows that it is still that table."""
    try:
        history = History(audited, span._replace(start=position.version or None))
    except NoSuchVersionError:
        history = None
    steps = history.steps if history else ()
    table_id = steps[0].commit.table_id if steps else audited.table_id()
    if table_id != position.table_id:
        raise RowlineError(
            f"the position is in the table {position.table_id}, and this is {table_id}, which may "
            f"have been dropped and created again; {_RELOAD}"
        )
    if history is None:
        raise RowlineError(
            f"the position's version {position.version} is no longer in the history; {_RELOAD}"
        )
    return history


def first_index(history: History, position: Position | None) -> int:
    """0, or 1 if the history begins with a commit that the consumer already has."""
    if not (position and position.is_after and history.steps):
        return 0
    commit = history.steps[0].commit
    return int(position.version in (commit.version, commit.table_version))


def position_at(history: History, index: int, *, is_after: bool) -> Position:
    step = history.steps[index]
    # Iceberg can forget a schema change, which is no place to go on from.
    if index and is_after and step.is_housekeeping and "+" in step.commit.version:
        return position_at(history, index - 1, is_after=True)
    commit = step.commit
    # A Delta gap is named for all that the log lacks, which grows with each cleaning.
    is_numbered = step.is_gap and commit.version.startswith(f"{commit.table_version}+")
    version = commit.table_version if is_numbered else commit.version
    return Position(commit.table_id, str(version), is_after)


def position_at_end(history: History) -> Position:
    """After the range's last commit. If it has none, after the last that came before the range."""
    if not history.steps:
        with history.audited.naming_errors():
            history = history.from_start()
    if history.steps:
        return position_at(history, len(history.steps) - 1, is_after=True)
    return Position(history.audited.table_id(), "", is_after=False)


def with_positions(
    history: History, tables: Iterable[pa.Table], whole_from: int | None
) -> Iterator[pa.Table]:
    """Only a commit's last record lies after it, so a consumer that stops early loses nothing.

    `whole_from` is the first commit of records that stand for the range as a whole.
    """
    indexes = {step.commit.version: n for n, step in enumerate(history.steps)}

    def index_of(table: pa.Table) -> int:
        return indexes[table["version"][0].as_py()] if whole_from is None else whole_from

    def last_covered(table: pa.Table, following: int) -> int:
        """Only a gap or a net record stands for more than its own commit."""
        if whole_from is None and table["change"][-1].as_py() != "gap":
            return index_of(table)
        # A later VACUUM or compaction must not give the same record another position.
        covered = range(following - 1, index_of(table), -1)
        return next((n for n in covered if not history.changes_no_rows(n)), index_of(table))

    def placed(table: pa.Table, following: int) -> pa.Table:
        own = last = position_at(history, index_of(table), is_after=False)
        if following > index_of(table):
            last = position_at(history, last_covered(table, following), is_after=True)
        is_last = np.arange(len(table)) == len(table) - 1
        texts = pa.array([str(own), str(last)]).take(is_last.astype(np.int8))
        return table.append_column("position", texts)

    held = None
    try:
        for table in filter(len, tables):
            if held is not None:
                yield placed(held, index_of(table))
            held = table
    except RowlineError:
        if held is not None:
            yield placed(held, 0)
        raise
    if held is not None:
        yield placed(held, len(history.steps))
