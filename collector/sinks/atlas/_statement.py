"""What one event says, under the qualified names that Atlas will know it by."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import datetime

from rowline.collector.sinks._commit import Commit, read_commit
from rowline.collector.store import names
from rowline.collector.store.keys import key, millis, moment, storable
from rowline.collector.store.reading.links import read_links
from rowline.collector.store.reading.loose import Json, part, parts, text

_MAX_NAME_BYTES = 1000
_ESCAPES = str.maketrans({"%": "%25", "#": "%23"})


def qualified(*segments: str, within: str = "") -> str:
    """NAMESPACE#NAME, as rowline's commands take it."""
    escaped = [segment.translate(_ESCAPES) for segment in segments]
    return fitted("#".join([within, *escaped] if within else escaped))


def fitted(name: str) -> str:
    """A name must fit in a URL and in Atlas's index."""
    whole = name.encode()
    if len(whole) <= _MAX_NAME_BYTES:
        return name
    start = whole[: _MAX_NAME_BYTES - 33].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(whole).hexdigest()[:32]}"


@dataclass
class Schema:
    columns: dict[str, str | None]
    """Names and types."""
    source: str
    """Of two schemas, the one whose source sorts last is shown."""


@dataclass
class Dataset:
    namespace: str
    name: str
    aliases: set[str] = field(default_factory=set)
    schema: Schema | None = None
    commit: Commit | None = None


class Statement:
    def __init__(self, event: bytes) -> None:
        document = json.loads(event, parse_int=float)
        time = moment(millis(datetime.fromisoformat(document["eventTime"].upper())))
        self.time = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.state: str | None = document.get("eventType")
        self.run_id = (text(part(document, "run"), "runId") or "").lower()
        self.datasets: dict[str, Dataset] = {}
        self.job: tuple[str, str] | None = None
        self.inputs: set[str] = set()
        self.outputs: set[str] = set()
        self.column_sources: dict[tuple[str, str], set[tuple[str, str]]] = {}
        """By dataset and column."""
        job, commit = part(document, "job"), read_commit(event)
        if not job:
            self._describe(document["dataset"], "writer")
            return
        wrote = self.state == "COMPLETE"
        read = [(self._describe(each, "reader"), each) for each in parts(document, "inputs")]
        written = [
            (self._describe(each, "writer" if wrote else "reader"), each)
            for each in parts(document, "outputs")
        ]
        if commit:
            table = self.datasets[written[0][0]]
            if commit.snapshot.branch in (None, "main"):
                table.commit = commit
        job_type = part(job, "facets", "jobType")
        if (job_type.get("integration"), job_type.get("jobType")) == ("ROWLINE", "COMMIT"):
            # A commit's job moves no data, and would stand upstream of every table.
            for dataset in self.datasets.values():
                dataset.schema = dataset.schema if dataset.commit else None
            return
        self.job = names.canonical(storable(job["namespace"]), "")[1][0], storable(job["name"])
        self.inputs, self.outputs = {name for name, _ in read}, {name for name, _ in written}
        for link in read_links(part(job, "facets"), read, written, self._name)[0]:
            self.inputs.add(link.source_id)
            self.outputs.add(link.target_id)
            if link.source_column and link.target_column and link.transformation != "indirect":
                sources = self.column_sources.setdefault(
                    (link.target_id, link.target_column), set()
                )
                sources.add((link.source_id, link.source_column))

    def _name(self, holder: Json) -> str | None:
        if spelling := _spelling(holder):
            self.datasets.setdefault(qualified(*spelling), Dataset(*spelling))
        return spelling and qualified(*spelling)

    def _describe(self, holder: Json, role: str) -> str:
        name = self._name(holder)
        assert name, "the envelope was checked"
        dataset = self.datasets[name]
        links = map(_spelling, parts(part(holder, "facets", "symlinks"), "identifiers"))
        dataset.aliases |= {qualified(*link) for link in links if link} - {name}
        fields = parts(part(holder, "facets", "schema"), "fields")
        if columns := {col: text(each, "type") for each in fields if (col := text(each, "name"))}:
            # A reader may list only the columns that it used, so "writer" sorts after "reader".
            dataset.schema = Schema(columns, f"{role} {self.time} {key(columns)}")
        return name


def _spelling(holder: Json) -> tuple[str, str] | None:
    namespace, name = holder.get("namespace"), holder.get("name")
    if isinstance(namespace, str) and isinstance(name, str):
        return names.canonical(storable(namespace), storable(name))[1]
    return None
