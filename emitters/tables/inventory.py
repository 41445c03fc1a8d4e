"""Every file under a table's folder, and what its logs say of them."""

from dataclasses import dataclass, field

from rowline._core.errors import RowlineError
from rowline.emitters.delta import inventory as delta
from rowline.emitters.delta.log import DeltaLog
from rowline.emitters.files import cores
from rowline.emitters.iceberg import IcebergEmitter
from rowline.emitters.iceberg import inventory as iceberg
from rowline.emitters.iceberg.locate import NESTED
from rowline.emitters.iceberg.log import IcebergLog
from rowline.emitters.protocol.emitter import installed
from rowline.emitters.protocol.inventory import Inventory
from rowline.emitters.storage import Storage
from rowline.emitters.tables.table import Table

_LISTINGS_AT_ONCE = 16


@dataclass
class FolderListing:
    files: set[str] = field(default_factory=set)
    folders: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    """Other tables inside the folder. Their files are left out."""
    unreadable: dict[str, str] = field(default_factory=dict)


def list_folder(storage: Storage, root: str) -> FolderListing:
    found, level = FolderListing(), [root]

    def children(folder: str) -> tuple[list[str], list[str]]:
        try:
            files, folders = storage.children(folder)
            markers = (each for each in installed() if each.marker in folders)
            is_own = folder in (root, f"{root}/{NESTED}")
            if is_own or not any(each.recognises(storage, folder) for each in markers):
                return files, folders
            found.tables.append(folder)
        except RowlineError as error:
            found.unreadable[folder] = str(error)
        return [], []

    while level:
        listed = cores.in_order(children, level, 1 if root.startswith("/") else _LISTINGS_AT_ONCE)
        pairs, level = list(zip(level, listed, strict=True)), []
        for folder, (files, folders) in pairs:
            found.files.update(f"{folder}/{name}" for name in files)
            level += (f"{folder}/{name}" for name in folders)
        found.folders += level
    return found


def inventories(table: Table, files: set[str]) -> list[Inventory]:
    """That of the table's own log comes first. UniForm keeps Iceberg's metadata beside Delta's."""
    if isinstance(table.log, IcebergLog):
        return [iceberg.inventory(table.log, files)]
    if not isinstance(table.log, DeltaLog):
        raise RowlineError(f"rowline cannot search all the files of a {table.format} table")
    found = [delta.inventory(table.log, files)]
    if other := IcebergEmitter().open(table.storage, table.root):
        found.append(iceberg.inventory(other, files))
    return found
