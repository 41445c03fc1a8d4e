"""Where the outboxes of jobs lie. Each is a collector's state folder, for one sink."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from rowline.collector.queues.embedded import FILE_NAME


def outbox_folder(state: Path, name: str) -> Path:
    return state / "outbox" / hashlib.sha256(name.encode()).hexdigest()[:16]


def outbox_folders(state: Path) -> list[Path]:
    """Those in a state folder, and in its fallback."""
    folders = filter(None, (state, fallback(Path(os.path.abspath(state)), create=False)))
    return [
        queue.parent for each in folders for queue in sorted(each.glob(f"outbox/*/{FILE_NAME}"))
    ]


def fallback(state: Path, *, create: bool) -> Path | None:
    """A temporary folder in place of `state`. Its name is fixed, so the next run finds it."""
    digest = hashlib.sha256(os.fsencode(state)).hexdigest()[:16]
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"rowline-{os.getuid()}-{digest}")
        if create:
            folder.mkdir(mode=0o700, exist_ok=True)
        # Any user can create this name in the temporary folder, so check that it is ours.
        info = folder.lstat()
        if stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid():
            return folder
    return None
