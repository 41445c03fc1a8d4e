"""Checks new commits against the rules as the store takes them, and fires each alert once.

It only reads while it checks, in a thread of its own, so no rule holds up delivery.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

import structlog
from msgspec.structs import replace

from rowline._core.address import Address
from rowline._core.times import DAY, MINUTE, from_millis
from rowline.facets.alerts import Alert, alert_id
from rowline.rules import messages
from rowline.rules.describing import AlertBuilder
from rowline.rules.evaluation import FAILED, PAGE_COMMITS, Evaluator
from rowline.rules.lateness import DueTimes
from rowline.rules.rule import Finding, Rule
from rowline.store.alerting import fired, unchecked
from rowline.store.alerting.unchecked import RuleProgress
from rowline.store.database import Database
from rowline.store.horizon import pruned_before
from rowline.store.queries import commit_rows, surroundings
from rowline.store.session import Session

ReadUntil = Callable[[str | None], int | None]
"""For a table's location, a time up to which all its commits have been queued, if one is known."""

_NOTE_CHECKED_MILLIS = 10 * MINUTE
_LIST_TABLES_MILLIS = MINUTE

log = structlog.get_logger()


class Monitor:
    """Runs the rules. It reads no clock: callers give it the time, in milliseconds."""

    def __init__(
        self, url: str, rules: Sequence[Rule], put: messages.Put, wait: int, now: int
    ) -> None:
        self.page_url: str | None = None
        self.progress: Mapping[str, RuleProgress] = {}
        self.evaluator = Evaluator(rules)
        self._database, self._put, self._wait = Database(Address(url)), put, wait
        self._rules, self._names = rules, [rule.name for rule in rules]
        self._started_at = self._noted_at = now
        # The store's newest serial at each check within the wait.
        self._marks: deque[tuple[int, int]] = deque()
        # For commits that were checked lately, the store's newest serial then.
        self._checked: dict[str, int] = {}
        self._due_times = DueTimes()
        self._timed_tables: list[tuple[Rule, str, str | None]] = []
        self._list_tables_at = now
        self._logged: set[tuple[str, str]] = set()

    def close(self) -> None:
        self._database.close()

    def switch_on(self) -> None:
        """Call it before the first event is delivered. A new rule fires for nothing earlier."""
        with self._database.writing() as session:
            unchecked.switch_on(session, self._names, self._started_at)
            self.progress = unchecked.progress(session, self._names)

    def note_arrivals(self, now: int) -> bool:
        """Start the wait of the commits that the store has taken. Returns whether any waits."""
        with self._database.reading() as session:
            self.progress = unchecked.progress(session, self._names)
            serial = unchecked.newest_serial(session)
            is_waiting = bool(self.progress and unchecked.listed(session, self._cursor, serial, 1))
        if self._marks and serial < self._marks[-1][1]:  # the store was replaced
            self._marks.clear()
            self._checked.clear()
        if len(self.progress) < len(self._names):
            self.switch_on()
        self._marks.append((now, serial))
        return is_waiting

    def check(self, now: int, read_until: ReadUntil, *, last: bool = False) -> int:
        """Check what has waited long enough, and return how many events that queued.

        The store must have every event that was queued by `now`. The `last` check takes every
        commit that has been noted, and leaves no alert to wait for a later message.
        """
        until = None
        while self._marks and (last or self._marks[0][0] <= now - self._wait):
            until = self._marks.popleft()[1]
        while until is not None and self._check_page(until, now):
            pass
        self._check_lateness(now, read_until)
        if last or now - self._noted_at >= _NOTE_CHECKED_MILLIS:
            with self._database.writing() as session:
                unchecked.note_checked(session, self._names, now)
            self._noted_at = now
        return messages.send(self._database, self._rules, self._put, now, flush=last)

    @property
    def _cursor(self) -> int:
        return min(each.checked_serial for each in self.progress.values())

    def _check_page(self, until: int, now: int) -> bool:
        """Returns whether there may be more."""
        with self._database.reading() as session:
            if not (listed := unchecked.listed(session, self._cursor, until, PAGE_COMMITS)):
                return False
            newest = unchecked.newest_serial(session)
            # A commit is listed again when its run arrives, which its first check has often seen.
            ids = [key for key, serial in listed.items() if serial > self._checked.get(key, -1)]
            findings = []
            for start in range(0, len(ids), 2 * PAGE_COMMITS):
                commits = commit_rows.by_id(session, ids[start : start + 2 * PAGE_COMMITS])
                findings += self.evaluator.findings(session, commits)
            findings = [x for x in findings if x.time >= self.progress[x.rule.name].since]
            alerts = self._new_alerts(session, findings, now)
        serial = max(listed.values())
        unknown = [each for each in findings if not each.outcome.is_decided]
        self._save(alerts, now, Counter(each.rule.name for each in unknown), serial)
        self._log_undecided(unknown)
        self._checked = {key: seen for key, seen in self._checked.items() if seen > serial}
        self._checked |= dict.fromkeys(ids if newest > serial else (), newest)
        return serial < until

    def _check_lateness(self, now: int, read_until: ReadUntil) -> None:
        if not any(rule.use == "late" for rule in self._rules):
            return
        with self._database.reading() as session:
            if now >= self._list_tables_at:
                self._list_tables(session)
                self._list_tables_at = now + _LIST_TABLES_MILLIS
            horizon = pruned_before(session)
            found = (
                self._due_times.late(session, rule, table_id, until, horizon)
                for rule, table_id, path in self._timed_tables
                if (until := read_until(path)) is not None
            )
            if not (late := list(filter(None, found))):
                return
            tables = surroundings.tables_with_commits(session)
            starts = unchecked.table_starts(session, {each.commit.table_id for each in late})
            findings = [
                each
                for each in late
                if tables[each.commit.table_id][1] is None
                if each.time >= max(horizon, starts[each.commit.table_id])
                if each.time >= self.progress[each.rule.name].since
            ]
            alerts = self._new_alerts(session, findings, now)
        if alerts:
            self._save(alerts, now, {}, None)

    def _list_tables(self, session: Session) -> None:
        tables = surroundings.tables_with_commits(session)
        live = [key for key, (_, dropped_at) in tables.items() if dropped_at is None]
        self._timed_tables = [
            (rule, table_id, tables[table_id][0])
            for table_id, rules in self.evaluator.rules_of(session, live).items()
            for rule in rules
            if rule.use == "late"
        ]

    def _new_alerts(
        self, session: Session, findings: Iterable[Finding], now: int
    ) -> dict[str, tuple[str, Alert]]:
        """By id, each with the id of its table."""
        builder, by_id = AlertBuilder(session, self.page_url), dict[str, Finding]()
        for each in findings:
            if each.outcome.is_decided or each.rule.alerts_if_undecided:
                by_id[builder.id_of(each)] = each
            elif each.outcome.message.startswith(FAILED):
                # Whoever relies on a rule must learn that it is broken, and once a day is enough.
                by_id.setdefault(alert_id(each.rule.name, FAILED, str(now // DAY)), each)
        known, time = fired.known(session, by_id), from_millis(now)
        return {
            key: (each.commit.table_id, replace(builder.alert(each), id=key, fired_at=time))
            for key, each in by_id.items()
            if key not in known
        }

    def _save(
        self,
        alerts: Mapping[str, tuple[str, Alert]],
        now: int,
        undecided: Mapping[str, int],
        serial: int | None,
    ) -> None:
        """The alerts and the rules' progress commit together."""
        with self._database.writing() as session:
            # Another process with the same rules may have been quicker.
            known = fired.known(session, alerts)
            new = [each for key, each in alerts.items() if key not in known]
            fired.save(session, new, now)
            counts = Counter(alert.rule for _, alert in new if alert.status == "fired")
            unchecked.add_counts(session, "fired", counts)
            unchecked.add_counts(session, "undecided", undecided)
            if serial is not None:
                unchecked.advance(session, self._names, serial)
            self.progress = {**self.progress, **unchecked.progress(session, self._names)}
        for _, alert in new[: messages.ALERTS_IN_AN_EVENT]:
            where = {"table": alert.table, "version": alert.version, "id": alert.id}
            log.warning("alert", rule=alert.rule, **where, reason=alert.message)

    def _log_undecided(self, findings: Iterable[Finding]) -> None:
        """Once for each rule and table, since the cause seldom goes away by itself."""
        for rule, commit, outcome in findings:
            if (rule.name, commit.table_id) not in self._logged:
                self._logged.add((rule.name, commit.table_id))
                where = {"table_id": commit.table_id, "version": commit.version}
                log.warning("rule_undecided", rule=rule.name, **where, reason=outcome.message)
