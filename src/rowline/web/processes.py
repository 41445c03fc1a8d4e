"""Runs each question in a process of its own, which is killed when nobody waits for it."""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Send

from rowline._core.wire import BROKEN_ENDS
from rowline.collector.intake.api import unavailable
from rowline.service.queries import WORKERS, Queries, disconnected
from rowline.web.answering import DATA, FRAME, OPENED, REFUSED, Task
from rowline.web.responses import HEADERS

log = structlog.get_logger()

_PROGRAM = "from rowline.web.answering import main; main()"


class ProcessQueue:
    """The questions of one kind. A few run at once, and the others wait."""

    def __init__(self, kind: str, queries: Queries) -> None:
        self._kind, self._queries = kind, queries
        self._turns = asyncio.Semaphore(WORKERS)
        self._requests = 0
        self._running: set[Process] = set()
        self._spare: Process | None = None
        self._keepers: set[asyncio.Task[None]] = set()
        queries.metrics.watch(kind, lambda: self._requests, self._running.__len__)

    async def answer(self, request: Request, send: Send, reader: str, task: Task) -> None:
        """The caller has checked the request's token, and has read its body."""
        metrics, seconds = self._queries.metrics, self._queries.timeout
        self._queries.require_room(self._kind, self._requests)
        self._requests += 1
        response = _Response(send, task.media_type)
        work = asyncio.create_task(self._run(task, reader, response))
        gone = asyncio.create_task(disconnected(request))
        stopping = asyncio.create_task(self._queries.stopped())
        try:
            with metrics.seconds.labels(self._kind).time():
                tasks = [work, gone, stopping]
                done, _ = await asyncio.wait(tasks, timeout=seconds, return_when="FIRST_COMPLETED")
        finally:
            self._requests -= 1
            for each in (work, gone, stopping):
                each.cancel()
        if work in done and (refusal := work.result()) is None:
            await response.end()
            return
        if work not in done:
            reason = "disconnected" if gone in done else "timeout"
            metrics.unanswered.labels(self._kind, reason).inc(stopping not in done)
            refusal = stopping.result() if stopping in done else self._queries.timed_out()
        assert refusal
        await response.fail(refusal)

    async def _run(self, task: Task, reader: str, response: "_Response") -> HTTPException | None:
        async with self._turns:
            spare, self._spare = self._spare, None
            process = spare if spare and spare.returncode is None else await _start()
            assert process.stdin and process.stdout
            self._running.add(process)
            task.folder = tempfile.mkdtemp(prefix="rowline-question-")
            try:
                process.stdin.write(msgspec.json.encode(task) + b"\n")
                while True:
                    kind, size = FRAME.unpack(await process.stdout.readexactly(FRAME.size))
                    data = await process.stdout.readexactly(size)
                    if kind == DATA:
                        await response.write(data)
                    elif kind == OPENED:
                        table, allowed = msgspec.json.decode(data)
                        asked = {"reader": reader, "question": task.path, "table": table or None}
                        log.info("values_asked", **asked, allowed=allowed)
                    elif kind == REFUSED:
                        status, message = msgspec.json.decode(data)
                        return (
                            unavailable(message)
                            if status == 503
                            else HTTPException(status, message)
                        )
                    else:
                        return None
            except asyncio.IncompleteReadError:
                return HTTPException(500, "the question ended early, as when it runs out of memory")
            finally:
                self._running.discard(process)
                self._keepers.add(keeper := asyncio.create_task(self._keep_spare()))
                keeper.add_done_callback(self._keepers.discard)
                try:
                    await _end(process)
                finally:
                    shutil.rmtree(task.folder, ignore_errors=True)

    async def _keep_spare(self) -> None:
        """Keep one process started, so that the next question need not wait for Python to load."""
        if self._spare:
            return
        process = await _start()
        self._spare = self._spare or process
        try:
            await process.wait() if self._spare is process else await _end(process)
        finally:
            if self._spare is process:
                await _end(process)


async def _end(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.stdin
    process.stdin.close()
    await process.communicate()


async def _start() -> Process:
    search_path = os.pathsep.join(each or "." for each in sys.path if isinstance(each, str))
    # Arrow's own allocator reserves 1 GB at once, which would count against the limit.
    variables = {**os.environ, "PYTHONPATH": search_path, "ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = sys.executable, "-P", "-Wignore", "-c", _PROGRAM
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, env=variables, start_new_session=True
    )


class _Response:
    def __init__(self, send: Callable[[Message], Awaitable[None]], media_type: str) -> None:
        self._send, self._media_type, self._has_begun = send, media_type, False

    async def write(self, data: bytes) -> None:
        if not self._has_begun:
            self._has_begun, headers = True, {**HEADERS, "Content-Type": self._media_type}
            pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": pairs})
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self) -> None:
        await self._send({"type": "http.response.body"})

    async def fail(self, refusal: HTTPException) -> None:
        """Once the status is out, the response is left unfinished, which cuts the connection."""
        if not self._has_begun:
            raise refusal
        with suppress(TimeoutError):  # the client does not read
            await asyncio.wait_for(self.write(BROKEN_ENDS[self._media_type]), 1)
