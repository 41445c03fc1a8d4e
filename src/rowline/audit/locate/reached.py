"""One table that a search has reached: the person's keys in it, and the places that hold them."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rowline._core.arguments import as_list
from rowline._core.errors import NoSuchTableError, RowlineError
from rowline._core.settings import DEFAULT_STATE
from rowline.audit import api
from rowline.audit.history import AuditedTable, History
from rowline.audit.locate import certainty
from rowline.audit.locate.certainty import Basis, Certainty
from rowline.audit.locate.evidence_search import evidence_places, has_captured_values
from rowline.audit.locate.file_search import FileMatches
from rowline.audit.locate.flows import Columns, KeyFlow
from rowline.audit.locate.key_matching import as_mentioned, paths_of
from rowline.audit.locate.keys import Keys, merged, typed_keys
from rowline.audit.locate.mentions import Mentions, SoughtValue
from rowline.audit.locate.options import LocateOptions
from rowline.audit.locate.places import Place, Remedy, SearchedTable
from rowline.audit.locate.table_search import TableSearch
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.protocol.span import Span
from rowline.emitters.storage import Storage, typed_location
from rowline.store.records import Node

_PEOPLE_PER_COMMAND = 1000


class ReachedTable:
    def __init__(self, node: Node | None, location: str | None, options: LocateOptions) -> None:
        self.node, self._options = node, options.copy()
        self.id = node.id if node else str(location)
        name, owners = (node.name, node.owners) if node else (str(location), ())
        self.searched = SearchedTable(name, location, owners)
        self.keys: Keys = {}
        self._tagged_keys: Keys = {}
        self._certainties: dict[tuple[str, ...], Certainty] = {}
        self._given_in_file: Keys = {}
        self.other_columns: Columns = set()
        """The columns that may hold the person's data, but have no known value to search for."""
        self.audited: AuditedTable | None = None
        self.files: TableSearch | None = None
        self.columns = UnifiedSchema([])
        self.found = FileMatches()
        self._incomplete_reasons: dict[str, None] = {}
        self._failure: str | None = None

    @property
    def all_keys(self) -> Keys:
        return merged(self.keys, self._tagged_keys)

    @property
    def inner_tables(self) -> list[str]:
        return self.files.listing.tables if self.files else []

    @property
    def has_evidence(self) -> bool:
        return bool(self.audited and self.audited.evidence.head and not self._failure)

    @property
    def audit_options(self) -> api.AuditOptions:
        return {"key": self._options.get("key") or (), "store": "none"}

    def open(self, audited: AuditedTable) -> None:
        """Open the table's files. If the table is gone, its columns come from its evidence."""
        with audited.naming_errors():
            self.files = TableSearch(audited.table, self.searched) if audited.table else None
        self.columns = self.files.columns if self.files else History(audited, Span()).columns
        self.audited, self.searched.has_captured_values = (
            audited,
            has_captured_values(audited.evidence),
        )

    def set_given_keys(self, keys: Keys) -> None:
        self._given_in_file = keys if self._options.get("where_file") else {}
        self._add(keys, ((names, Certainty(Basis.GIVEN)) for names in keys))

    def inherit_keys(self, outer: "ReachedTable") -> bool:
        """Take the keys of the table whose folder holds this one. Returns whether any is new."""
        guess = Certainty(
            Basis.GUESSED, f"only a column's name links them to {outer.searched.name}"
        )
        return self._add(outer.keys, ((names, guess) for names in outer.keys))

    def _add(self, keys: Keys, certainties: Iterable[tuple[tuple[str, ...], Certainty]]) -> bool:
        before, self.keys = (self.keys, self._certainties.copy()), merged(self.keys, keys)
        for names, each in certainties:
            self._certainties[names] = min(each, self._certainties.get(names, each))
        return (self.keys, self._certainties) != before

    def _certainty(self, names: tuple[str, ...]) -> Certainty:
        reason = f"the person is known only by their {names[0]} in {self.searched.name}"
        tagged = Certainty(Basis.TAGGED, f"{reason}, which somebody else may have had")
        return self._certainties.get(names, tagged)

    def receive(self, flow: KeyFlow, source: "ReachedTable") -> bool:
        """Take the keys and columns that a job carries here. Returns whether any is new."""
        self._incomplete_reasons |= dict.fromkeys(
            [flow.incomplete_reason] if flow.incomplete_reason else []
        )
        if flow.is_clone:
            roots = [*as_list(source._options.get("allow_root")), str(source.searched.path)]
            self._options["allow_root"] = [*as_list(self._options.get("allow_root")), *roots]
            source.searched.warnings.append(
                f"The clone {self.searched.name} may need old files of {source.searched.name}, "
                "which VACUUM deletes; write the clone anew if it must stay readable."
            )
        has_new_columns = not flow.columns <= self.other_columns
        self.other_columns |= flow.columns
        certainties = (
            (x.target, source._certainty(x.source).unless(x.uncertain_reason))
            for x in flow.mappings
        )
        return self._add(flow.keys, certainties) or has_new_columns

    def search(self, tagged: set[str]) -> None:
        """Find the person's rows, and their values in the tagged columns."""
        self._failure = None
        try:
            if self.keys and not self.audited:
                self._open_by_location()
            if self.files:
                self.found = self.files.files.rows(self.keys)
        except RowlineError as error:
            self._failure = str(error)
        known = {names[0].lower() for names in self.keys if len(names) == 1}
        self._tagged_keys = {}
        for name in sorted(each for each in tagged if self.keys and each.lower() not in known):
            own, is_complete = self._unique_values(name)
            self._tagged_keys |= {(name,): {(each,) for each in own}} if own else {}
            self.other_columns.update([] if is_complete else [name])
        self.searched.erase_commands = list(self._erase_commands())

    def _open_by_location(self) -> None:
        kind, location = self.node.kind if self.node else "table", self.searched.path
        if not location:
            what = "a table outside the lake" if kind == "table" else f"a {kind}"
            raise RowlineError(f"it is {what}, which rowline cannot search")
        try:
            self.open(api.open_table(location, self._options))
        except NoSuchTableError:
            root = typed_location(location)
            if not (self.node and self.node.dropped_at) or any(Storage([root]).children(root)):
                raise RowlineError(
                    "it is no Delta or Iceberg table, so rowline cannot search it"
                ) from None

    def _unique_values(self, name: str) -> tuple[set[str], bool]:
        """The person's values in a column that no other row has, and whether those are all."""
        with suppress(RowlineError):  # as for a list, which is no key
            if self.files and (rows := self.found.positions()) and not self.found.unreadable:
                files = self.files.files
                values = files.values(name, rows.items())
                alike = files.rows({(name,): {(each,) for each in values}} if values else {})
                others = (
                    (x, own - rows[x] if x in rows else own) for x, own in alike.positions().items()
                )
                own = set() if alike.unreadable else values - files.values(name, others)
                return own, own == values
        return set(), False

    def people(self) -> Iterator[tuple[SoughtValue, ...]]:
        spellings = (self.searched.name, self.searched.path or "", self.searched.sql_name or "")
        tables = frozenset(
            x.rstrip("`").replace("`", "/").replace(".", "/").rpartition("/")[2] for x in spellings
        )
        for names, people in self.all_keys.items():
            try:
                [key] = typed_keys(self.columns, {names: people})
            except RowlineError:  # a table that could not be searched
                columns = [frozenset([each.rpartition(".")[2]]) for each in names]
                yield from (
                    tuple(SoughtValue(*x, tables) for x in zip(p, columns, strict=True))
                    for p in people
                )
            else:
                schemas = self.files.schemas if self.files else []
                yield from as_mentioned(key, people, self.columns, schemas, tables)

    def places(self) -> Iterator[Place]:
        if self.files and not self._failure:
            try:
                self._note_certainties()
                mentions = Mentions(self.people(), in_own_log=True)
                yield from self.files.places(self.all_keys, self.found, mentions)
            except RowlineError as error:
                self._failure = str(error)
        ask = (
            f"Ask {', '.join(self.searched.owners) or 'the owners'} to search {self.searched.name}"
        )
        if reason := self._failure:
            columns = " or ".join(" and ".join(names) for names in self.keys)
            yield self.unreadable(reason, f"{ask}, by {columns}.")
        elif self._incomplete_reasons:
            yield self.unreadable("; ".join(self._incomplete_reasons), f"{ask}, or build it again.")

    def _note_certainties(self) -> None:
        reasons, table = certainty.unsure(self._certainties), self.searched
        typed = (x for x in typed_keys(self.columns, self.keys) if x.names in reasons)
        table.unsure = {tuple(paths_of(each)): reasons[each.names] for each in typed}
        table.warnings += certainty.warnings(table.name, self._certainties)

    def evidence_places(self, mentions: Mentions) -> Iterator[Place]:
        if self.audited and not self._failure:
            own = self.audited, self.searched, self.columns, self.keys
            yield from evidence_places(*own, mentions, self.audit_options)

    def unreadable(self, reason: str, advice: str) -> Place:
        return Place(self.searched, "unreadable", None, Remedy.manual(advice), None, reason)

    def _erase_commands(self) -> Iterator[str]:
        """The `rowline erase` commands for this table.

        They list the values that the search found, since the table will no longer have them by
        then.
        """
        words = ["rowline", "erase", str(self.searched.path)]
        if (state := str(api.state_folder(self._options))) != str(DEFAULT_STATE):
            words += ["--state", state]
        for option in ("store", "evidence"):
            # A URL may hold a secret.
            if (given := str(self._options.get(option) or "")) and "://" not in given:
                words += [f"--{option}", given]
        words += (
            x for root in as_list(self._options.get("allow_root")) for x in ("--allow-root", root)
        )
        if self._given_in_file:
            yield shlex.join([*words, "--where-file", str(self._options["where_file"])])
        for names, people in self.all_keys.items() if self.audited else ():
            others = sorted(people - self._given_in_file.get(names, set()))
            # The values of several columns would be mixed, and a command's length has a limit.
            step = 1 if names[1:] else _PEOPLE_PER_COMMAND
            for some in (others[n : n + step] for n in range(0, len(others), step)):
                pairs = (f"{n}={v}" for each in some for n, v in zip(names, each, strict=True))
                yield shlex.join([*words, *(x for pair in pairs for x in ("--where", pair))])
