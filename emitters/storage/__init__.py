"""Files on a local disk or in an object store, within the roots that the user allowed.

A location is an absolute path, or `scheme://authority/key` with nothing percent-encoded.
"""

import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from stat import S_ISREG
from typing import IO, Any, NamedTuple, cast
from urllib.parse import quote, unquote

from rowline._core.errors import FileGoneError, RowlineError, UnknowableError
from rowline._core.filesystem import write_durably
from rowline._core.redaction import has_password
from rowline.emitters.storage.conditional import Revision as Revision
from rowline.emitters.storage.conditional import delete_local, write_local_if
from rowline.facets.names import dataset_name

OUTSIDE_ROOTS = "files of this commit lie outside the table's folder; allow them with --allow-root"

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/]*))?(.*)", re.DOTALL)
_OBJECT_STORES = ("s3", "gs", "abfss", "wasbs", "az")


def split(location: str) -> tuple[str, str, str]:
    """Scheme, authority and path. Unlike in a URL, `?` and `#` belong to the path."""
    match = _URL.fullmatch(location)
    return (match[1].lower(), match[2] or "", match[3]) if match else ("", "", location)


def canonical(location: str) -> str:
    """One spelling for each place: s3a is s3, file: is a path, and `..` is resolved."""
    scheme, authority, path = split(location)
    path = posixpath.normpath("/" + path.lstrip("/"))
    if not scheme or (scheme == "file" and authority in ("", "localhost")):
        return path
    if not authority:
        return f"{scheme}://{path}"
    return dataset_name(f"{scheme}://{authority}").namespace + path.rstrip("/")


def typed_location(text: str | os.PathLike[str]) -> str:
    """A path or URL as the user gave it."""
    text = os.fspath(text)
    scheme, authority, path = split(text)
    if not scheme or not (authority or path.startswith("/")):
        return os.path.abspath(os.path.expanduser(text))
    if has_password(text):
        raise RowlineError("a table's URL cannot hold a password; set it in the environment")
    return canonical(unquote(text) if scheme == "file" else text)


def as_uri(location: str) -> str:
    scheme, authority, path = split(location)
    return f"{scheme or 'file'}://{authority}{quote(path)}"


def is_within(location: str, root: str) -> bool:
    return location == root or location.startswith(root.rstrip("/") + "/")


class Stat(NamedTuple):
    modified_ms: int
    tag: str

    @property
    def size(self) -> int:
        return int(self.tag.partition(" ")[0])


class Storage:
    """Raises UnknowableError for a file that is gone or out of bounds, else RowlineError."""

    def __init__(self, roots: Iterable[str], options: Mapping[str, Any] | None = None) -> None:
        self._roots = [_real(root) for root in roots]
        self._options = options or {}
        self._stores: dict[str, Any] = {}
        self._absent: tuple[str, str, int] | None = None
        self._inside: tuple[tuple[str, int, int, int], ...] = ()

    def arguments(self) -> tuple[list[str], dict[str, Any]]:
        """The arguments that recreate this in another process. They may hold credentials."""
        return self._roots, dict(self._options)

    def renew(self, options: Mapping[str, Any]) -> None:
        """Take the credentials that a catalog has just vended."""
        if options != self._options:
            self._options, self._stores = options, {}

    def allows(self, location: str) -> bool:
        if "\0" in location:
            return False
        return self._is_in_checked_folder(location) or self._resolves_inside(location)

    def _resolves_inside(self, location: str) -> bool:
        real = _real(location)
        return any(is_within(real, root) for root in self._roots)

    def _is_in_checked_folder(self, location: str) -> bool:
        """Whether it is a regular file in a folder that was just found to be inside a root.

        Following every link of a path costs more than reading a small log file.
        """
        if not location.startswith("/"):
            return False
        folder = location.rpartition("/")[0]
        try:
            found, mode = os.stat(folder), os.lstat(location).st_mode
        except OSError:
            return False
        identity = (folder, found.st_dev, found.st_ino, found.st_ctime_ns)
        if identity not in self._inside:
            if not self._resolves_inside(folder):
                return False
            self._inside = (identity, *self._inside[:1])
        return S_ISREG(mode)

    def read(self, location: str) -> bytes:
        with self._resolve(location) as (store, key):
            if store:
                return bytes(store.get(key).bytes())
            with open(key, "rb", buffering=0) as file:
                return file.readall()

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes; fewer where the file ends first."""
        with self._resolve(location) as (store, key):
            if store:
                return bytes(store.get_range(key, start=offset, length=length))
            with open(key, "rb") as file:
                # The length comes from a log, so it must not size a buffer unchecked.
                length = min(length, os.fstat(file.fileno()).st_size)
                file.seek(offset)
                return file.read(length)

    def open(self, location: str) -> IO[bytes]:
        """A seekable file that Arrow can read."""
        return self.open_sized(location, None)

    def open_sized(self, location: str, expected_size: int | None) -> IO[bytes]:
        """As `open`. In an object store, the size that a log gives saves a request."""
        import pyarrow as pa

        with self._resolve(location) as (store, key):
            if not store:
                return cast(IO[bytes], pa.OSFile(key))
            from rowline.emitters.storage.object_store.ranges import RangeReader, RemoteFile

            return cast(IO[bytes], RemoteFile(RangeReader(store, key, expected_size), "r"))

    def stat(self, location: str) -> Stat:
        with self._resolve(location) as (store, key):
            if store:
                head = store.head(key)
                millis = int(head["last_modified"].timestamp() * 1000)
                return Stat(millis, f"{head['size']} {head['e_tag']} {millis}")
            found = os.stat(key)
            return Stat(found.st_mtime_ns // 1_000_000, f"{found.st_size} {found.st_mtime_ns}")

    def tag(self, location: str) -> str | None:
        """Text that changes when the file does. None if there is no such file."""
        try:
            return self.stat(location).tag
        except FileGoneError:
            return None

    def files(self, folder: str) -> list[str]:
        """The sorted names of the files directly in a folder, which need not exist."""
        return self.children(folder)[0]

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of a folder's files, and of its folders."""
        with self._resolve(folder, listing=True) as (store, key):
            if store:
                found = store.list_with_delimiter(key or None)
                paths = ([each["path"] for each in found["objects"]], found["common_prefixes"])
                files, folders = ([p.rstrip("/").rpartition("/")[2] for p in ps] for ps in paths)
                return sorted(files), sorted(folders)
            files, folders = [], []
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(key) as entries:
                for entry in entries:
                    (folders if entry.is_dir() else files).append(entry.name)
            return sorted(files), sorted(folders)

    def starting_with(self, folder: str, prefix: str) -> list[str]:
        """The few names in a folder that start so. One request, however many files there are."""
        with self._resolve(folder, listing=True) as (store, key):
            if store:
                start = f"{key}/{prefix}".lstrip("/")
                pages = store.list(key or None, offset=start, chunk_size=4)
                paths = (each["path"] for page in pages for each in page)
                return [
                    p.rpartition("/")[2] for p in takewhile(lambda p: p.startswith(start), paths)
                ]
            changed = os.stat(key).st_mtime_ns
        if self._absent == (folder, prefix, changed):
            return []
        # Modification times are coarse, so a recent one may hide a file that comes next.
        settled = time.time_ns() - changed > 2_000_000_000
        found = [name for name in self.files(folder) if name.startswith(prefix)]
        self._absent = (folder, prefix, changed) if settled and not found else None
        return found

    def write(self, location: str, data: bytes) -> None:
        """Whole or not at all, and durable on return."""
        with self._resolve(location) as (store, key), _writing(location):
            if store:
                store.put(key, data)
            else:
                write_durably(key, data)

    def revision(self, location: str) -> Revision | None:
        """Read a file for `write_if`. None if there is no such file."""
        with suppress(FileGoneError), self._resolve(location) as (store, key):
            return cast(Revision, store.revision(key)) if store else Revision(self.read(location))
        return None

    def write_if(self, location: str, data: bytes, expected: Revision | None) -> bool:
        """Returns False, and writes nothing, unless the file is as `expected`. None is absent."""
        with self._resolve(location) as (store, key), _writing(location):
            if store:
                return bool(store.put_if(key, data, expected))
            return write_local_if(key, data, expected)

    def delete(self, location: str) -> None:
        """The file may be gone already."""
        with suppress(FileGoneError), self._resolve(location) as (store, key):
            (store.delete if store else delete_local)(key)

    @contextmanager
    def _resolve(self, location: str, *, listing: bool = False) -> Iterator[tuple[Any, str]]:
        """The object store (None for a local path) and the key in it."""
        if not self.allows(location):
            raise UnknowableError(
                OUTSIDE_ROOTS, f"{location} lies outside the table; see --allow-root"
            )
        try:
            yield (None, location) if location.startswith("/") else self._object(location)
        except (FileNotFoundError, NotADirectoryError):
            if listing:
                # A store answers so for a missing bucket, and with nothing for a missing folder.
                raise RowlineError(f"cannot list {location}: it does not exist") from None
            raise FileGoneError(location) from None
        except OSError as error:
            raise RowlineError(f"cannot reach {location}: {error.strerror or error}") from None

    def _object(self, location: str) -> tuple[Any, str]:
        scheme, authority, path = split(location)
        if scheme not in _OBJECT_STORES:
            raise RowlineError(
                f"cannot read {scheme}:// locations; use a path, s3://, gs:// or abfss://"
            )
        bucket = f"{scheme}://{authority}"
        if bucket not in self._stores:
            from rowline.emitters.storage.object_store import connect

            self._stores[bucket] = connect(scheme, authority, self._options)
        return self._stores[bucket], path.lstrip("/")


class JoinedStorage(Storage):
    """The files of several tables, each reached with its own table's credentials."""

    def __init__(self, *parts: Storage) -> None:
        super().__init__([])
        self._parts = parts

    def allows(self, location: str) -> bool:
        return any(part.allows(location) for part in self._parts)

    def _object(self, location: str) -> tuple[Any, str]:
        return next(part for part in self._parts if part.allows(location))._object(location)


@contextmanager
def _writing(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RowlineError(f"cannot write {location}: {error.strerror or error}") from None


def _real(location: str) -> str:
    return os.path.realpath(location) if location.startswith("/") else canonical(location)
