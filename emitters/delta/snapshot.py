"""The state of a Delta table at one version."""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from rowline._core.errors import RowlineError, decoding
from rowline.emitters.delta.actions import Actions, FileAction, Metadata, Protocol
from rowline.emitters.delta.schema import parse_schema
from rowline.emitters.protocol.change import Column, Layout, LineageColumns
from rowline.emitters.storage import canonical, split
from rowline.facets.commit import RowTracking

_READER_FEATURES = {
    "catalogManaged",
    "catalogOwned",
    "catalogOwned-preview",
    "columnMapping",
    "deletionVectors",
    "geospatial",
    "geospatial-preview",
    "timestampNanos",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}

# A relative path with nothing to decode or to resolve.
_PLAIN = re.compile(r"(?:[\w=-][\w=.-]*/)*[\w=-][\w=.-]*")

# A file before and after a commit, as its `add` actions.
Pair = tuple[FileAction | None, FileAction | None]


def resolve(root: str, path: str) -> str:
    """The location of a file that the log names by a URI, absolute or relative."""
    if _PLAIN.fullmatch(path) and not root.endswith("/"):
        return f"{root}/{path}"
    scheme, _, rest = split(path)
    if scheme and rest.startswith("/"):
        return canonical(unquote(path))
    if path.startswith("/"):
        scheme, authority, _ = split(root)
        return canonical((f"{scheme}://{authority}" if scheme else "") + unquote(path))
    return canonical(f"{root}/{unquote(path)}")


@dataclass(frozen=True)
class Definition:
    """The metadata and protocol in force. None where the log that set them is gone."""

    metadata: Metadata | None = None
    protocol: Protocol | None = None

    def after(self, actions: Actions) -> "Definition":
        if not (actions.metadata or actions.protocol):
            return self
        if actions.protocol:
            _check_readable(actions.protocol)
        return Definition(actions.metadata or self.metadata, actions.protocol or self.protocol)

    def setting(self, name: str) -> str:
        configuration = self.metadata.configuration if self.metadata else None
        return (configuration or {}).get(name) or ""

    @property
    def is_catalog_managed(self) -> bool:
        features = self.protocol.reader_features if self.protocol else None
        return any(each.startswith(("catalogManaged", "catalogOwned")) for each in features or ())

    @cached_property
    def row_tracking(self) -> RowTracking | None:
        if not self.metadata:
            return None
        if self.protocol and "rowTracking" not in (self.protocol.writer_features or ()):
            return "off"
        if self.setting("delta.rowTrackingSuspended").lower() == "true":
            return "suspended"
        if self.setting("delta.enableRowTracking").lower() == "true":
            return "enabled"
        return "supported" if self.protocol else None

    @cached_property
    def layout(self) -> Layout:
        if not (self.metadata and self.metadata.schema_string):
            return Layout()
        mapping = self.setting("delta.columnMapping.mode").lower()
        with decoding("schema of table", self.metadata.id or ""):
            columns = parse_schema(self.metadata.schema_string, mapping)
        if self.row_tracking != "enabled":
            return Layout(columns)
        names = (
            self.setting("delta.rowTracking.materializedRowIdColumnName"),
            self.setting("delta.rowTracking.materializedRowCommitVersionColumnName"),
        )
        hidden = (Column(name=n, type="long", value_type="long", stored_names=(n,)) for n in names)
        return Layout(columns, LineageColumns(*hidden))


def _check_readable(protocol: Protocol) -> None:
    if protocol.min_reader_version > 3:
        raise RowlineError(
            f"it needs Delta reader version {protocol.min_reader_version}, and rowline reads up to "
            "3; try a newer rowline"
        )
    if unknown := sorted(set(protocol.reader_features or ()) - _READER_FEATURES):
        raise RowlineError(
            f"it needs the Delta reader feature {', '.join(unknown)}, which rowline does not know; "
            "try a newer rowline"
        )


@dataclass
class DeltaSnapshot:
    version: int
    definition: Definition
    files: dict[str, FileAction] | None  # by location; None where the log that tells is gone
    digest: int | None = None  # of the last log file that was applied
    _counted_rows: int = 0
    _uncounted_files: int = 0

    @property
    def live_rows(self) -> int | None:
        """By the log's own counts. None if it lacks that of any file."""
        return None if self.files is None or self._uncounted_files else self._counted_rows

    def become(self, other: "DeltaSnapshot") -> None:
        self.version, self.definition, self.files = other.version, other.definition, other.files
        self._counted_rows, self._uncounted_files = other._counted_rows, other._uncounted_files

    def apply(self, root: str, actions: Actions) -> tuple[dict[str, Pair], bool]:
        """Gives each touched file before and after, and whether every removed file was live.

        Without a list of files, the removes themselves stand for what was there.
        """
        self.definition, self.digest = self.definition.after(actions), actions.digest
        files = self.files
        touched: dict[str, Pair] = {}
        consistent = True
        for remove in actions.removes:
            location = resolve(root, remove.path)
            live = remove if files is None else files.get(location)
            if live and live.vector_id() == remove.vector_id():
                if location not in touched:
                    self._count(live, -1)
                touched[location] = (live, None)
                _reconcile_counts(live, remove)
            else:
                consistent = False
        for add in actions.adds:
            location = resolve(root, add.path)
            live = files.get(location) if files else None
            if live and location not in touched:
                self._count(live, -1)
            touched[location] = (touched.get(location, (live, None))[0], add)
        if files is not None:
            for location, (before, after) in touched.items():
                if after is None:
                    del files[location]
                else:
                    files[location] = after
                    if before:
                        _reconcile_counts(before, after)
                    self._count(after, 1)
        return touched, consistent

    def _count(self, file: FileAction, sign: int) -> None:
        masked = file.deletion_vector.cardinality if file.deletion_vector else 0
        if file.num_records is None or file.num_records < masked:
            self._uncounted_files += sign
        else:
            self._counted_rows += sign * (file.num_records - masked)


def _reconcile_counts(before: FileAction, after: FileAction) -> None:
    """A file has one row count. If two actions give it different ones, only its footer can tell."""
    if after.num_records is None:
        after.num_records = before.num_records
    elif before.num_records not in (None, after.num_records):
        before.num_records = after.num_records = None
