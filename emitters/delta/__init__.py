"""Delta Lake, read from `_delta_log` alone."""

from rowline.emitters.delta.listing import Listing
from rowline.emitters.delta.log import DeltaLog
from rowline.emitters.storage import Storage


class DeltaEmitter:
    def root(self, location: str) -> str:
        return location.removesuffix("/_delta_log")

    def open(self, storage: Storage, location: str) -> DeltaLog | None:
        root = self.root(location)
        listing = Listing(storage.files(f"{root}/_delta_log"))
        return DeltaLog(storage, root, listing) if listing.latest >= 0 else None
