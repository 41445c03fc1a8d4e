"""Turns findings into alerts, with all that their reader needs in order to act."""

import shlex
from collections.abc import Sequence
from functools import cache
from urllib.parse import urlencode

from rowline._core.times import from_millis
from rowline.facets.alerts import Alert, alert_id
from rowline.facets.names import path_of
from rowline.rules.rule import Finding
from rowline.store.alerting import fired
from rowline.store.names import job_key
from rowline.store.queries import nodes, surroundings
from rowline.store.records import Node
from rowline.store.session import Session

_NAMED_DOWNSTREAM = 10


class AlertBuilder:
    """Builds alerts. It looks each table up once, however many findings it has."""

    def __init__(self, session: Session, page_url: str | None) -> None:
        self._session, self._page_url = session, page_url
        self._node = cache(lambda key: nodes.load(session, [key], [key]).get(key))
        self._former_paths = cache(self._load_former_paths)
        self._downstream: dict[tuple[str, tuple[str, ...]], list[Node]] = {}

    def _load_former_paths(self, table_id: str) -> list[str]:
        names = (each for each in nodes.names_of(self._session, table_id) if not each.current)
        return [path for each in names if (path := path_of(each.namespace, each.name))]

    def id_of(self, finding: Finding) -> str:
        """The alert's id. It includes the location, as copies of a table share their twin ids."""
        rule, commit, outcome = finding
        table, state = self._table(finding), [] if outcome.is_decided else ["undecided"]
        paths = table.path or "", *self._former_paths(table.id)
        own, *former = (alert_id(rule.name, commit.twin_id, path, *state) for path in paths)
        # A table that has moved keeps the ids of the alerts that it had.
        return min(fired.known(self._session, former), default=own)

    def alert(self, finding: Finding) -> Alert:
        rule, commit, outcome = finding
        table, message = self._table(finding), outcome.message
        job = commit.job_name and self._node(job_key(commit.job_namespace or "", commit.job_name))
        is_late = rule.use == "late"
        may_have_run = outcome.is_decided and not (commit.run_id or is_late)
        if may_have_run and (jobs := surroundings.possible_jobs(self._session, commit)):
            message += f"; it may be the work of {' or '.join(name for _, name in jobs[:3])}"
        downstream = self._downstream_of(finding)
        place = {"table": table.id, "version": commit.version}
        return Alert(
            id=self.id_of(finding),
            rule=rule.name,
            status="fired" if outcome.is_decided else "undecided",
            table=table.name,
            path=table.path,
            version=commit.version,
            committed_at=from_millis(commit.time),
            run=commit.run_id,
            job=commit.job_name,
            message=message,
            rows_before=commit.rows_before,
            inserted=commit.inserted,
            updated=commit.updated,
            deleted=commit.deleted,
            owners=tuple(dict.fromkeys((*table.owners, *(job.owners if job else ())))),
            downstream=tuple(each.name for each in downstream[:_NAMED_DOWNSTREAM]),
            downstream_count=len(downstream),
            link=self._page_url and f"{self._page_url.rstrip('/')}/#/commit?{urlencode(place)}",
            command=shlex.join(["rowline", *_next_command(finding, table.path or table.name)]),
        )

    def _table(self, finding: Finding) -> Node:
        table = self._node(finding.commit.table_id)
        assert table
        return table

    def _downstream_of(self, finding: Finding) -> Sequence[Node]:
        commit, columns = finding.commit, finding.outcome.columns
        if (key := (commit.table_id, columns)) not in self._downstream:
            # A change of schema names its columns as they were before it.
            time = commit.time - (finding.rule.use == "breaking-schema")
            self._downstream[key] = surroundings.downstream(self._session, *key, time)
        return self._downstream[key]


def _next_command(finding: Finding, table: str) -> list[str]:
    rule, commit, outcome = finding
    if rule.use == "late":
        return ["upstream", table]
    if rule.use == "breaking-schema":
        return ["impact", table, f"--column={outcome.columns[0]}"]
    if rule.use == "lineage-break":
        return ["doctor", table]
    has_rows = outcome.is_decided and (commit.inserted or commit.updated or commit.deleted)
    span = ["--from", commit.version, "--to", commit.version]
    branch = ["--branch", commit.version] if commit.is_on_branch else []
    return ["changes" if has_rows else "log", table, *branch, *span]
