"""Apache Iceberg, V1 to V3, read from its metadata files alone."""

from rowline.emitters.iceberg.follower import IcebergFollower
from rowline.emitters.iceberg.locate import MetadataFolder, is_metadata_file
from rowline.emitters.iceberg.log import IcebergLog
from rowline.emitters.storage import Storage


class IcebergEmitter:
    format = "iceberg"
    marker = "metadata"
    follow = IcebergFollower

    def root(self, location: str) -> str:
        if is_metadata_file(location):
            return location.rpartition("/")[0].removesuffix("/metadata")
        return location

    def recognises(self, storage: Storage, folder: str) -> bool:
        return any(map(is_metadata_file, storage.files(f"{folder}/metadata")))

    def open(self, storage: Storage, location: str) -> IcebergLog | None:
        file = (
            location if is_metadata_file(location) else MetadataFolder(storage, location).latest()
        )
        return IcebergLog(storage, self.root(location), file) if file else None
