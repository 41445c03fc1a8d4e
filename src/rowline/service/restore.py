"""Restoring a backup, after checking that each of its files is there and unaltered."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rowline._core.errors import RowlineError
from rowline._core.filesystem import sync_folder
from rowline._core.text import first_of
from rowline.service import live_copy
from rowline.service.backup import EVIDENCE, STATE, STORE, evidence_folder, stage_of, store_file
from rowline.service.backup_manifest import BackupManifest, read_manifest, synced_hashes
from rowline.service.options import StateOptions


def restore(backup: Path, options: StateOptions) -> BackupManifest:
    """Nothing is overwritten, and nothing is put in place until all has been copied and checked."""
    manifest = read_manifest(backup)
    targets = _targets(manifest, options)
    with ExitStack() as stack:
        moves = []
        for part, target in targets.items():
            # A folder may be a mounted volume, which can be filled but not replaced.
            folder = target.parent if part == STORE else target
            if not folder.exists():
                folder.mkdir(mode=0o700, parents=True)
                if part != STORE:
                    live_copy.copy_attributes(backup / part, folder)
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix=".incomplete-", dir=folder)
            )
            copy = _checked_copy(backup, part, Path(scratch), manifest)
            if part == STORE:
                moves.append((copy, target))
            else:
                moves += [(each, target / each.name) for each in copy.iterdir()]
        # Cursors come last, so that even a crash between two renames makes rowline skip nothing.
        for copy, target in sorted(moves, key=lambda move: -stage_of(move[1])):
            copy.rename(target)
            sync_folder(target.parent)
    return manifest


def _targets(manifest: BackupManifest, options: StateOptions) -> dict[str, Path]:
    places = {STATE: options.state, STORE: store_file(options), EVIDENCE: evidence_folder(options)}
    flags = {STORE: "--store sqlite:PATH", EVIDENCE: "--evidence DIR"}
    parts, targets = {name.partition("/")[0] for name in manifest.files}, {}
    for part in (each for each in places if each in parts):
        if (target := places[part]) is None:
            raise RowlineError(
                f"the backup's {part} was outside the state folder; say where it goes, "
                f"with {flags[part]}"
            )
        for taken in _occupants(target):
            raise RowlineError(
                f"{taken} is in the way; stop rowline and move {target} away, "
                "or restore to another place"
            )
        targets[part] = target
    return targets


def _occupants(target: Path) -> list[Path]:
    if target.is_dir():
        return sorted(each for each in target.iterdir() if each.name != "lost+found")
    # SQLite would apply an old write-ahead log to the restored file.
    return [each for each in (target, Path(f"{target}-wal")) if os.path.lexists(each)]


def _checked_copy(backup: Path, part: str, scratch: Path, manifest: BackupManifest) -> Path:
    source = backup / part
    for path in [source] if source.is_file() else live_copy.files_under(source):
        if str(name := path.relative_to(backup)) in manifest.files:
            live_copy.make_folders(path.parent, (scratch / name).parent)
            live_copy.copy_file(path, scratch / name)
    found = synced_hashes(scratch)
    problems = [
        f"{name} is {'altered' if name in found else 'missing'}"
        for name, sha256 in manifest.files.items()
        if name.partition("/")[0] == part and found.get(name) != sha256
    ]
    if problems:
        raise RowlineError(f"the backup is damaged: {first_of(problems)}; use another backup")
    return scratch / part
