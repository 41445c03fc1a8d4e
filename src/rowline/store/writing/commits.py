"""Stores each commit, merged from all the reports of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

import msgspec

from rowline._core.text import hash_key
from rowline.facets.commit import Basis
from rowline.store.facts import Claim, CommitFacts, CommitMetadata, Counts
from rowline.store.reading.event import application_token, invocation_token, version_token
from rowline.store.session import Session
from rowline.store.times import BEGINNING
from rowline.store.writing.identity import anchor_id_of
from rowline.store.writing.operations import operation_token

decode_commit = msgspec.json.Decoder(CommitFacts).decode

_BASIS_RANKS = {basis: rank for rank, basis in enumerate(get_args(Basis))}


def _counts_rank(counts: Counts) -> tuple[object, ...]:
    numbers = counts.inserted, counts.updated, counts.deleted, counts.copied, counts.net_rows
    missing = numbers.count(None), counts.changed_columns is None, counts.rows_before is None
    return _BASIS_RANKS.get(counts.basis, len(_BASIS_RANKS)), missing, msgspec.json.encode(counts)


def _metadata_rank(metadata: CommitMetadata) -> tuple[object, ...]:
    encoded = msgspec.json.encode(metadata)
    return -len(encoded), encoded


def merge_reports(reports: Sequence[CommitFacts]) -> CommitFacts:
    """Merge reports: take the log's own time, the fullest metadata and the best-founded counts."""
    if len(reports) == 1:
        return reports[0]
    timed = min(reports, key=lambda each: (not each.exact_time, each.time, each.name_id))
    metadata = min((each.metadata for each in reports), key=_metadata_rank)
    # A report with fewer files was read from a Delta commit that was still being written.
    most = max((e.file_count for e in reports if e.file_count is not None), default=None)
    counts = min((e.counts for e in reports if e.file_count in (None, most)), key=_counts_rank)
    differ = any(e.has_other_times or (e.exact_time and e.time != timed.time) for e in reports)
    return CommitFacts(timed.name_id, timed.time, timed.exact_time, metadata, counts, most, differ)


def twin_id_of(commit: CommitFacts) -> str:
    """An id that is the same for a commit under whichever name it is reported."""
    return hash_key(commit.metadata.uuid or commit.name_id, commit.metadata.version)


def writer_tokens(metadata: CommitMetadata) -> tuple[str | None, ...]:
    """The tokens of the commit's stamp, application, job run and query, in that order."""
    others = (metadata.application, metadata.job_run, metadata.query)
    stamp = metadata.stamp and invocation_token(metadata.stamp)
    return stamp, *(each and application_token(each) for each in others)


def save(session: Session, new: Sequence[CommitFacts]) -> tuple[set[str], list[tuple[Claim, int]]]:
    """Returns the commits' twin ids, and a fork claim for each table whose copies have diverged."""
    reports = defaultdict(list)
    for commit in new:
        reports[twin_id_of(commit), commit.name_id].append(commit)
    twin_ids = {twin_id for twin_id, _ in reports}
    query = "SELECT twin_id, name_id, facts FROM store_commits WHERE twin_id IN :ids"
    replaced, of_copies = [], []
    for twin_id, name_id, facts in session.rows(query, ids=twin_ids):
        if (twin_id, name_id) in reports:
            reports[twin_id, name_id].append(decode_commit(facts))
            replaced.append((twin_id, name_id))
        else:
            of_copies.append((twin_id, decode_commit(facts)))
    commits = [(twin_id, merge_reports(each)) for (twin_id, _), each in reports.items()]
    delete(session, replaced)
    session.insert("store_commits", (_commit_row(*each) for each in commits))
    return twin_ids, _forks(commits + of_copies)


def delete(session: Session, keys: Iterable[tuple[str, str]]) -> None:
    """Each key is a twin id and the name under which the commit was reported."""
    query = "DELETE FROM store_commits WHERE twin_id = :twin AND name_id = :name"
    session.execute_many(query, [{"twin": twin, "name": name} for twin, name in keys])


def anchor_of(commit: CommitFacts) -> str:
    return anchor_id_of(commit.name_id, commit.metadata.uuid)


def _commit_row(twin_id: str, commit: CommitFacts) -> tuple[object, ...]:
    tokens = version_token(commit.metadata.version), *writer_tokens(commit.metadata)[1:]
    facts = msgspec.json.encode(commit).decode()
    return (
        twin_id,
        commit.name_id,
        anchor_of(commit),
        commit.time,
        *tokens,
        facts,
        operation_token(commit.metadata),
    )


def _forks(commits: Iterable[tuple[str, CommitFacts]]) -> list[tuple[Claim, int]]:
    """A copied table keeps its uuid. If one version has two commit times, the copies diverged.

    Every time that was ever reported counts, since a claim cannot be taken back.
    """
    by_twin_id = defaultdict(list)
    for twin_id, commit in commits:
        if commit.exact_time and "+" not in commit.metadata.version:
            by_twin_id[twin_id].append(commit)
    return [
        (Claim("fork", commit.name_id, None, commit.metadata.uuid), BEGINNING)
        for group in by_twin_id.values()
        if len(group) > 1 and any(x.has_other_times or x.time != group[0].time for x in group)
        for commit in group
    ]
