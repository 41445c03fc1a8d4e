"""Finding an Iceberg table's current metadata, and its files once the table has been moved."""

import posixpath
import re
from collections.abc import Iterable

from rowline.emitters.iceberg.metadata import Revision, read_metadata
from rowline.emitters.storage import Storage, canonical, is_within, split
from rowline.errors import RowlineError

_SUFFIX = r"(?:\.gz)?\.metadata\.json(?:\.gz)?"
_NUMBERED = re.compile(rf"(?:v(\d+)|(\d+)-.+?){_SUFFIX}")
_HINT = "version-hint.text"


def is_metadata_file(location: str) -> bool:
    return location.endswith((".metadata.json", ".metadata.json.gz"))


def latest_metadata(storage: Storage, root: str) -> str | None:
    """The newest metadata file. Without a catalog that is a guess, so any doubt is an error."""
    folder = f"{root}/metadata"
    names = storage.files(folder)
    files = [name for name in names if is_metadata_file(name) and not name.startswith(".")]
    numbers = {n: int(m[1] or m[2]) for n in files if (m := _NUMBERED.fullmatch(n))}
    # A Hadoop table commits by creating vN, so its hint can only lag. A hint that gives a whole
    # name was written by whoever committed.
    if _HINT in names and not all(name.startswith("v") for name in numbers or "?"):
        hint = storage.read(f"{folder}/{_HINT}").decode(errors="replace").strip()
        for name in files:
            newest = numbers.get(name, 0) >= max(numbers.values(), default=0)
            if newest and re.fullmatch(f"{re.escape(hint)}(?:{_SUFFIX})?", name):
                return f"{folder}/{name}"
    highest = max(numbers.values(), default=None)
    candidates = [name for name in files if numbers.get(name) == highest]
    if len(candidates) == 1:
        candidates += _other_tables(storage, folder, numbers, candidates[0])
    if len(candidates) > 1:
        raise RowlineError(
            f"only its catalog knows which of {' and '.join(candidates[:3])} is current; "
            "give that metadata file instead of the folder"
        )
    return f"{folder}/{candidates[0]}" if candidates else None


def newer_metadata(storage: Storage, root: str, file: str) -> str:
    """The newest file that counts on from this one, found without listing the whole folder."""
    folder, _, name = file.rpartition("/")
    while match := _NUMBERED.fullmatch(name):
        prefix = f"v{int(match[1]) + 1}." if match[1] else f"{int(match[2]) + 1:0{len(match[2])}}-"
        following = list(filter(_NUMBERED.fullmatch, storage.starting_with(folder, prefix)))
        if not following:
            return f"{folder}/{name}"
        if len(following) > 1:
            break
        [name] = following
    return latest_metadata(storage, root) or root


def _other_tables(storage: Storage, folder: str, numbers: dict[str, int], newest: str) -> list[str]:
    """A table that is dropped and made again leaves two series of files in one folder."""
    firsts = [name for name, number in numbers.items() if number == 0]
    if len(firsts) < 2:
        return []
    uuids = {
        name: read_metadata(storage, f"{folder}/{name}", Revision) for name in (newest, *firsts)
    }
    youngest = max(firsts, key=lambda name: uuids[name].last_updated_ms)
    return [] if uuids[youngest].table_uuid == uuids[newest].table_uuid else [youngest]


def path_key(recorded: str) -> str:
    """What identifies a file in deletes and manifests. Their schemes and hosts can differ."""
    return split(recorded)[2].lstrip("/")


class Relocation:
    """Maps the paths that metadata records to where the files are now."""

    def __init__(self, root: str, recorded_root: str, manifest_lists: Iterable[str]) -> None:
        self._root = root
        self._prefixes: list[str] = []
        if canonical(recorded_root) != root:
            self._prefixes.append(_bare(recorded_root))
        # A table that was registered elsewhere after a move records its new root, and old paths.
        folders = {path.rpartition("/metadata/")[0] for path in manifest_lists}
        self._prefixes += sorted(_bare(f) for f in folders if f and canonical(f) != root)

    def __call__(self, recorded: str) -> str:
        location = canonical(recorded)
        if not is_within(location, self._root) or not self._absolute(recorded):
            bare = _bare(recorded)
            for prefix in self._prefixes:
                if is_within(bare, prefix):
                    return f"{self._root}/{bare[len(prefix) :].lstrip('/')}"
        scheme, authority, _ = split(self._root)
        if scheme and not split(recorded)[0]:
            return f"{scheme}://{authority}{location}"
        return location

    @staticmethod
    def _absolute(recorded: str) -> bool:
        return split(recorded)[2].startswith("/")


def _bare(recorded: str) -> str:
    return posixpath.normpath("/" + path_key(recorded))
