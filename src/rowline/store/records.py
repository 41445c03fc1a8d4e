"""The store's answers. In JSON their fields are in camel case. None means that it is not known."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    import pyarrow as pa

Evidence = Literal["stamp", "version", "application", "statement", "time", "ambiguous"]
VersionBasis = Literal["commit", "reported", "unchanged", "latest", "unwritten"]


class Record(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Node(Record, frozen=True, kw_only=True):
    """A table or a job. `kind` is job, or else table, view, file, topic, model or dashboard."""

    id: str
    kind: str
    namespace: str
    name: str
    path: str | None = None
    format: str | None = None
    owners: tuple[str, ...] = ()
    dropped_at: datetime | None = None


class Edge(Record, frozen=True, kw_only=True):
    """What a job's latest run carried from a source to a target.

    A job that only writes has no source, and one that only reads has no target. An edge is not
    `certain` if a column's path to it leads through a job that reports no column lineage, or
    through a run that may not have used a table. Each basis says how that version is known.
    It has `ended` if the job has gone on without it since `seen_at`.
    """

    depth: int
    source: Node | None
    source_column: str | None = None
    source_version: str | None = None
    job: Node | None
    target: Node | None
    target_column: str | None = None
    target_version: str | None = None
    transformation: str | None = None
    certain: bool = True
    run_id: str | None = None
    run_state: str | None = None
    seen_at: datetime
    ended: bool = False
    source_version_basis: VersionBasis | None = None
    target_version_basis: VersionBasis | None = None


class Reached(Record, frozen=True, kw_only=True):
    """A table or job that a change or a tag reaches. Empty `columns` means any of its columns.

    `masked` means that every path to it has a masking transformation, and `ended` an ended edge.
    """

    depth: int
    node: Node
    columns: tuple[str, ...]
    certain: bool
    masked: bool = False
    ended: bool = False


class Step(Record, frozen=True, kw_only=True):
    """A table to migrate after those of earlier steps. Tables in a cycle feed each other."""

    step: int
    table: Node
    cycle: bool


class Graph(Record, frozen=True, kw_only=True):
    nodes: list[Node]
    edges: list[Edge]


class Column(Record, frozen=True, kw_only=True):
    name: str
    type: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()


class Name(Record, frozen=True, kw_only=True):
    namespace: str
    name: str
    current: bool


class Gap(Record, frozen=True, kw_only=True):
    """Commits that the store lacks, between two that it has. The last is `missing_version`."""

    table: Node
    after_version: str
    after_time: datetime
    before_version: str
    before_time: datetime
    missing_version: str


class Details(Record, frozen=True, kw_only=True):
    """All that is known of a table or a job. Tags are KEY or KEY=VALUE.

    `recent_gaps` are those among a table's newest 1,000 commits, whatever time was asked about.
    """

    node: Node
    description: str | None
    tags: tuple[str, ...]
    names: tuple[Name, ...] = ()
    columns: tuple[Column, ...] = ()
    recent_gaps: tuple[Gap, ...] = ()


class SchemaChange(Record, frozen=True, kw_only=True):
    change: str
    column: str
    before: str | None
    after: str | None


class Commit(Record, frozen=True, kw_only=True):
    """A commit and the run that made it. If `evidence` is ambiguous, see `candidates`.

    `follows_gap` means that the store lacks one or more commits just before this one.
    """

    table: Node
    version: str
    parent_version: str | None
    committed_at: datetime
    operation: str | None
    kind: str | None
    basis: str | None
    inserted: int | None
    updated: int | None
    deleted: int | None
    copied: int | None
    net_rows: int | None
    reason: str | None
    user: str | None
    engine: str | None
    run_id: str | None
    job_namespace: str | None
    job_name: str | None
    evidence: Evidence | None
    candidates: tuple[str, ...]
    schema_changes: tuple[SchemaChange, ...]
    follows_gap: bool = False


class Use(Record, frozen=True, kw_only=True):
    """A table that a run read or wrote."""

    table: Node
    version: str | None
    version_basis: VersionBasis | None = None
    certain: bool = True


class Run(Record, frozen=True, kw_only=True):
    """`state` is COMPLETE, FAIL, ABORT, or RUNNING until one of those arrives.

    `unwritten` has the tables that it set out to write, and in whose logs it left no commit.
    """

    id: str
    job: Node
    state: str
    started_at: datetime | None
    ended_at: datetime | None
    parent_id: str | None
    engine: str | None
    inputs: tuple[Use, ...]
    outputs: tuple[Use, ...]
    unwritten: tuple[Node, ...] = ()


class Rows(Record, frozen=True, kw_only=True):
    """The result of a query in SQL."""

    columns: list[str]
    rows: list[tuple[object, ...]]

    def __iter__(self) -> Iterator[tuple[object, ...]]:
        return iter(self.rows)

    def to_arrow(self) -> "pa.Table":
        """SQLite can give values of several types in one column, which then becomes text."""
        import pyarrow as pa

        def array(values: list[object]) -> pa.Array:
            try:
                return pa.array(values)
            except pa.ArrowException:
                return pa.array([None if value is None else str(value) for value in values])

        arrays = [array([row[n] for row in self.rows]) for n in range(len(self.columns))]
        return pa.table(arrays, self.columns)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)


def unique_names(names: Iterable[str]) -> list[str]:
    """A query may give two columns one name, and neither may be lost."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found
