"""The ready-made rules that judge one commit. Each returns None for a plain no."""

from bisect import insort
from collections.abc import Callable, Iterator
from itertools import islice

import msgspec

from rowline._core.text import counted, first_of
from rowline._core.times import DAY
from rowline.rules.rule import Outcome, Rule, duration, undecided
from rowline.store.queries import surroundings
from rowline.store.queries.columns import ColumnNames
from rowline.store.queries.commit_rows import CommitRow, PastCommits
from rowline.store.records import SchemaChange

Check = Callable[[Rule, CommitRow, PastCommits], Outcome | None]

_WRITES = ("data", "rollback")
# Lost history may hold any change.
_MAY_CHANGE_ROWS = (*_WRITES, "gap")
_JOB = ("job_namespace", "job_name")
_STEP = (*_JOB, "operation")
# A kind of commit that has come this often within this time counts as routine.
_ROUTINE_COMMITS, _ROUTINE_MILLIS = 3, 35 * DAY
_ROUTINE_SHRINKS_AMONG = 30
_FEW_ROWS_LOST, _FEW_ROWS_APART = 10, 100
_SIZE_COMMITS, _SIZE_MILLIS, _OLDEST_SIZE_MILLIS = 10, 8 * DAY, 100 * DAY
_BREAKING = {"drop": "dropped", "rename": "renamed", "type": "retyped"}

_decode_counts = msgspec.json.Decoder(dict[str, int]).decode


def shrink(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.kind not in _MAY_CHANGE_ROWS or commit.rows_before == 0:
        return None
    if commit.net_rows is None:
        return undecided("the change in its rows is not known", commit.reason)
    lost, before = -commit.net_rows, commit.rows_before
    if lost <= 0:
        return None
    if before is None:
        return undecided(f"it lost {counted(lost, 'row')}, of a number that is not known")
    if lost < max(rule.share * before, min(_FEW_ROWS_LOST, before)):
        return None
    earlier = past.earlier(commit, same=_STEP, since=commit.time - _ROUTINE_MILLIS)
    alike = [
        _shrinks_to_about(each, before - lost) for each in islice(earlier, _ROUTINE_SHRINKS_AMONG)
    ]
    if sum(alike) >= max(2, len(alike) / 5):
        return None
    return Outcome(
        f"shrank by {lost / before:.0%}, from {before:,} to {counted(before - lost, 'row')}"
    )


def _shrinks_to_about(commit: CommitRow, size: int) -> bool:
    """Whether the commit removed a tenth or more of the rows, and left about `size`."""
    if commit.net_rows is None or not commit.rows_before:
        return False
    left = commit.rows_before + commit.net_rows
    return size / 1.5 - _FEW_ROWS_LOST <= left <= min(0.9 * commit.rows_before, 1.5 * size)


def append_only(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.kind not in _MAY_CHANGE_ROWS or commit.updated == commit.deleted == 0:
        return None
    counts = {"updated": commit.updated, "deleted": commit.deleted}
    if done := [f"{counted(count, 'row')} {verb}" for verb, count in counts.items() if count]:
        return Outcome(f"{' and '.join(done)} in an append-only table")
    if commit.net_rows is not None and commit.net_rows < 0:
        return Outcome(f"an append-only table lost {counted(-commit.net_rows, 'row')}")
    return undecided("its updates and deletes are not known", commit.reason)


def new_column_change(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.kind not in _MAY_CHANGE_ROWS or commit.updated == 0:
        return None
    if commit.changed_columns is None:
        if past.first_time(commit.table_id, "changed_columns") < commit.time:
            return undecided("its changed columns are not known", commit.reason)
        remedy = "give the watcher --count-columns"
        return undecided(f"its changed columns were not counted; {remedy}") if rule.tables else None
    counts = _changed(commit)
    new, reported = set(counts), []
    for each in past.earlier(commit, known="changed_columns"):
        reported.append((each.time, _changed(each)))
        # A name that was changed a moment ago needs no look-up of renames.
        if not (new := new.difference(reported[-1][1])):
            return None
    since = commit.time - rule.learn
    if not reported or reported[-1][0] > since:
        return None
    names = ColumnNames(past.session, [commit.table_id])
    old = {names.key(commit.table_id, name, time) for time, own in reported for name in own}
    # A column that was just added is there to be filled.
    added = surroundings.added_columns(past.session, commit.table_id, since, commit.time)
    old |= {names.key(commit.table_id, name, time) for name, time in added}
    first = [
        n for n in counts if n in new and names.key(commit.table_id, n, commit.time) not in old
    ]
    if not first:
        return None
    summary = first_of([f"{name} changed in {counted(counts[name], 'row')}" for name in first])
    history = duration(commit.time - reported[-1][0])
    return Outcome(f"{summary}, for the first time in {history}", columns=tuple(first))


def _changed(commit: CommitRow) -> dict[str, int]:
    return {name: n for name, n in _decode_counts(commit.changed_columns or "{}").items() if n}


def new_writer(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    def is_new(namespace: str | None, name: str) -> bool:
        own = commit._replace(job_namespace=namespace, job_name=name)
        return not any(each.kind in _WRITES for each in past.earlier(own, same=_JOB))

    def has_learnt() -> bool:
        return past.first_time(commit.table_id) <= commit.time - rule.learn

    if commit.kind not in _WRITES:
        return None
    if commit.job_name:
        if (
            is_new(commit.job_namespace, commit.job_name)
            and has_learnt()
            and _has_earlier_write(commit, past)
        ):
            return Outcome(f"{commit.job_name} wrote it for the first time")
        return None
    if commit.run_id:
        return undecided("its run names no job") if has_learnt() else None
    if past.first_time(commit.table_id, "run_id") < commit.time and has_learnt():
        for job in surroundings.possible_jobs(past.session, commit):
            if is_new(*job):
                return undecided(f"{job[1]}, which has not written it before, may have done so")
    return None


def _has_earlier_write(commit: CommitRow, past: PastCommits) -> bool:
    """A table's first write has no other writer to differ from."""
    return any(each.kind in _WRITES for each in past.earlier(commit))


def unknown_writer(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.run_id or commit.kind not in _WRITES or " " in (commit.candidates or ""):
        return None
    # Before its first known run, nothing says that the table's writers report theirs.
    if (known_since := past.first_time(commit.table_id, "run_id")) >= commit.time:
        return None
    since = max(known_since, commit.time - _ROUTINE_MILLIS)
    alike = past.earlier(commit, same=("run_id", "operation", "engine", "user_name"), since=since)
    if len(list(islice(alike, _ROUTINE_COMMITS))) == _ROUTINE_COMMITS:
        return None
    if jobs := surroundings.possible_jobs(past.session, commit):
        return undecided(f"it is not known whether {jobs[0][1]} made it")
    signs = ", ".join(filter(None, (commit.operation, commit.user_name, commit.engine)))
    return Outcome(f"no known run made this commit{f' ({signs})' if signs else ''}")


def lineage_break(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.renumbered:
        return Outcome("its rows lost their ids, so they cannot be traced past this commit")
    if commit.row_tracking == "enabled":
        is_unknown = commit.renumbered is None and commit.reason
        return undecided("its row ids were not compared", commit.reason) if is_unknown else None
    if commit.row_tracking is None:
        return None
    before = next(past.earlier(commit, known="row_tracking"), None)
    if before and before.row_tracking == "enabled":
        return Outcome(f"row tracking went from enabled to {commit.row_tracking}")
    return None


def breaking_schema(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    problems, columns = [], []
    for change in past.schema_changes(commit):
        if change.change not in _BREAKING:
            continue
        name = _name_before(change)
        readers = surroundings.readers(past.session, commit, name)
        if certain := sorted(job for job, is_certain in readers.items() if is_certain):
            read = f"{first_of(certain)} reads it"
        elif readers:
            read = f"{first_of(sorted(readers))} may read it"
        else:
            continue
        how = {"rename": f" to {change.after}", "type": f" from {change.before} to {change.after}"}
        problems.append(
            f"{name} was {_BREAKING[change.change]}{how.get(change.change, '')}, and {read}"
        )
        columns.append(name)
    if len(problems) > 1:
        problems[0] += f"; likewise {', '.join(columns[1:6])}{', ...' * (len(columns) > 6)}"
    return Outcome(problems[0], columns=tuple(columns)) if problems else None


def _name_before(change: SchemaChange) -> str:
    if change.change == "rename" and change.before and change.after:
        return change.column.removesuffix(change.after) + change.before
    return change.column


def unusual_size(rule: Rule, commit: CommitRow, past: PastCommits) -> Outcome | None:
    if commit.kind != "data":
        return None
    if (size := _size(commit)) is None:
        return undecided("its size is not known", commit.reason)

    def is_outside(low: int, high: int) -> bool:
        is_large = size > max(rule.factor * high, high + _FEW_ROWS_APART)
        return is_large or size < min(low / rule.factor, low - _FEW_ROWS_APART)

    earlier, sizes = _earlier_sizes(commit, past), list[int]()
    for each in islice(earlier, _SIZE_COMMITS):
        insort(sizes, each)
        if len(sizes) > 1 and not is_outside(sizes[1], sizes[-2]):
            return None
    if len(sizes) < _SIZE_COMMITS:
        return None
    # One catch-up after an outage must not widen the usual range for a week.
    ranked = sorted([*sizes, *earlier])
    extreme = len(ranked) // 100
    low, high = min(ranked[extreme], sizes[1]), max(ranked[-1 - extreme], sizes[-2])
    if not is_outside(low, high):
        return None
    whose = f"of {commit.job_name}" if commit.job_name else "with no known job"
    usual = f"{low:,} to {high:,}" if low < high else f"{high:,}"
    return Outcome(
        f"it changed {counted(size, 'row')}, and a {commit.operation or 'commit'} {whose} "
        f"usually changes {usual}"
    )


def _earlier_sizes(commit: CommitRow, past: PastCommits) -> Iterator[int]:
    """The sizes of the same job's commits in the last eight days, or else of its last ten."""
    count = 0
    for each in past.earlier(commit, same=_STEP, since=commit.time - _OLDEST_SIZE_MILLIS):
        if count >= _SIZE_COMMITS and each.time < commit.time - _SIZE_MILLIS:
            return
        if each.kind == "data" and (size := _size(each)) is not None:
            count += 1
            yield size


def _size(commit: CommitRow) -> int | None:
    if commit.inserted is None or commit.updated is None or commit.deleted is None:
        return None
    return commit.inserted + commit.updated + commit.deleted


CHECKS: dict[str, Check] = {
    "shrink": shrink,
    "append-only": append_only,
    "new-column-change": new_column_change,
    "new-writer": new_writer,
    "unknown-writer": unknown_writer,
    "lineage-break": lineage_break,
    "breaking-schema": breaking_schema,
    "unusual-size": unusual_size,
}
