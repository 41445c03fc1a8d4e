"""An Iceberg table as one metadata file describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyroaring import BitMap64

from rowline._core.errors import UnknowableError, decoding
from rowline.emitters.files import bitmaps
from rowline.emitters.iceberg.bounds import bounds
from rowline.emitters.iceberg.locate import table_folder
from rowline.emitters.iceberg.manifests import ContentFile
from rowline.emitters.iceberg.metadata import Snapshot, TableMetadata, read_metadata
from rowline.emitters.iceberg.paths import Relocation
from rowline.emitters.iceberg.schema import mapping_then, parse_name_mapping, parse_schema, path_to
from rowline.emitters.protocol.change import Column, DataFile
from rowline.emitters.storage import Storage, canonical


class IcebergTable:
    def __init__(self, storage: Storage, root: str, file: str) -> None:
        self.storage, self.root, self.file = storage, root, file
        self.metadata = metadata = read_metadata(storage, file, TableMetadata)
        self.snapshots = {each.snapshot_id: each for each in metadata.snapshots or ()}
        self.properties = metadata.properties or {}
        lists = [each.manifest_list or "" for each in self.snapshots.values()]
        # With its metadata in a folder of its own, a table is not where that metadata is.
        apart = self.properties.get("write.metadata.path")
        if apart and canonical(str(apart)) == file.rpartition("/")[0]:
            self.root, lists = canonical(table_folder(metadata.location)), []
        self.locate = Relocation(storage, self.root, table_folder(metadata.location), lists)
        with decoding("metadata file", file):
            names = parse_name_mapping(self.properties.get("schema.name-mapping.default"))
            schemas = {
                s.get("schema-id", 0): s for s in metadata.schemas or [metadata.schema or {}]
            }
            self._identifiers = {n: s.get("identifier-field-ids") or () for n, s in schemas.items()}
            self.schema_id: int = (
                metadata.current_schema_id or 0 if metadata.schemas else min(schemas)
            )
            self.schemas: dict[int, tuple[Column, ...]] = {}
            for number, schema in schemas.items():
                is_past = names and number != self.schema_id
                earlier = [schemas[each] for each in sorted(schemas) if each <= number and is_past]
                self.schemas[number] = parse_schema(
                    schema, mapping_then(names, earlier) if is_past else names
                )
            self.columns = self.schemas[self.schema_id]
            specs = metadata.partition_specs or [{"spec-id": 0, "fields": metadata.partition_spec}]
            self.specs = {
                spec["spec-id"]: [
                    (f["transform"], f.get("source-id")) for f in spec["fields"] or ()
                ]
                for spec in specs
            }

    def head(self, ref: str = "main") -> int | None:
        found = (self.metadata.refs or {}).get(ref)
        current = self.metadata.current_snapshot_id if ref == "main" else None
        if current not in (None, -1):
            return current
        return found.snapshot_id if found else None

    def ancestry(self, snapshot_id: int | None) -> list[Snapshot]:
        """The snapshot and the ancestors that have not expired, oldest first."""
        line: dict[int, Snapshot] = {}
        while snapshot_id in self.snapshots and snapshot_id not in line:
            line[snapshot_id] = self.snapshots[snapshot_id]
            snapshot_id = line[snapshot_id].parent_snapshot_id
        return list(reversed(line.values()))

    def identifier(self, schema_id: int) -> list[tuple[str, ...]]:
        return self.paths(schema_id, self._identifiers[schema_id])

    def paths(self, schema_id: int, field_ids: Sequence[int]) -> list[tuple[str, ...]]:
        """The fields' names from a top-level column down, or nothing if the schema lacks one."""
        paths = [path_to(self.schemas[schema_id], each) for each in field_ids]
        return [tuple(column.name for column in path or ()) for path in paths] if all(paths) else []

    def field(self, field_id: int) -> tuple[Column, ...]:
        """The path to a field in the newest schema that has it, since dropped ones still count."""
        for columns in (self.columns, *reversed(self.schemas.values())):
            if path := path_to(columns, field_id):
                return path
        raise UnknowableError("equality deletes name a column that no schema of the table has")

    def unpartitioned(self, spec_id: int) -> bool:
        return all(transform == "void" for transform, _ in self._spec(spec_id))

    def data_file(self, file: ContentFile, **facts: Any) -> DataFile:
        partition = self._identity_values(file)
        return DataFile(
            self.locate(file.path),
            file.file_format,
            record_count=file.record_count if file.record_count >= 0 else None,
            size=file.size,
            first_row_id=file.first_row_id,
            row_version=file.sequence_number,
            partition=partition,
            bounds=None if file.bounds is None else partial(bounds, file, partition),
            **facts,
        )

    def all_rows(self, file: ContentFile) -> tuple[DataFile, BitMap64]:
        """A file and its positions. Engines read every row, whatever its manifest counts."""
        from rowline.emitters.files.data_files import record_count

        uncounted = replace(self.data_file(file), record_count=None)
        return uncounted, bitmaps.span(0, record_count(self.storage, uncounted))

    def _identity_values(self, file: ContentFile) -> Mapping[int | str, Any]:
        fields = zip(self.specs.get(file.spec_id, ()), file.partition, strict=False)
        return {source: value for (transform, source), value in fields if transform == "identity"}

    def _spec(self, spec_id: int) -> list[tuple[str, Any]]:
        if spec_id not in self.specs:
            raise UnknowableError("a delete file's partition spec is no longer in the table")
        return self.specs[spec_id]
