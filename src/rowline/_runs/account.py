"""What a run has read and written, and the reporting of it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import NamedTuple

from rowline._runs import files
from rowline._runs.allowance import Allowance
from rowline._runs.commits import find_commits, warn
from rowline._runs.events import run_event, with_facets
from rowline._runs.outbox import Outbox
from rowline._runs.parent import reference
from rowline._runs.settings import Settings, switched_off
from rowline._runs.stamp import new_stamp
from rowline._runs.tables import Window, look
from rowline._runs.worker import Worker, log, reason
from rowline.emitters.storage import typed_location
from rowline.errors import RowlineError
from rowline.facets.events import Json
from rowline.facets.names import dataset_name

CURRENT: "ContextVar[Account | None]" = ContextVar("rowline.run", default=None)

_LOG_PATH = re.compile(r"/(_delta_log|metadata/[^/]*\.metadata\.json(\.gz)?)$")
# A file system's clock is coarser than ours.
_FILE_CLOCK_SECONDS = 0.05


class Output(NamedTuple):
    text: str
    dataset: Json | None
    key: tuple[str, ...]
    latest: Callable[[], str] | None


@contextmanager
def harmless() -> Iterator[None]:
    """Lineage never fails a job, not even through a fault of ours."""
    try:
        yield
    except Exception as error:
        log.warning("rowline: some lineage is missing: %s", reason(error))


class Account:
    def __init__(
        self,
        namespace: str,
        job: str,
        run_id: str,
        parent: Json | None,
        settings: Settings,
        worker: Worker | None = None,
    ) -> None:
        self.run_id = run_id
        self.stamp = new_stamp(namespace, job, run_id)
        self.started = datetime.now(UTC)
        self.integration = "PYTHON"
        self.silent = switched_off()
        self.reports_itself = True
        """False where another producer sends the run's own events."""
        self.inputs: list[Json] = []
        self.outputs: dict[str, Output] = {}
        self.written: dict[str, list[int]] = {}
        self.worker = worker or Worker()
        # What is left over is for stopping the worker.
        self.for_tables = Allowance(settings.timeout * 0.5)
        self._for_sending = Allowance(settings.timeout * 0.45)
        self._run = {**reference(namespace, job, run_id), "parent": parent}
        self._outbox = Outbox(settings, self.worker)
        self._pins: dict[str, int | None] = {}
        self._files: dict[str, str] = {}
        self._following: dict[tuple[str, str], dict[str | None, str]] = {}
        self._process = os.getpid()
        self._has_queued = self._ended = False

    def as_parent(self) -> Json:
        own = {"run": self._run["run"], "job": self._run["job"]}
        return {**own, "root": self._run["parent"]["root"] if self._run["parent"] else own}

    def begin(self, outputs: Sequence[Json] = ()) -> None:
        with harmless():
            self._report("START", self.started, outputs)

    def read(self, text: str, version: int | None, *, pin: bool = True) -> int | None:
        with harmless():
            text = self._place(text)
            if text in self._pins and version in (None, self._pins[text]):
                return self._pins[text]
            dataset, latest = self._look(text, "its version is not known")
            if version is None and pin and latest is not None:
                version = int(latest)
            self._pins.setdefault(text, version)
            if dataset:
                # The schema is the latest version's.
                if str(version) != latest:
                    dataset.get("facets", {}).pop("schema", None)
                self._add_input(with_facets(dataset, version=version))
        return version

    def write(self, given: str, key: tuple[str, ...], latest: Callable[[], str] | None) -> None:
        with harmless():
            text = self._place(given)
            if given in self.outputs and not key:
                return
            dataset = by_location(text) or self._look(text, None)[0]
            self.outputs[given] = Output(text, dataset, key, latest)
            # Should the job be killed, it must still be a rival for the commits around this time.
            if dataset:
                self._report("RUNNING", datetime.now(UTC), [dataset])

    def add_output(self, text: str, dataset: Json, key: tuple[str, ...]) -> None:
        """A table that was declared, unless the job has named it too."""
        named = (each.dataset for each in self.outputs.values() if each.dataset)
        if _name(dataset) not in map(_name, named):
            self.outputs[text] = Output(text, dataset, key, None)

    def left_at(self, dataset: Json, version: str | None) -> str | None:
        """Where the run's own commits alone would have taken a table from that version."""
        following = self._following.get(_name(dataset), {})
        for _ in following:
            version = following.get(version, version)
        return version

    def read_file(self, path: str) -> None:
        with harmless():
            location = typed_location(self._place(path))
            with self.for_tables.spend(0.5) as deadline:
                _, version = self._describe(location, deadline)
            self._add_input(with_facets(dataset_name(location)._asdict(), version=version))

    def write_file(self, path: str, kind: str) -> None:
        with harmless():
            self._files[typed_location(self._place(path))] = kind

    def _place(self, text: str) -> str:
        """The job may change folder before it ends."""
        if self._ended or os.getpid() != self._process:
            raise RowlineError("a run takes tables only inside its block, in its own process")
        return typed_location(text) if "/" in text or os.path.exists(text) else text

    def _add_input(self, dataset: Json) -> None:
        if dataset not in self.inputs:
            self.inputs.append(dataset)

    def _look(self, text: str, lack: str | None) -> tuple[Json | None, str | None]:
        # One table that hangs must leave time for the others.
        with self.for_tables.spend(0.5) as deadline:
            try:
                return next(self.worker.call(look, text).answers(deadline))
            except RowlineError as error:
                if lack:
                    warn(text, lack, error)
                return by_location(text), None

    def _describe(self, location: str, deadline: float) -> tuple[float | None, str | None]:
        answers: list[float | str] = []
        if location.startswith("/"):
            with suppress(RowlineError):
                answers.extend(self.worker.call(files.describe, location).answers(deadline))
        return float(answers[0]) if answers else None, str(answers[1]) if answers[1:] else None

    def end(self, error: BaseException | None) -> None:
        if os.getpid() != self._process:
            return  # a forked child that leaves the block
        try:
            with harmless():
                ended = datetime.now(UTC)
                kind = _ending(error)
                outputs = self.settle(ended, failed=kind != "COMPLETE")
                self.finish(kind, ended, outputs, error if kind != "COMPLETE" else None)
        finally:
            self.close()

    def settle(self, ended: datetime, *, failed: bool) -> list[Json]:
        """Queue the events of the run's commits, and return its outputs as it left them."""
        datasets: list[Json | None] = [each.dataset for each in self.outputs.values()]
        events: list[Json] = []
        with self.for_tables.spend(0.5) as deadline:
            made = [self._made(*each, deadline, failed=failed) for each in self._files.items()]
        with harmless(), self.for_tables.spend() as deadline:
            span = self.run_id, self.started, ended
            windows = [
                Window(self._place(o.latest() if o.latest else o.text), *span, o.key)
                for o in self.outputs.values()
            ]
            found = find_commits(self.worker, windows, deadline)
            datasets = [w.dataset or old for w, old in zip(found, datasets, strict=True)]
            events = [event for written in found for event in written.events]
            for given, written in zip(self.outputs, found, strict=True):
                if written.complete and written.table:
                    self._following[_name(written.table)] = written.following
                    self.written[given] = list(map(int, written.versions))
        self._put(events)
        return list({_name(d): d for d in (*datasets, *made) if d}.values())

    def _made(self, location: str, kind: str, deadline: float, *, failed: bool) -> Json | None:
        """What an earlier run left at that place must not pass for this run's work."""
        changed, version = self._describe(location, deadline)
        dataset = with_facets(dataset_name(location)._asdict(), kind=kind)
        if changed and changed >= self.started.timestamp() - _FILE_CLOCK_SECONDS:
            return with_facets(dataset, version=version)
        return None if failed else dataset

    def finish(
        self, kind: str, ended: datetime, outputs: list[Json], error: BaseException | None
    ) -> None:
        datasets = self.inputs, outputs
        ending = run_event(kind, ended, self._run, self.integration, datasets, error)
        if self.reports_itself:
            self._put([ending])
        elif not self._has_queued:
            # Only an event shows whether the sink is up.
            self._put([run_event("RUNNING", ended, self._run, self.integration, datasets)])
        with self._for_sending.spend(0.8) as deadline:
            sent = self.silent or self._outbox.send(deadline)
        if not (sent or self.reports_itself):
            # The other producer keeps nothing on disk, so its events of this run will be lost.
            start = run_event("START", self.started, self._run, self.integration, ([], []))
            self._put([start, ending])

    def close(self) -> None:
        self._ended = True
        self.worker.close()

    def _report(self, kind: str, moment: datetime, outputs: Sequence[Json]) -> None:
        if self.reports_itself and not self.silent:
            self._put([run_event(kind, moment, self._run, self.integration, ([], [*outputs]))])
            self._outbox.send_soon()

    def _put(self, events: list[Json]) -> None:
        if events and not self.silent:
            self._has_queued = True
            with self._for_sending.spend(0.5) as deadline:
                self._outbox.put(events, deadline)


def by_location(text: str) -> Json | None:
    """A table's dataset, without a look at it. None for what may be a name in a catalog."""
    return dataset_name(_LOG_PATH.sub("", typed_location(text)))._asdict() if "/" in text else None


def _name(dataset: Json) -> tuple[str, str]:
    return dataset["namespace"], dataset["name"]


def _ending(error: BaseException | None) -> str:
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "COMPLETE"
    return "FAIL" if isinstance(error, Exception | SystemExit) else "ABORT"
