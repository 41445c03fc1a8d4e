"""The process that answers one question for the server, and what the two say to each other."""

import io
import logging
import os
import resource
import struct
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import structlog
from msgspec import Struct, structs

from rowline._core import deadlines
from rowline._core.errors import RowlineError, safe_message
from rowline._core.settings import Settings
from rowline.questions import streams
from rowline.questions.answer import Ending, Setup
from rowline.questions.asking import QUESTIONS
from rowline.questions.guest import Guest, Rights, Roots
from rowline.store import visibility
from rowline.store.store import Store
from rowline.web.responses import status_of

FRAME = struct.Struct("!cI")
"""A kind and a length, before so many bytes."""
DATA, OPENED, REFUSED, WHOLE = b"D", b"O", b"R", b"W"


class Task(Struct, kw_only=True):
    path: str
    question: msgspec.Raw
    media_type: str
    rights: Rights
    roots: Roots
    options: dict[str, Any]
    config: str | None
    secret: bytes
    seconds: float
    memory: int
    folder: str = ""
    """For temporary files. The server removes it, since a killed process cannot."""


class _Frames(io.RawIOBase):
    def __init__(self) -> None:
        # Nothing that a library prints may get among the frames.
        self._file = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        piece = memoryview(data)[: 1 << 20]
        self.send(DATA, piece)
        return len(piece)

    def send(self, kind: bytes, data: bytes | memoryview) -> None:
        self._file.writelines([FRAME.pack(kind, len(data)), data])
        self._file.flush()


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages += [record.getMessage()] * (record.name == "rowline")


def main() -> None:
    frames = _Frames()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    if line := sys.stdin.buffer.readline():
        # The input closes when the server ends, however that happens.
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
        try:
            if _answer(msgspec.json.decode(line, type=Task), frames):
                frames.send(WHOLE, b"")
        except (Exception, deadlines.DeadlineExceeded) as error:
            frames.send(REFUSED, msgspec.json.encode(_refusal(error)))
    os._exit(0)


def _answer(task: Task, frames: _Frames) -> bool:
    from rowline.web.row_history import PATH, PageRows

    tempfile.tempdir = os.environ["TMPDIR"] = task.folder
    resource.setrlimit(resource.RLIMIT_DATA, (task.memory, task.memory))
    logging.getLogger().addHandler(warnings := _Warnings())
    question = msgspec.json.decode(task.question, type={**QUESTIONS, PATH: PageRows}[task.path])
    settings = Settings(config=Path(task.config) if task.config else None)
    store, setup = Store(task.options["store"]), Setup(task.options, iter, settings, is_guest=True)

    def opened(*what: object) -> None:
        frames.send(OPENED, msgspec.json.encode(what))

    with (
        # This ends a query in PostgreSQL, which would go on if its client were only killed.
        deadlines.applied(deadlines.Deadline(task.seconds)),
        visibility.applied(store._view(task.rights.seen, task.secret)),
        Guest(store, task.roots, task.rights, opened).answer(question, setup) as answer,
    ):

        def ending() -> Ending:
            return structs.replace(answer.ending(), warnings=warnings.messages)

        file = cast(IO[bytes], io.BufferedWriter(frames, 1 << 16))
        return streams.write(answer._replace(ending=ending), task.media_type, file)


def _refusal(error: BaseException) -> tuple[int, str]:
    if isinstance(error, MemoryError):
        return 400, "the question needs more memory than the server's --query-memory allows"
    if isinstance(error, deadlines.DeadlineExceeded):
        return 503, "the question took longer than the server's --query-timeout allows"
    return status_of(error) if isinstance(error, RowlineError) else (500, safe_message(error))
