"""The evidence folder: what each commit did, kept where VACUUM cannot reach it.

v1/row-ids/AB/ABCD....roaring       an id set too large for an event, named by its hash
v1/tables/TABLE/RUN_ID.json         one commit, with the hash of the record before it
"""

import hashlib
from typing import Any

import msgspec

from rowline.emitters.storage import Storage, as_uri
from rowline.facets.commit import Commit
from rowline.facets.events import commit_record, run_id
from rowline.facets.names import dataset_name

FORMAT = 1


class Link(msgspec.Struct, frozen=True, rename="camel"):
    run_id: str
    sha256: str


class EvidenceFolder:
    def __init__(self, location: str) -> None:
        self.location = f"{location}/v{FORMAT}"
        self.storage = Storage([location])

    def table_folder(self, root: str) -> str:
        name = hashlib.sha256("\n".join(dataset_name(root)).encode()).hexdigest()[:32]
        return f"{self.location}/tables/{name}"

    def row_ids_file(self, sha256: str) -> str:
        return f"{self.location}/row-ids/{sha256[:2]}/{sha256}.roaring"

    def save_row_ids(self, sha256: str, payload: bytes) -> str:
        location = self.row_ids_file(sha256)
        if self.storage.tag(location) is None:
            self.storage.write(location, payload)
        return as_uri(location)

    def save_commit(self, commit: Commit, previous: Link | None) -> Link:
        """A record that is there already stays: it may be from before the files were vacuumed."""
        name = run_id(commit)
        location = f"{self.table_folder(commit.location)}/{name}.json"
        if self.storage.tag(location):
            data = self.storage.read(location)
        else:
            record: dict[str, Any] = {
                "table": dataset_name(commit.location)._asdict(),
                "commit": commit_record(commit, self.save_row_ids),
                "previous": previous,
            }
            data = msgspec.json.encode(record)
            self.storage.write(location, data)
        return Link(name, hashlib.sha256(data).hexdigest())
