"""A backup's list of files and their hashes. It is written last, so it marks a whole backup."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from rowline._core.errors import RowlineError, newer_format
from rowline._core.filesystem import sync_folder, write_durably
from rowline.service.live_copy import files_under

FILE_NAME = "backup.json"
FORMAT = 1


class _Format(Struct):
    format: int


class BackupManifest(_Format, rename="camel"):
    finished_at: datetime
    not_covered: list[str]
    files: dict[str, str]
    """The SHA-256 of each file, by its path in the backup."""


def write_manifest(backup: Path, not_covered: list[str]) -> int:
    """Returns how many files there are, once all are on disk."""
    files = synced_hashes(backup)
    manifest = BackupManifest(FORMAT, datetime.now(UTC), not_covered, files)
    write_durably(str(backup / FILE_NAME), msgspec.json.encode(manifest))
    return len(files)


def read_manifest(backup: Path) -> BackupManifest:
    path = backup / FILE_NAME
    if not path.is_file():
        raise RowlineError(f"{backup} is not a finished `rowline backup`: it has no {FILE_NAME}")
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise newer_format(f"the backup {backup}", found, FORMAT)
        return msgspec.json.decode(text, type=BackupManifest)
    except msgspec.DecodeError as error:
        raise RowlineError(f"{path} is damaged ({error}); use another backup") from None


def synced_hashes(folder: Path) -> dict[str, str]:
    """Hash each file under a folder, and make sure that it is on disk."""
    hashes, folders = {}, set[Path]()
    for path in files_under(folder):
        name = path.relative_to(folder)
        with path.open("rb") as file:
            hashes[str(name)] = hashlib.file_digest(file, "sha256").hexdigest()
            os.fsync(file.fileno())
        folders.update(name.parents)
    for each in folders:
        sync_folder(folder / each)
    return hashes
