"""What events say, before it is known which table a name means. The Structs are stored as JSON."""

import dataclasses
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct, field

from rowline._core.text import hash_key
from rowline.facets.column_link import ColumnLink
from rowline.store.records import VersionBasis

# Claims that have the same time take effect in this order.
CLAIM_KINDS = ("declared", "fork", "rename", "uuid", "continue", "symlink", "create", "drop")


class Claim(NamedTuple):
    """A statement about which table a name means. `kind` is one of:

    declared  the user says that `other_id` is always the same table
    fork      copies of the table with this `uuid` have diverged
    rename    the table was called `other_id` until now
    uuid      the table's log gives it this `uuid`
    continue  as uuid, but an earlier, different uuid does not make it a new table
    symlink   the table is also called `other_id`
    create    the table exists
    drop      the table is gone
    """

    kind: str
    name_id: str
    other_id: str | None = None
    uuid: str | None = None


class DatasetAccess(Struct, array_like=True):
    """A run's read or write of one dataset name."""

    UNKNOWN: ClassVar[str] = ""
    """In `pinned`, a version that is not given as a number."""

    time: int
    version: tuple[int, str] | None = None  # with the time at which it was reported
    lists_sources: bool = False  # this output is fed only by its links, not by every input
    other_versions: tuple[str, ...] = ()  # of an input that one event lists more than once
    scanned: tuple[str, ...] = ()  # the snapshot ids of Iceberg's scan reports, rounded
    pinned: tuple[str, ...] = ()  # the versions that its SQL asks for; of an output, a branch
    possible: bool = False  # the run may not have used this dataset at all

    @property
    def claims(self) -> tuple[str | None, ...]:
        """The versions that the run is said to have used, by the best source that says any."""
        reported = self.version and self.version[1], *self.other_versions
        return self.scanned or tuple(each or None for each in self.pinned) or reported


class Version(NamedTuple):
    """A version that a run read or wrote, once it has been held against the log.

    The basis `unused` hides a table that a statement's name for its target turned out not to mean.
    """

    version: str | None = None
    basis: VersionBasis | Literal["unused"] | None = None
    committed_at: int | None = None


def version_key(version: str) -> str:
    """A key that a snapshot id shares with the rounded number that a scan report makes of it."""
    is_long_number = version.isascii() and version.isdecimal() and 15 < len(version) < 21
    return hash_key(float(version) if is_long_number else version)


UNLISTED_SOURCES = ("UPDATE", "DELETE", "MERGE")
"""The verbs of Delta's own commands, whose plans Spark's listener does not look into."""


class SparkStep(Struct, omit_defaults=True):
    """What is particular to a run that is one execution in a Spark application."""

    verb: str | None = None
    scope: str = ""  # the job's namespace, whose tables are likeliest to be meant by a name
    application_job_id: str | None = None
    streams: bool = False
    repeats: bool = False  # it only fetches the result of a statement
    wraps: bool = False  # it leaves the writing to a step inside it
    plans_after_start: bool = False  # if not, it has chosen its inputs' versions before its START
    target: str | None = None  # the id of the table that its SQL writes
    references: dict[str, tuple[str, ...]] = {}  # the names in its SQL, by their stand-in ids
    reads_from: int = 0  # the earliest time, which folding works out
    writes_from: int = 0


class CatalogName(NamedTuple):
    """What SQL can call a dataset. With no namespace, it is a guess from the table's folders.

    With no table either, it only records that the scope has used the dataset.
    """

    catalog: str
    database: str
    table: str
    scope: str
    namespace: str
    name_id: str
    dataset_id: str


class RunFacts(Struct, omit_defaults=True):
    """What is known of a run. Declared lineage is stored as a run that never starts or ends."""

    id: str
    first_at: int
    last_at: int
    job_id: str | None = None
    declared: bool = False
    started_at: int | None = None
    ending: tuple[int, str] | None = None  # the time and the type of the event that ended it
    parent_id: str | None = None
    engine: str | None = None
    sql_hash: str | None = field(default=None, name="statement")
    applications: frozenset[str] = frozenset()  # tokens of Spark and Flink ids
    stamped_tables: frozenset[str] = field(default=frozenset(), name="stamped")
    inputs: dict[str, DatasetAccess] = {}
    outputs: dict[str, DatasetAccess] = {}
    links: frozenset[ColumnLink] = frozenset()
    step: SparkStep | None = None
    travels: bool = False  # its SQL may ask for an old version of a table

    @property
    def is_imported(self) -> bool:
        """Whether it comes from Databricks' lineage tables, which do not say when it began."""
        return self.engine == "Databricks"

    @property
    def state(self) -> str | None:
        return self.ending[1] if self.ending else None if self.declared else "RUNNING"


class ColumnChange(NamedTuple):
    change: str
    column: str
    field_id: int | None
    before: str | None
    after: str | None
    implied: bool = False  # worked out from a rename, to give the field's old and new full path


class Counts(Struct, omit_defaults=True):
    basis: str | None = None
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    copied: int | None = None
    net_rows: int | None = None
    reason: str | None = None
    rows_before: int | None = None
    renumbered: bool = False
    changed_columns: str | None = None  # as JSON


class CommitMetadata(Struct, omit_defaults=True):
    """What a table's log says of a commit."""

    version: str
    format: str | None = None
    uuid: str | None = None
    parent_version: str | None = None
    sequence_number: int | None = None
    operation: str | None = None
    kind: str | None = None
    user: str | None = None
    engine: str | None = None
    application: str | None = None
    job_run: str | None = None
    query: str | None = None
    stamp: str | None = None
    stamp_namespace: str | None = None
    stamp_job: str | None = None
    changes: tuple[ColumnChange, ...] = ()
    notebook: str | None = None
    table_version: str | None = None  # what readers see after it; None if they see no change
    lifecycle: str | None = None  # only if it replaced all the rows
    source_version: str | None = None  # the one that it restored or cherry-picked
    file_counts: tuple[int, int] | None = None  # added and removed, in Iceberg
    row_tracking: str | None = None


class CommitFacts(Struct):
    name_id: str
    time: int
    exact_time: bool = field(name="exact")  # if not, `time` is when the commit was reported
    metadata: CommitMetadata = field(name="account")
    counts: Counts
    file_count: int | None = None  # added and removed
    has_other_times: bool = False  # its reports under this name differ in their exact times


class Description(NamedTuple):
    """One aspect of a table or a job, such as its owners, from one producer. The value is JSON."""

    subject_id: str
    aspect: str
    origin: str
    value: str


class RunToken(NamedTuple):
    name_id: str  # the output, if the token is of a version that the run wrote; otherwise empty
    token: str
    run_id: str
    time: int = 0  # when the version was reported


@dataclasses.dataclass
class Facts:
    time: int | None = None  # of one event, if it was understood
    run_id: str | None = None
    names: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    jobs: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    claims: list[tuple[Claim, int]] = dataclasses.field(default_factory=list)
    descriptions: list[tuple[Description, int]] = dataclasses.field(default_factory=list)
    runs: list[RunFacts] = dataclasses.field(default_factory=list)
    tokens: list[RunToken] = dataclasses.field(default_factory=list)
    commits: list[CommitFacts] = dataclasses.field(default_factory=list)
    catalog_names: set[CatalogName] = dataclasses.field(default_factory=set)

    def extend(self, other: "Facts") -> None:
        self.names |= other.names
        self.jobs |= other.jobs
        self.claims += other.claims
        self.descriptions += other.descriptions
        self.runs += other.runs
        self.tokens += other.tokens
        self.commits += other.commits
        self.catalog_names |= other.catalog_names
