"""Searches all the files of one table, and says for each why it is still there."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from urllib.parse import unquote, unquote_plus

from pyroaring import BitMap64

from rowline._core.errors import RowlineError
from rowline.audit.locate.file_search import FileMatches, FileSearch
from rowline.audit.locate.key_matching import KeyMatcher
from rowline.audit.locate.keys import Keys, typed_keys
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.places import Cleanup, Kind, Place, Remedy, SearchedTable
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.protocol.change import Column, DataFile
from rowline.emitters.protocol.emitter import latest_version
from rowline.emitters.protocol.inventory import Inventory, Ref, Statistics
from rowline.emitters.protocol.versions import versions_of
from rowline.emitters.tables.inventory import inventories, list_folder
from rowline.emitters.tables.table import Table

# The log keeps a DELETE's predicate, and a file's bounds, which may be the person's too.
_VACUUM = Remedy.of(Cleanup.VACUUM, Cleanup.CLEAN_LOG)
_PURGE = Remedy.of(Cleanup.PURGE, *_VACUUM.actions)
_CUT = "a bound has the start of the value"


class TableSearch:
    def __init__(self, table: Table, searched: SearchedTable) -> None:
        self._table, self.searched = table, searched
        self.listing = list_folder(table.storage, table.root)
        self._logs = inventories(table, self.listing.files)
        self._own = own = self._logs[0]
        self.schemas, self.columns = own.schemas, UnifiedSchema(own.schemas)
        self.files = FileSearch(
            table.storage, table.root, self.listing.files, self._logs, self.columns
        )
        searched.format, searched.properties = own.format, own.properties
        searched.inner_tables = [x for x in self.listing.tables if not self._is_hidden(x)]
        searched.warnings += [
            f"The branch {name} has its own snapshot retention, which may keep the old files; "
            "if so, lower it with REPLACE BRANCH, and expire the snapshots again."
            for name in own.retaining_branches
        ]
        if table.sql_name or own.format == "delta":
            searched.sql_name = table.name_in_sql()
        elif not searched.sql_name:
            searched.sql_name = table.name_in_sql()
            guess = f"{searched.sql_name} is a guess at the name of {table.root}"
            searched.warnings.append(f"{guess}; check it, and USE its catalog.")

    @property
    def version(self) -> str | None:
        return latest_version(self._table.log)

    @property
    def log_file_count(self) -> int:
        return sum(len(each.log_files) for each in self._logs)

    def places(self, keys: Keys, found: FileMatches, mentions: Mentions) -> Iterator[Place]:
        for location in sorted(found.rows):
            yield from self._in_data_file(location, found)
        for location in self.files.other_files_with(mentions, found):
            yield self._orphan(location, None)
        for name, value in sorted(self._own.properties.items()):
            change = f"Change the property {name}, or drop its constraint, first: it has the value."
            self.searched.warnings += [change] * mentions.in_text(str(value))
        for log in self._logs:
            yield from self._in_log(log, keys, found, mentions)
        yield from self._in_folder_names(keys)
        unreadable = self.listing.unreadable | found.unreadable | self._missing(found)
        for location, reason in sorted(unreadable.items()):
            yield self._unreadable(location, reason)

    def _missing(self, found: FileMatches) -> dict[str, str]:
        try:
            heads = self._heads.values() if found.gone else ()
        except RowlineError as error:
            return {self._table.root: str(error)}
        needed = (x for x in found.gone if any(x in files for files in heads))
        return dict.fromkeys(needed, "the table needs this file, and it is not there")

    def _place(
        self, kind: Kind, file: str, remedy: Remedy, rows: int | None, reason: str | None = None
    ) -> Place:
        return Place(self.searched, kind, file, remedy, rows, reason)

    def _unreadable(self, location: str, reason: str) -> Place:
        if self.files.is_orphan(location):
            return self._orphan(location, None)._replace(kind="unreadable", reason=reason)
        remedy = Remedy.manual(f"Make {location} readable, and search again.")
        return self._place("unreadable", location, remedy, None, reason)

    def _orphan(self, location: str, rows: int | None) -> Place:
        if not self._is_hidden(location):
            remedy = Remedy.of(Cleanup.REMOVE_ORPHANS)
        elif rows:
            remedy = Remedy.manual(f"Delete the file {location}")
        else:
            remedy = Remedy.manual(f"Check {location}, and delete it unless a stream needs it.")
        return self._place("orphan", location, remedy, rows)

    def _is_hidden(self, location: str) -> bool:
        """Whether a part of the path starts with _ or a dot. Engines never clean such files up."""
        steps = location.removeprefix(f"{self._table.root}/").split("/")
        return any(x.startswith(("_", ".")) and x != "_change_data" for x in steps)

    @cached_property
    def _heads(self) -> dict[Ref | None, dict[str, DataFile]]:
        """The live files of each branch, tag and staged snapshot. Those of main are under None."""
        versions = versions_of(self._table.log)

        def files(ref: Ref | None) -> dict[str, DataFile]:
            change = versions.between(None, versions.version(ref and ref.name)).uncounted()
            return {file.location: file for _, file in change.files if file}

        return {ref: files(ref) for ref in (None, *self._own.refs)}

    def _in_data_file(self, location: str, found: FileMatches) -> Iterator[Place]:
        by_key = found.rows[location]
        rows = BitMap64().union(*by_key.values())
        if location in self._own.change_files:
            # An equality delete stays for as long as any older file of its partition does.
            actions = [Cleanup.REWRITE] * (self._own.format == "iceberg")
            refs = Remedy(refs=frozenset(self._own.refs_with(location)))
            remedy = Remedy.of_all([_VACUUM, Remedy.of(*actions), refs])
            yield self._place("change-file", location, remedy, len(rows))
            return
        if location not in self._own.data_files:
            yield self._orphan(location, len(rows))
            return
        try:
            heads = {ref: own[location] for ref, own in self._heads.items() if location in own}
            deleted = {ref: x.deleted() if x.deleted else BitMap64() for ref, x in heads.items()}
        except RowlineError as error:
            yield self._unreadable(location, f"it has the value, but its state is unknown: {error}")
            return
        if not heads:
            yield self._place("old-version", location, _VACUUM, len(rows))
        for ref, gone in deleted.items():
            if ref:
                remedy, state = replace(_VACUUM, refs=frozenset([ref])), f"{ref.kind} {ref.name}"
                reason = f"on the {state}" if rows - gone else f"deleted, but kept by the {state}"
                yield self._place("branch", location, remedy, len(rows - gone or rows), reason)
            else:
                yield from self._on_main(location, found, gone)

    def _on_main(self, location: str, found: FileMatches, deleted: BitMap64) -> Iterator[Place]:
        by_key, now = found.rows[location], self.schemas[-1]
        shown = {k: x for k, x in by_key.items() if all(self.columns.has(now, p) for p in k.paths)}
        live = {key: own - deleted for key, own in shown.items() if own - deleted}
        if rows := BitMap64().union(*live.values()):
            unsure = self.searched.unsure
            sure = BitMap64().union(*(own for key, own in live.items() if key.paths not in unsure))
            keys = frozenset(k for k, own in live.items() if k.paths not in unsure or own - sure)
            reason = "some may be somebody else's" if rows - sure else None
            yield self._place("live", location, replace(_PURGE, rows_of=keys), len(rows), reason)
        if masked := BitMap64().union(*shown.values()) - rows:
            yield self._place("masked", location, _PURGE, len(masked))
        if dropped := BitMap64().union(*by_key.values()) - rows - masked:
            remedy = Remedy.of(Cleanup.REWRITE, *_VACUUM.actions)
            yield self._place("masked", location, remedy, len(dropped), "in a dropped column")

    def _in_log(
        self, log: Inventory, keys: Keys, found: FileMatches, mentions: Mentions
    ) -> Iterator[Place]:
        reasons: dict[str, set[str]] = defaultdict(set)
        for statistics, is_whole, is_single in self._statistics_with(log, keys):
            # A prefix may be somebody else's, and two columns' bounds may be of different rows.
            is_theirs = is_whole and (is_single or not statistics.data_file)
            if is_theirs or self._may_cover_person(statistics, found):
                for location in statistics.log_files:
                    reasons[location].add("in bounds or partition values" if is_whole else _CUT)
        unreadable = dict(log.unreadable)
        for location, read in log.texts.items():
            try:
                if mentions.in_json(read()):
                    reasons[location].add("in a predicate or other text")
            except RowlineError as error:
                unreadable[location] = str(error)
        for location, own in sorted(reasons.items()):
            reason = "; ".join(sorted(own - {_CUT} or own))
            yield self._place("statistics", location, self._log_remedy(log, location), None, reason)
        yield from (self._unreadable(*each) for each in sorted(unreadable.items()))

    def _may_cover_person(self, statistics: Statistics, found: FileMatches) -> bool:
        if (file := statistics.data_file) is None:
            return False
        return file in found.rows or not self.files.exists(file)

    def _log_remedy(self, log: Inventory, location: str) -> Remedy:
        if log is not self._own:
            return Remedy.manual(f"Expire the snapshots that UniForm wrote, or delete {location}")
        if location in log.change_files:
            return replace(_PURGE, refs=frozenset(log.refs_with(location)))
        if location in log.orphans:
            return self._orphan(location, 1).remedy
        is_metadata = log.format == "iceberg" and location in log.texts
        action = Cleanup.CLEAN_METADATA if is_metadata else Cleanup.CLEAN_LOG
        return Remedy(frozenset([action]), refs=frozenset(log.refs_with(location)))

    def _in_folder_names(self, keys: Keys) -> Iterator[Place]:
        described = [
            Statistics([folder], None, partial(_partition_values, name))
            for folder in self.listing.folders
            if "=" in (name := folder.removeprefix(self._table.root))
        ]
        log = Inventory(self._own.format, schemas=self.schemas, statistics=described)
        folders = sorted({x[0].log_files[0] for x in self._statistics_with(log, keys) if x[1]})
        for folder in (x for x in folders if x.rpartition("/")[0] not in folders):
            remedy = Remedy.manual(
                f"If it is still there with no data file, delete the folder {folder}"
            )
            yield self._place("statistics", folder, remedy, None, "in the folder's name")

    def _statistics_with(
        self, log: Inventory, keys: Keys
    ) -> Iterator[tuple[Statistics, bool, bool]]:
        """Yield each match, whether it has the whole key, and whether the key is one column."""
        columns = self.columns if log.schemas is self.schemas else UnifiedSchema(log.schemas)
        for key in typed_keys(columns, keys):
            for matcher in KeyMatcher.all_of(key, columns, log.schemas):
                yield from (
                    (*x, len(key.names) == 1) for x in matcher.in_statistics(log.statistics)
                )


def _partition_values(path: str, way: Sequence[Column]) -> list[str]:
    """Delta escapes a folder's name as Hive does, and Iceberg as a form's field."""
    names = {".".join(each.name for each in way), *way[-1].stored_names}
    pairs = (step.partition("=")[::2] for step in path.split("/"))
    own = [value for name, value in pairs if unquote(name) in names]
    return [decode(value) for value in own for decode in (unquote, unquote_plus)]
