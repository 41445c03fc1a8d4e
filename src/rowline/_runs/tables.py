"""Reading a table's version, and a run's commits, from its log. This runs in the worker."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from rowline._core.errors import NoSuchTableError
from rowline.emitters.diff.key import Key
from rowline.emitters.protocol.emitter import latest_version
from rowline.emitters.protocol.span import Span
from rowline.emitters.tables.table import Table, resolve
from rowline.facets.commit import Commit, RowChanges
from rowline.facets.commit_events import commit_events, identity_facets
from rowline.facets.events import Json
from rowline.facets.names import DatasetName, dataset_name

NOT_COUNTED = "the run that made this commit could not count its rows; `rowline emit` can"

# How far a writer's clock may differ from the run's. The store allows the same.
CLOCK_SKEW = timedelta(seconds=2)
# A stamp identifies the run by itself, so stamped commits are looked for further back.
_STAMPED_SKEW = timedelta(seconds=60)
_DIFF_SLOTS = threading.Semaphore(2)


class RunWindow(NamedTuple):
    """A table, and the run whose commits to it are wanted."""

    table: str
    """A path, a URL or a name in a catalog."""
    run_id: str
    """The `openlineage.run-id` that its commits would carry."""
    started: datetime
    ended: datetime
    key: tuple[str, ...] = ()


class RunCommit(NamedTuple):
    version: str
    stamped: bool
    """True if it has the run's stamp. False if it has none, so that anyone may have made it."""
    events: tuple[Json, Json]
    parent_version: str | None


def _dataset_and_aliases(table: Table) -> tuple[Json, list[DatasetName]]:
    aliases = [table.listed.symlink] if table.listed else []
    facets = identity_facets(aliases, table.log.schema())
    return {**dataset_name(table.root)._asdict(), "facets": facets}, aliases


def read_table(text: str) -> Iterator[tuple[Json, str | None]]:
    """The table as a dataset, and the version that a reader would get now."""
    table = Table(text)
    with table.naming_errors():
        yield _dataset_and_aliases(table)[0], latest_version(table.log)


def read_if_table(text: str) -> Iterator[tuple[Json, str | None]]:
    """Like `read_table`, but yields nothing for a location that is known to hold no table."""
    with suppress(NoSuchTableError):
        yield from read_table(text)


def commits_in(window: RunWindow) -> Iterator[Json | list[RunCommit] | RunCommit]:
    """Yield the dataset, a list of the commits without row counts, then each with its counts."""
    table = Table(window.table)
    with table.naming_errors():
        dataset, aliases = _dataset_and_aliases(table)
        yield dataset

        def with_events(commit: Commit) -> RunCommit:
            stamped = commit.writer.stamp is not None
            events = commit_events(commit, aliases=aliases)
            return RunCommit(commit.version, stamped, events, commit.parent_version)

        recent = table.log.entries(Span(window.started - _STAMPED_SKEW, recent=True))
        commits = {commit.version: commit for commit, _ in recent if _may_belong_to(window, commit)}
        unknown = RowChanges(basis="unknown", reason=NOT_COUNTED)
        yield [with_events(replace(commit, rows=unknown)) for commit in commits.values()]
        if not commits:
            return
        versions = list(commits)
        key = Key(window.key, table.log.schema()) if window.key else None
        with _DIFF_SLOTS:
            for entry in table.log.entries(Span(versions[0], versions[-1], counts_rows=True)):
                if entry.commit.version in commits:
                    yield with_events(resolve(table.storage, entry, key))


def _may_belong_to(window: RunWindow, commit: Commit) -> bool:
    if stamp := commit.writer.stamp:
        return stamp.run_id.lower() == window.run_id.lower()
    during = window.started - CLOCK_SKEW <= commit.committed_at <= window.ended + CLOCK_SKEW
    return during and commit.kind != "gap"
