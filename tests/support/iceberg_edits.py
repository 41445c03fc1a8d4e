"""Tables that pyiceberg writes, and edits that give them the traits of other writers."""

import json
from pathlib import Path

import fastavro
from pyiceberg.catalog.sql import SqlCatalog


def create_table(folder, schema, **properties):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema, properties=properties)


def local(location):
    return Path(location.removeprefix("file://"))


def edit_avro(location, record=None, schema=None, codec="deflate"):
    """Write a file anew. `record` and `schema` change what they are given in place."""
    with local(location).open("rb") as source:
        reader = fastavro.reader(source)
        records, metadata = list(reader), reader.metadata
    written = json.loads(metadata["avro.schema"])
    if schema:
        schema(written)
    for each in records if record else ():
        record(each)
    own = {key: value for key, value in metadata.items() if not key.startswith("avro.")}
    with local(location).open("wb") as target:
        fastavro.writer(target, written, records, codec=codec, metadata=own)


def edit_metadata(table, edit):
    file = local(table.metadata_location)
    metadata = json.loads(file.read_text())
    edit(metadata)
    file.write_text(json.dumps(metadata))


def newest_manifest(table):
    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io)
    [path] = (m.manifest_path for m in manifests if m.added_snapshot_id == snapshot.snapshot_id)
    return path


def avro_field(schema, *path):
    for name in path:
        field = next(each for each in schema["fields"] if each["name"] == name)
        schema = field["type"]
    return field


def delete_by_equality(table, rows, columns, entry=None, schema=None):
    """Append the rows, and then turn their file into one of equality deletes."""
    table.append(rows)
    manifest = newest_manifest(table)
    ids = [table.schema().find_field(name).field_id for name in columns]

    def as_deletes(record):
        record["data_file"] |= {"content": 2, "equality_ids": ids}
        if entry:
            entry(record)

    edit_avro(manifest, as_deletes, schema)
    list_as_deletes(table, manifest)
    edit_metadata(table, lambda m: m["snapshots"][-1].update(summary={"operation": "delete"}))
    return manifest


def list_as_deletes(table, manifest):
    def listed(record):
        record["content"] = int(record["manifest_path"] == manifest)

    edit_avro(table.current_snapshot().manifest_list, listed)
