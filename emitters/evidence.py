"""The folder that keeps row-id sets too large for an event."""

from rowline.emitters.storage import Storage, as_uri


class EvidenceFolder:
    def __init__(self, location: str) -> None:
        self._location = location
        self._storage = Storage([location])

    def save_row_ids(self, sha256: str, payload: bytes) -> str:
        location = f"{self._location}/v1/row-ids/{sha256[:2]}/{sha256}.roaring"
        self._storage.write(location, payload)
        return as_uri(location)
