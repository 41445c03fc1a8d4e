"""Runs an event's SQL, which is untrusted, in a DuckDB that holds only what is loaded into it.

DuckDB's own limits do not cover every allocation or every wait, so it has a process to itself.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa

from rowline._core.errors import RowlineError, UnknowableError
from rowline._core.worker import Call
from rowline.audit.replay import processes, sandboxed


class Sandbox:
    def __init__(self, seconds: float) -> None:
        """`seconds` limits each replay's time in DuckDB. Reading the tables does not count."""
        self._seconds = self._seconds_left = min(seconds, threading.TIMEOUT_MAX / 2)
        self._spill = TemporaryDirectory(prefix="rowline-")
        self._worker = processes.take()
        self._has_failed = False
        # The process starts now, while the tables' logs are being read.
        self._pending: Call[Any] | None = self._worker.call(sandboxed.start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Only a process that has done all its work, and has dropped its tables, is used again."""
        is_clean = False
        if not (error or self._has_failed or self._pending):
            with suppress(UnknowableError):
                self._send(sandboxed.close)
                self._wait()
                is_clean = True
        if is_clean:
            processes.give_back(self._worker)
        else:
            self._worker.close()
        self._spill.cleanup()

    def begin(self) -> None:
        """Start a replay with an empty database."""
        self._seconds_left = self._seconds
        self._send(sandboxed.reset, self._spill.name)

    def load(self, name: str, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
        self._send(sandboxed.create, name, sandboxed.encoded(schema.empty_table()))
        for batch in batches:
            self._send(sandboxed.insert, name, sandboxed.encoded(batch))

    def execute(self, sql: str) -> None:
        self._send(sandboxed.execute, sql)

    def query(self, sql: str) -> pa.Table:
        self._send(sandboxed.query, sql)
        return pa.concat_tables(map(sandboxed.decoded, self._wait()))

    def _send(self, function: Callable[..., Iterator[Any]], *arguments: object) -> None:
        """The caller goes on while the child works, so an error may come with the next call."""
        self._wait()
        self._pending = self._worker.call(function, *arguments)

    def _wait(self) -> list[Any]:
        pending, self._pending = self._pending, None
        deadline = time.monotonic() + self._seconds_left
        try:
            return list(pending.results(deadline)) if pending else []
        except RowlineError as error:
            self._has_failed = True
            if time.monotonic() < deadline:
                raise UnknowableError(f"the replay failed: {error}") from None
            self._worker.close()
            limit = f"{self._seconds:g} s; --replay-timeout allows more"
            raise UnknowableError(f"the replay took longer than {limit}") from None
        finally:
            self._seconds_left = deadline - time.monotonic()
