"""Reads the key columns of each data file that may hold a person, including orphan files."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from posixpath import basename
from urllib.parse import unquote

from pyroaring import BitMap64

from rowline._core.errors import FileGoneError, RowlineError, UnknowableError
from rowline.audit.locate.key_matching import KeyMatcher, StoredKey
from rowline.audit.locate.keys import Keys, as_typed, typed_keys
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.raw_search import pieces
from rowline.emitters.delta.inventory import is_hadoop_checksum
from rowline.emitters.diff.unified_schema import UnifiedSchema, column_at
from rowline.emitters.diff.values import field_at
from rowline.emitters.files import cores
from rowline.emitters.files.projection import read_rows
from rowline.emitters.protocol.change import DataFile
from rowline.emitters.protocol.inventory import Inventory
from rowline.emitters.storage import Storage, is_within
from rowline.rows.json_values import json_values
from rowline.rows.scan import thread_count
from rowline.rows.where import one_column

_FORMATS = {b"PAR1": "parquet", b"ORC": "orc", b"Obj\x01": "avro"}
# Deletion vectors hold positions, and Puffin's statistics hashes.
_PUFFIN = b"PFA1"


@dataclass
class FileMatches:
    rows: dict[str, dict[StoredKey, BitMap64]] = field(default_factory=dict)
    """By file."""
    unreadable: dict[str, str] = field(default_factory=dict)
    gone: set[str] = field(default_factory=set)
    """The files that the log names, that may have had somebody, and that are not there."""
    opened: int = 0
    """The files that their statistics did not rule out."""

    def positions(self) -> dict[str, BitMap64]:
        return {file: BitMap64().union(*own.values()) for file, own in self.rows.items()}


class FileSearch:
    def __init__(
        self,
        storage: Storage,
        root: str,
        listed: Collection[str],
        logs: Sequence[Inventory],
        columns: UnifiedSchema,
    ) -> None:
        self._storage, self._root, self._listed = storage, root, listed
        self._columns, self._schemas = columns, logs[0].schemas
        named = logs[0].change_files | logs[0].data_files
        self._named = named.keys() | set().union(*(each.log_files - each.orphans for each in logs))
        self._files = {
            location: replace(file, record_count=None)
            for location, file in named.items()
            if file.file_format != "puffin"
        }
        self._other: list[str] = []
        self._unreadable: dict[str, str] = {}
        logged = set().union(*(each.log_files for each in logs))
        for location in sorted(set(listed) - named.keys() - logged):
            if not (is_hadoop_checksum(location) or _is_deletion_vector(location)):
                self._add_orphan(location, by_path=logs[0].format == "delta")

    def __len__(self) -> int:
        return sum(map(self.exists, self._files)) + len(self._other)

    def exists(self, location: str) -> bool:
        """Whether the file exists. A file outside the table's folder is assumed to."""
        return location in self._listed or not is_within(location, self._root)

    def is_orphan(self, location: str) -> bool:
        return location in self._listed and location not in self._named

    def _add_orphan(self, location: str, *, by_path: bool) -> None:
        try:
            start = (
                self._storage.read_range(location, 0, 4)
                if self._storage.stat(location).size
                else b""
            )
        except FileGoneError:
            return
        except RowlineError as error:
            self._unreadable[location] = str(error)
            return
        if kind := next((x for magic, x in _FORMATS.items() if start.startswith(magic)), None):
            steps = location.removeprefix(self._root).split("/")[:-1] if by_path else ()
            pairs = (map(unquote, each.split("=", 1)) for each in steps if "=" in each)
            partition: dict[int | str, str] = {
                k: v for k, v in pairs if v != "__HIVE_DEFAULT_PARTITION__"
            }
            self._files[location] = DataFile(
                location, kind, partition=partition, spark_calendar=by_path
            )
        elif start and start != _PUFFIN:
            self._other.append(location)

    def rows(self, keys: Keys) -> FileMatches:
        typed = typed_keys(self._columns, keys)
        usual = [x for key in typed for x in KeyMatcher.all_of(key, self._columns, self._schemas)]
        of_orphans = [*usual, *(KeyMatcher.by_name(key, self._columns) for key in typed)]
        work = [
            (file, own)
            for file in self._files.values()
            for matchers in [of_orphans if self.is_orphan(file.location) else usual]
            if (own := [each for each in matchers if each.may_match(file)])
        ]
        gone = {file.location for file, _ in work if not self.exists(file.location)}
        work = [each for each in work if each[0].location not in gone]
        found = FileMatches(unreadable=dict(self._unreadable), gone=gone, opened=len(work))
        threads = thread_count([file for file, _ in work])
        for _ in cores.in_order(partial(self._search, found), work, threads):
            pass
        return found

    def _search(self, found: FileMatches, work: tuple[DataFile, list[KeyMatcher]]) -> None:
        (file, matchers), failures = work, defaultdict(list)
        for matcher in matchers:
            # A column that was retyped under its name can be read in only one of its types.
            names = tuple((each.stored_id, each.stored_names) for each in matcher.leaves)
            try:
                for key, rows in matcher.rows(self._storage, file).items():
                    found.rows.setdefault(file.location, {}).setdefault(key, BitMap64()).update(
                        rows
                    )
                failures[names].append("")
            except FileGoneError:
                found.gone.add(file.location)
                return
            except RowlineError as error:
                failures[names].append(str(error))
        if reasons := [own[0] for own in failures.values() if all(own)]:
            found.unreadable[file.location] = reasons[0]

    def other_files_with(self, mentions: Mentions, found: FileMatches) -> Iterator[str]:
        """The orphan files that have a value in their name, or in their text.

        A file that is neither a data file nor text is added to `found.unreadable`.
        """
        orphans = sorted(x for x in self._listed if self.is_orphan(x) and x not in found.rows)
        yield from (named := [x for x in orphans if mentions.in_text(f"/{basename(x)}")])
        for location in sorted(set(self._other).difference(named)):
            try:
                with self._storage.open(location) as source:
                    for piece in pieces(source):
                        if mentions.values_in(piece.decode(errors="replace")):
                            yield location
                            break
                        if b"\0" in piece:
                            raise UnknowableError("it is neither a data file nor text")
            except FileGoneError:
                continue
            except RowlineError as error:
                found.unreadable[location] = str(error)

    def values(self, name: str, rows: Iterable[tuple[str, BitMap64]]) -> set[str]:
        """What these rows of these files have in a column, as it would be typed."""
        columns, found = self._columns, set[str]()
        paths = columns.with_namesakes([one_column(columns, name, "--where")])
        ways = {
            (column_at(columns.as_stored(schema), path[:1]), path)
            for schema in self._schemas
            for path in paths
            if columns.has(schema, path)
        }
        for location, positions in rows:
            for top, path in ways if positions else ():
                for _, [array] in read_rows(self._storage, self._files[location], [top], positions):
                    own = field_at(array, path[1:]).drop_null().unique()
                    found.update(map(as_typed, json_values(own, column_at((top,), path))))
        return {each for each in found if each.strip()}


def _is_deletion_vector(location: str) -> bool:
    return basename(location).startswith("deletion_vector_") and location.endswith(".bin")
