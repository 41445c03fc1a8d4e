"""The facts in one OpenLineage event."""

import json
import re
from functools import lru_cache

import msgspec

from rowline._core.text import hash_key, storable
from rowline._core.times import event_time, from_millis, to_millis
from rowline.facets.alerts import is_alert_event
from rowline.facets.column_lineage import read_links
from rowline.facets.column_link import Datasets
from rowline.facets.commit_record import CommitRecord, commit_in_facets, is_commit_event
from rowline.facets.events import DECLARE_PRODUCER, TERMINAL_EVENT_TYPES, Json
from rowline.facets.fields import part, parts, text, text_or_number
from rowline.facets.job_lineage import job_datasets
from rowline.facets.names import canonical_name_of
from rowline.facets.spellings import normal_name
from rowline.facets.sql.time_travel import may_travel
from rowline.store import names
from rowline.store.facts import Claim, DatasetAccess, Description, Facts, RunFacts, RunToken
from rowline.store.reading import aspects, commit, flows, spark
from rowline.store.reading.references import ReferenceReader
from rowline.store.times import DECLARED_AT

DECLARED_ORIGIN = "declared"


def read_facts(event: bytes) -> Facts:
    """The event must have passed `read_envelope`. Its facets may hold anything."""
    try:
        document = msgspec.json.decode(event)
    except msgspec.DecodeError:
        # The official Python client writes NaN and lone surrogates, which only `json` reads.
        document = json.loads(event, parse_int=lambda digits: int(digits[:30]))
    return _FactReader(document).read()


def application_token(identifier: str) -> str:
    # Flink writes its job id with dashes in events, and without in Iceberg's summary.
    return hash_key("application", identifier.replace("-", "").lower())


def invocation_token(identifier: str) -> str:
    return hash_key("invocation", identifier.lower())


def notebook_token(identifier: str) -> str:
    return hash_key("notebook", identifier)


def version_token(version: str) -> str:
    return hash_key("version", version)


@lru_cache(maxsize=256)
def _origin(producer: str) -> str:
    """The producer without its version, so that after an upgrade it still counts as the same."""
    return (
        DECLARED_ORIGIN
        if producer == DECLARE_PRODUCER
        else ":" + re.sub(r"\d[\w.-]*", "", producer)
    )


class _FactReader:
    def __init__(self, event: Json) -> None:
        self._event = event
        self._time = to_millis(event_time(event["eventTime"]))
        self._facts = Facts(self._time, run_key(text(part(event, "run"), "runId")))
        self._type = event.get("eventType")
        self._origin = _origin(text(event, "producer") or "")
        self._job_facets = part(event, "job", "facets")
        self._references = ReferenceReader(self._facts, self._time, self._add_name)

    def read(self) -> Facts:
        if is_alert_event(self._event):
            return self._facts  # a rule is no job, and must not pass for a reader of the table
        if is_commit_event(self._event):
            if self._type == "COMPLETE":
                for dataset in parts(self._event, "outputs"):
                    self._read_dataset(dataset, written=True, from_log=True)
        elif part(self._event, "job"):
            self._read_run()
        else:
            self._read_dataset(self._event["dataset"], written=True)
        flows.add_flows(self._facts, self._event, self._time, self._origin, self._add_name)
        return self._facts

    def _add_name(self, dataset: Json) -> str | None:
        """Record the dataset's name, and return its id. Returns None if the name is malformed."""
        if not (name := canonical_name_of(dataset)):
            return None
        name_id = names.name_key(name)
        self._facts.names[name_id] = normal_name(name)
        if (spelling_id := names.spelling_key(name)) != name_id:
            self._facts.names[spelling_id] = name
            self._facts.claims.append((Claim(names.SPELLING, name_id, spelling_id), DECLARED_AT))
        return name_id

    def _describe(self, subject_id: str, values: Json) -> None:
        for aspect, value in values.items():
            encoded = msgspec.json.encode(value).decode()
            description = Description(subject_id, aspect, self._origin, encoded)
            self._facts.descriptions.append((description, self._time))

    def _claim(
        self, kind: str, name_id: str, other_id: str | None = None, uuid: str | None = None
    ) -> None:
        self._facts.claims.append((Claim(kind, name_id, other_id, uuid), self._time))

    def _read_dataset(self, dataset: Json, *, written: bool, from_log: bool = False) -> str:
        name_id = self._add_name(dataset)
        assert name_id, "the envelope was checked"
        facets = part(dataset, "facets")
        record = commit_in_facets(facets, from_millis(self._time)) if written else None
        if record:
            facts = commit.commit_facts(name_id, record, facets, from_log=from_log)
            self._facts.commits.append(facts)
            if from_log:
                self._references.add_names(name_id, dataset, None)
            if from_log and record.source_table:
                self._references.add_clone(name_id, record)
        self._read_claims(name_id, facets, record, written=written)
        schema = aspects.WRITTEN_SCHEMA if written else aspects.READ_SCHEMA
        if record and from_log:
            schema = aspects.LOGGED_SCHEMA
        self._describe(name_id, aspects.of_table(facets, schema))
        if "dataset" in self._event:
            self._describe(name_id, {"exists": True})
        for exposure in parts(part(facets, "dbt_exposures"), "exposures"):
            self._read_exposure(name_id, exposure)
        return name_id

    def _read_claims(
        self, name_id: str, facets: Json, record: CommitRecord | None, *, written: bool
    ) -> None:
        symlinks = parts(part(facets, "symlinks"), "identifiers")
        aliases = [alias for alias in map(self._add_name, symlinks) if alias and alias != name_id]
        if self._event.get("producer") == DECLARE_PRODUCER:
            if "symlinks" in facets:
                for alias in (name_id, *aliases):
                    self._claim("declared", name_id, alias)
            return
        lifecycle = part(facets, "lifecycleStateChange") if written else {}
        change = lifecycle.get("lifecycleStateChange")
        happened = self._type == "COMPLETE" or "dataset" in self._event
        if change in ("RENAME", "DROP") and not happened:
            return
        uuid = commit.table_key(record)
        previous = self._add_name(part(lifecycle, "previousIdentifier"))
        if change == "RENAME" and previous:
            self._claim("rename", name_id, previous, uuid)
        if change == "DROP":
            self._claim("drop", name_id, uuid=uuid)
            if uuid:
                # A watcher notices a drop late, when the names may already have a new table.
                return
        elif uuid:
            continues = record and record.format == "delta" and record.parent_version
            self._claim("continue" if continues else "uuid", name_id, uuid=uuid)
        elif change == "CREATE" and happened:
            self._claim("create", name_id)
        for alias in aliases:
            if change != "RENAME" or alias != previous:
                self._claim("symlink", name_id, alias)

    def _read_exposure(self, name_id: str, exposure: Json) -> None:
        name = text(exposure, "unique_id") or text(exposure, "name")
        if name and (target := self._add_name({"namespace": "dbt", "name": name})):
            kind = "MODEL" if exposure.get("type") == "ml" else "DASHBOARD"
            self._describe(target, {"type": kind})
            run_id = hash_key("exposure", name_id, target)
            run = RunFacts(run_id, self._time, self._time, declared=True)
            run.inputs[name_id] = DatasetAccess(self._time)
            run.outputs[target] = DatasetAccess(self._time)
            self._facts.runs.append(run)

    def _read_run(self) -> None:
        job_id = self._add_job(self._event["job"])
        self._describe(job_id, aspects.of_job(self._job_facets))
        run_id = text(part(self._event, "run"), "runId")
        run = RunFacts((run_id or job_id).lower(), self._time, self._time, job_id, not run_id)
        self._facts.runs.append(run)
        time = DECLARED_AT if run.declared else self._time
        inputs, outputs = job_datasets(self._event)
        if is_step := run_id and spark.is_step(self._job_facets):
            inputs, outputs = map(spark.without_delta_logs, (inputs, outputs))
        read = [(self._read_dataset(each, written=False), each) for each in inputs]
        written = [(self._read_dataset(each, written=True), each) for each in outputs]
        input_versions: dict[str, set[tuple[int, str] | None]] = {}
        for name_id, dataset in read:
            input_versions.setdefault(name_id, set()).add(self._version(dataset))
        for name_id, reported in input_versions.items():
            versions = sorted(filter(None, reported))
            others = tuple(version for _, version in versions[1:])
            run.inputs[name_id] = DatasetAccess(
                time, min(versions, default=None), other_versions=others
            )
        for name_id, dataset in written:
            version = self._version(dataset) if self._has_written() else None
            run.outputs[name_id] = DatasetAccess(time, version)
            if version and run_id:
                self._facts.tokens.append(
                    RunToken(name_id, version_token(version[1]), run.id, time)
                )
        links, listing_sources = read_links(self._job_facets, read, written, self._add_name)
        run.links = frozenset(links)
        for link in links:
            run.inputs.setdefault(link.source_id, DatasetAccess(time))
            run.outputs.setdefault(link.target_id, DatasetAccess(time))
        for name_id in listing_sources:
            run.outputs.setdefault(name_id, DatasetAccess(time)).lists_sources = True
        if run_id:
            self._read_run_facets(run)
        if is_step:
            self._read_step(run, read, written)

    def _add_job(self, job: Json) -> str:
        name = storable(job["namespace"]), storable(job["name"])
        job_id = names.job_key(*name)
        self._facts.jobs[job_id] = name
        return job_id

    def _read_step(self, run: RunFacts, read: Datasets, written: Datasets) -> None:
        run.step = spark.read_step(self._event, run, read, written, self._references)
        application = part(self._event, "run", "facets", "parent", "job")
        if text(application, "namespace") and text(application, "name"):
            run.step.application_job_id = self._add_job(application)
        for name_id, dataset in (*read, *written):
            self._references.add_names(name_id, dataset, run.step.scope)

    def _has_written(self) -> bool:
        """Whether the run has written yet. Until then, an output has its previous version."""
        job_type = part(self._job_facets, "jobType")
        if job_type.get("integration") == "SPARK" and job_type.get("processingType") != "STREAMING":
            return self._type == "COMPLETE"
        return self._type != "START"

    def _version(self, dataset: Json) -> tuple[int, str] | None:
        version = text_or_number(part(dataset, "facets", "version"), "datasetVersion")
        return (self._time, version) if version else None

    def _read_run_facets(self, run: RunFacts) -> None:
        facets = part(self._event, "run", "facets")
        if self._type == "START":
            run.started_at = self._time
        elif self._type in TERMINAL_EVENT_TYPES:
            run.ending = (self._time, self._type)
        run.parent_id = run_key(text(part(facets, "parent", "run"), "runId"))
        engine = part(facets, "processing_engine")
        run.engine = " ".join(filter(None, (text(engine, "name"), text(engine, "version")))) or None
        if query := text(part(self._job_facets, "sql"), "query"):
            run.sql_hash, run.travels = hash_key(query), may_travel(query)
        application_ids = (
            text(part(facets, "spark_applicationDetails"), "applicationId"),
            text(part(facets, "flink_job"), "jobId"),
        )
        run.applications = frozenset(application_token(each) for each in application_ids if each)
        for tag in parts(part(facets, "tags"), "tags"):
            if tag.get("key") == "databricks.notebook_id" and (notebook := text(tag, "value")):
                run.applications |= {notebook_token(notebook)}
        # A Spark application can have any number of statements, so those are found by time instead.
        in_application = run.parent_id and spark.is_step(self._job_facets)
        tokens = set() if in_application else set(run.applications)
        if external := text_or_number(part(facets, "externalQuery"), "externalQueryId"):
            tokens.add(application_token(external))
        if invocation := text(part(facets, "dbt_run"), "invocation_id"):
            tokens.add(invocation_token(invocation))
        own_ids = run.id, run_key(invocation)
        commits = (each.metadata for each in self._facts.commits if each.metadata.stamp)
        run.stamped_tables = frozenset(
            c.uuid for c in commits if c.uuid and run_key(c.stamp) in own_ids
        )
        self._facts.tokens += [RunToken("", token, run.id) for token in tokens]


def run_key(run_id: str | None) -> str | None:
    """The run id as it is stored, or None if it is too long. A facet or stamp may hold any text."""
    return run_id.lower() if run_id and len(run_id) <= 256 else None
