"""The answer of `rowline why` for people: a short tree, and the commands to run next."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rowline._core.errors import UnknowableError
from rowline._core.settings import DEFAULT_STATE
from rowline._core.text import counted
from rowline.audit.why import api
from rowline.store.visibility import scrubbed

if TYPE_CHECKING:
    from rowline.audit.why.causes import Cause
    from rowline.audit.why.lake import LakeReader, TableAt
    from rowline.audit.why.source_rows import SourceRows
    from rowline.rows.row_set import RowSet
    from rowline.store.records import Node

_ROWS_SHOWN = 5
_INDENT = "  "
_CAUSES_SHOWN = 3


def lines(question: api.WhyQuestion, where: Sequence[str], flag: str = "") -> Iterator[str]:
    cause = question.cause
    return _cause_lines(question.lake, cause, where, flag) if cause else _lines(question)


def store_flag(options: Mapping[str, Any]) -> str:
    """The --store or --state for printed commands. A URL is left out, as it may hold a secret."""
    store, state = options.get("store") or "", str(options.get("state") or DEFAULT_STATE)
    if store.startswith("sqlite:"):
        return f" --store {shlex.quote(store)}"
    return "" if store or state == str(DEFAULT_STATE) else f" --state {shlex.quote(state)}"


def _short(table: "Node") -> str:
    return table.name.rpartition("/")[2]


def _job(lake: "LakeReader", run_id: str, name: str | None) -> str:
    """A Spark statement is named after its plan, so people know it by its application."""
    run = lake.store.run(run_id)
    is_spark = run and run.parent_id and (run.engine or "").lower().startswith("spark")
    application = lake.store.run(str(run.parent_id)) if run and is_spark else None
    if name and application and name.startswith(f"{application.job.name}."):
        return application.job.name
    return scrubbed(name) or f"run {run_id}"


def _lines(question: api.WhyQuestion) -> Iterator[str]:
    at = question.at
    yield f"{counted(len(question.rows), 'row')} of {_short(at.table)} at version {at.version}"
    yield from _some_rows(question.rows, 1)
    found = list(question.sources())
    if not found:
        yield f"{_INDENT}comes from no source row: its statement alone gives it"
    yield from _branches(question.lake, found, at, 1)


def _branches(
    lake: "LakeReader", waiting: "list[tuple[int, SourceRows]]", at: "TableAt", depth: int
) -> Iterator[str]:
    """Each version's sources are shown once, under the last mention of that version."""
    own = [found for place, found in waiting if (place, found.behind) == (depth, at)]
    waiting[:] = [each for each in waiting if (each[0], each[1].behind) != (depth, at)]
    for place, found in enumerate(own, 1):
        yield _INDENT * depth + _heading(lake, found)
        if found.reason:
            yield f"{_INDENT * (depth + 1)}({scrubbed(found.reason)})"
        yield from _some_rows(found.rows, depth + 1) if found.rows else ()
        if all(later.at != found.at for later in own[place:]):
            yield from _branches(lake, waiting, found.at, depth + 1)


def _heading(lake: "LakeReader", found: "SourceRows") -> str:
    table = _short(found.at.table) + (f" at version {found.at.version}" if found.at.version else "")
    if not found.run or (found.behind and found.at == found.behind):
        return f"what lies behind {table} is unknown"
    rows = f"{counted(len(found.rows), 'row') if found.rows else 'no row'} of "
    start = {"replayed": f"from {rows}", "superset": f"from at most {rows}", "unknown": "from "}
    run = f"read by {_job(lake, found.run.id, found.run.job.name)}"
    return f"{start[found.basis]}{table}, {run}: {found.basis}"


def _some_rows(rows: "RowSet", depth: int) -> Iterator[str]:
    import numpy as np
    import pyarrow as pa

    from rowline.audit.display import for_display

    for batch in rows.pick(np.arange(min(len(rows), _ROWS_SHOWN))).read():
        constants = {"change": pa.repeat("insert", len(batch)), "changed": pa.nulls(len(batch))}
        for record in for_display(
            pa.table(constants | {"after": batch["values"]}), rows.columns.all
        ):
            yield _INDENT * depth + ", ".join(f"{x.column}={x.after}" for x in record["cells"])
    if len(rows) > _ROWS_SHOWN:
        yield f"{_INDENT * depth}and {len(rows) - _ROWS_SHOWN:,} more"


def _cause_lines(
    lake: "LakeReader", root: "Cause", where: Sequence[str], flag: str
) -> Iterator[str]:
    subject = f"{_short(root.table)}, {' '.join(where)}"
    if not root.changes:
        yield f"{subject}: its last change is unknown: {scrubbed(root.reason)}"
        return
    effect = _effect(lake, root)
    yield f"{subject}: {effect} {_commit(lake, root)}"
    for cause in root.all():
        if cause.depth:
            yield _INDENT * cause.depth + _because(lake, cause)
        if cause.notes and cause.changes:
            yield f"{_INDENT * (cause.depth + 1)}({scrubbed(cause.notes)})"
    first = [each for each in root.all() if each.is_first]
    if len(first) == 1 and first[0].depth and all(each.changes for each in root.all()):
        yield ""
        yield f"{effect}, {_because(lake, first[0])}"
    # The largest change comes first, since the smaller ones are usually just the daily load.
    first.sort(
        key=lambda x: (not x.is_certain, x.depth > 0, -len(x.changes.before if x.changes else ()))
    )
    commits = list({(x.table.id, x.commit.version): x for x in first}.values())
    for cause in commits[:_CAUSES_SHOWN]:
        if commits[1:]:
            yield from ("", f"The change in {_short(cause.table)} {_commit(lake, cause)}:")
        yield from _next_commands(lake, cause, flag)


def _effect(lake: "LakeReader", root: "Cause") -> str:
    from rowline.audit.display import for_display
    from rowline.audit.why.cause_records import change_records

    assert root.changes
    if len(root.changes.before) > 1:
        return _counts(root, "")
    [table] = change_records(lake, root)
    [record] = for_display(table, root.changes.history.columns.all)
    if record["change"] != "update":
        return f"the row was {'inserted' if record['change'] == 'insert' else 'deleted'}"
    return ", ".join(f"{each.column} {each.before} -> {each.after}" for each in record["cells"])


def _counts(cause: "Cause", of_table: str) -> str:
    assert cause.changes
    (verb, count), *others = (each for each in cause.changes.counts().items() if each[1])
    first = f"{counted(count, 'row')}{of_table} {'was' if count == 1 else 'were'} {verb}"
    return " and ".join(
        [first, *(f"{n:,} {'was' if n == 1 else 'were'} {verb}" for verb, n in others)]
    )


def _because(lake: "LakeReader", cause: "Cause") -> str:
    if not cause.changes:
        return f"perhaps because of {_short(cause.table)}: {scrubbed(cause.reason)}"
    counts = _counts(cause, f" of {_short(cause.table)}")
    return f"{'' if cause.is_certain else 'perhaps '}because {counts} {_commit(lake, cause)}"


def _commit(lake: "LakeReader", cause: "Cause") -> str:
    commit = cause.commit
    author = lake.authors(cause.table).of(commit)
    user = commit.writer.user and f"user {commit.writer.user}"
    by = _job(lake, author.run, author.job) if author.run else user or "an unknown run"
    return f"at version {commit.version}, by {by}"


def _next_commands(lake: "LakeReader", cause: "Cause", flag: str) -> Iterator[str]:
    version, table = cause.commit.version, shlex.quote(cause.table.path or cause.table.name)
    affected, undone = f"{table} --at {version}", f"--from {version} --to {version}"
    if run := lake.authors(cause.table).of(cause.commit).run:
        affected = undone = f"--run {shlex.quote(run)}"
    yield f"What else it reached: rowline downstream {affected}{flag}"
    yield f"To undo it:           rowline revert {table} {undone}{_key_flags(lake, cause)}{flag}"


def _key_flags(lake: "LakeReader", cause: "Cause") -> str:
    """`revert` needs a key where there are no row ids."""
    from rowline.audit.why.lake import TableAt
    from rowline.audit.why.row_keys import leading_key

    assert cause.changes
    if cause.changes.arrived.layout.lineage or cause.changes.history.resolve_key(()):
        return ""
    names: list[str] = []
    for version in (cause.commit.parent_version, cause.commit.version):
        with suppress(UnknowableError):
            names = names or leading_key(lake.rows(TableAt(cause.table, version)))
    return "".join(f" --key {shlex.quote(name)}" for name in names or ["COL"])
