"""What rules say of past commits, whether or not they were switched on then."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rowline._core.errors import RowlineError
from rowline.facets.alerts import Alert
from rowline.rules import conditions, lateness
from rowline.rules.describing import AlertBuilder
from rowline.rules.evaluation import PAGE_COMMITS, Evaluator
from rowline.rules.rule import Finding, Rule
from rowline.store.alerting import fired
from rowline.store.horizon import pruned_before
from rowline.store.queries import commit_rows, surroundings
from rowline.store.queries.commit_rows import CommitRow
from rowline.store.session import Session


class Backtest:
    """Runs rules over past commits, within one transaction. It stores and sends nothing."""

    def __init__(self, session: Session, rules: Sequence[Rule], page_url: str | None) -> None:
        self._session, self._evaluator = session, Evaluator(rules)
        self._builder = AlertBuilder(session, page_url)
        for rule in (each for each in rules if each.when):
            conditions.refuse_bad_condition(session, rule)

    def of_commits(self, commits: Sequence[CommitRow]) -> list[Alert]:
        return _in_order(list(map(self._builder.alert, self._findings(commits))))

    def of_history(self, table_id: str | None, since: int, now: int) -> list[Alert]:
        """The alerts that the rules give now, and those raised earlier that no longer hold."""
        findings = self._of_tables(table_id, since, now)
        found = {each.id: each for each in map(self._builder.alert, findings)}
        names = [rule.name for rule in self._evaluator.rules]
        for raised in fired.of_rules(self._session, names, table_id, since):
            found[raised.id] = replace(found.get(raised.id, raised), fired_at=raised.fired_at)
        return _in_order(list(found.values()))

    def require_rules_for(self, table_ids: Sequence[str]) -> list[Rule]:
        """Raise if no rule covers any of the tables. Returns the rules that cover none."""
        unused = self._evaluator.unused_rules(self._session, table_ids)
        if len(unused) == len(self._evaluator.rules):
            which = "any table that has commits" if len(set(table_ids)) > 1 else "the table"
            raise RowlineError(f"no rule covers {which}; check their tables and exclude")
        return unused

    def _of_tables(self, only: str | None, since: int, now: int) -> Iterator[Finding]:
        session, horizon = self._session, pruned_before(self._session)
        tables = surroundings.tables_with_commits(session)
        chosen = [key for key in tables if only in (None, key)]
        waiting: list[CommitRow] = []
        for table_id, rules in self._evaluator.rules_of(session, chosen).items():
            start = max(since, horizon)
            for page in (
                commit_rows.of_table(session, table_id, start, PAGE_COMMITS) if rules else ()
            ):
                if len(waiting := waiting + page) >= PAGE_COMMITS:
                    yield from self._findings(waiting)
                    waiting = []
            until = min(now, tables[table_id][1] or now)
            for rule in (each for each in rules if each.use == "late"):
                yield from lateness.in_history(session, rule, table_id, start, until, horizon)
        yield from self._findings(waiting)

    def _findings(self, commits: Sequence[CommitRow]) -> list[Finding]:
        found = self._evaluator.findings(self._session, commits)
        for rule in self._evaluator.rules:
            if isinstance(error := self._evaluator.failed.get(rule.name), conditions.TooSlowError):
                raise RowlineError(f"{rule.origin}: {rule.name} is too slow: {error}")
        return found


def _in_order(alerts: list[Alert]) -> list[Alert]:
    return sorted(alerts, key=lambda each: (each.committed_at, each.table, each.version, each.rule))
