"""Applies rules to commits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache

from rowline._core.errors import RowlineError
from rowline.rules import conditions
from rowline.rules.ready_made import CHECKS
from rowline.rules.rule import Finding, Outcome, Rule, undecided
from rowline.store.queries import surroundings
from rowline.store.queries.commit_rows import CommitRow, PastCommits
from rowline.store.session import Session
from rowline.watch.rules import LabelMatcher, matches_any

PAGE_COMMITS = 1000
FAILED = "the rule failed"
_RULES_IN_A_QUERY = 100
_COUNTS = ("rows_before", "inserted", "updated", "deleted", "net_rows")


class Evaluator:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.failed: dict[str, RowlineError] = {}
        """By name, the rules whose conditions failed the last time that they ran."""
        self._covering = cache(self._rules_covering)

    def rules_of(self, session: Session, table_ids: Collection[str]) -> dict[str, tuple[Rule, ...]]:
        if not any(each.tables or each.exclude for each in self.rules):
            return dict.fromkeys(table_ids, tuple(self.rules))
        labels = surroundings.table_labels(session, table_ids)
        return {table_id: self._covering(own) for table_id, own in labels.items()}

    def unused_rules(self, session: Session, table_ids: Collection[str]) -> list[Rule]:
        """The rules that cover none of the tables, and so cannot fire."""
        used = set[Rule]().union(*self.rules_of(session, table_ids).values())
        return [rule for rule in self.rules if rule not in used]

    def _rules_covering(self, labels: tuple[str, ...]) -> tuple[Rule, ...]:
        def matches(patterns: Sequence[str]) -> bool:
            return any(matches_any(LabelMatcher(label), patterns) for label in labels)

        covering = (each for each in self.rules if not each.tables or matches(each.tables))
        return tuple(each for each in covering if not matches(each.exclude))

    def findings(self, session: Session, commits: Sequence[CommitRow]) -> list[Finding]:
        """Apply all rules but `late`. A condition that fails is undecided, and stops no other."""
        rules_of = self.rules_of(session, {each.table_id for each in commits})
        groups = defaultdict(list)
        for commit in commits:
            groups[rules_of[commit.table_id]].append(commit)
        found, past = [], PastCommits(session, commits)
        alone: dict[Rule, list[CommitRow]] = defaultdict(list)
        for rules, own in groups.items():
            for rule, check in ((each, CHECKS[each.use]) for each in rules if each.use in CHECKS):
                found += [
                    Finding(rule, c, outcome) for c in own if (outcome := check(rule, c, past))
                ]
            # A rule that may be at fault runs alone, and once for all its commits.
            apart = [each for each in rules if each in alone or each.name in self.failed]
            together = [each for each in rules if each.when and each not in apart]
            for start in range(0, len(together), _RULES_IN_A_QUERY):
                some = together[start : start + _RULES_IN_A_QUERY]
                try:
                    found += _findings(session, some, own)
                except RowlineError:
                    apart += some
            for rule in apart:
                alone[rule] += own
        for rule, own in alone.items():
            errors: list[RowlineError] = []
            found += _findings_alone(session, rule, own, errors)
            if errors:
                self.failed[rule.name] = errors[-1]
            else:
                self.failed.pop(rule.name, None)
        return found


def _findings_alone(
    session: Session, rule: Rule, commits: list[CommitRow], errors: list[RowlineError]
) -> Iterator[Finding]:
    """Apply one rule, and bisect the commits if it fails, as by dividing by zero on one."""
    if not (errors and isinstance(errors[-1], conditions.TooSlowError)):
        try:
            yield from _findings(session, [rule], commits)
            return
        except RowlineError as error:
            errors.append(error)
    if len(commits) == 1 or isinstance(errors[-1], conditions.TooSlowError):
        outcome = undecided(f"{FAILED}: {errors[-1]}")
        yield from (Finding(rule, commit, outcome) for commit in commits)
    else:
        yield from _findings_alone(session, rule, commits[: len(commits) // 2], errors)
        yield from _findings_alone(session, rule, commits[len(commits) // 2 :], errors)


def _findings(session: Session, rules: list[Rule], commits: list[CommitRow]) -> list[Finding]:
    by_id = {each.id: each for each in commits}
    return [
        Finding(rule, by_id[commit_id], _outcome(rule, by_id[commit_id], is_true=letter == "y"))
        for commit_id, letters in conditions.answers(session, rules, list(by_id))
        for rule, letter in zip(rules, letters, strict=True)
        if letter != "n"
    ]


def _outcome(rule: Rule, commit: CommitRow, *, is_true: bool) -> Outcome:
    condition = " ".join(str(rule.when).split())
    named = set(re.findall(r"\w+", condition.lower()))
    if is_true:
        counts = ((name, getattr(commit, name)) for name in _COUNTS if name in named)
        values = ", ".join(f"{name} = {count}" for name, count in counts if count is not None)
        return Outcome(f"{condition} ({values})" if values else condition)
    unknown = [name for name in commit._fields if name in named and getattr(commit, name) is None]
    what = f"{' and '.join(unknown)} {'is' if len(unknown) == 1 else 'are'} not known"
    reason = commit.reason if set(unknown) & set(_COUNTS) else None
    return undecided(what if unknown else "its condition is NULL", reason)
