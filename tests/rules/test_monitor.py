"""The running monitor, on a clock that the test moves: what fires, when, and how often."""

import json
import random
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from rowline import RowlineError
from rowline._core.times import now_millis, to_millis
from rowline.facets.alerts import read_message
from rowline.rules.monitor import Monitor
from rowline.rules.reading import read_rules
from rowline.service.alerting import Alerting
from rowline.service.options import CollectorOptions
from rowline.store.pruning.prune import Pruning
from support.lineage import DAY, add, at, commit, event, run, run_id, table, views
from support.rules import alerts_of, counted, settings_of
from support.schemas import validate

HOUR, WAIT = 3600, 30
DELETES = "rules: [{name: deletes, when: deleted > 0, notify: ops}]\nnotify: {ops: {url_env: A}}"
SLOW = "(WITH RECURSIVE n(i) AS (SELECT deleted UNION ALL SELECT i FROM n) SELECT count(*) FROM n)"


class Running:
    """Times are seconds after EPOCH. `events` are those that reached the queue."""

    def __init__(self, store, folder, stack):
        self.store, self._folder, self._stack = store, folder, stack
        self.events, self.put = [], lambda events: self.events.extend(events)

    def start(self, text, time=0):
        rules = read_rules(settings_of(self._folder, text)).rules
        monitor = Monitor(self.store.url, rules, lambda e: self.put(e), WAIT * 1000, millis(time))
        self.monitor = self._stack.enter_context(closing(monitor))
        monitor.switch_on()
        return monitor

    def tick(self, time, *batches, **options):
        """The alerts that this check queued."""
        add(self.store, *batches)
        before = len(self.events)
        self.monitor.note_arrivals(millis(time))
        self.monitor.check(millis(time), lambda _: millis(time), **options)
        return [alert for each in self.events[before:] for alert in read_message(each).alerts]

    def settle(self, time, *batches):
        """The versions that fire within one wait."""
        return [each.version for each in self.tick(time, *batches) + self.tick(time + WAIT)]


def millis(time):
    return to_millis(at(time))


@pytest.fixture
def running(store, tmp_path):
    with ExitStack() as stack:
        yield Running(store, tmp_path, stack)


def delete(version, time, name="/t"):
    return counted(name, version, time, deleted=400)


def test_an_alert_waits_for_its_run_and_says_what_to_do(running, store):
    running.start(DELETES).page_url = "https://lineage.example/"
    owned = {"ownership": {"owners": [{"name": "crm"}]}}
    report = run("report", 0, [table("/t", **owned)], ["/out"]) + run("chart", 1, ["/out"], ["/bi"])
    assert running.tick(100, report, delete(7, 99)) == running.tick(129) == []
    owner = {"ownership": {"owners": [{"name": "ada"}]}}
    cleanup = run("cleanup", 90, [], [table("/t", version=7)], end=129, job_facets=owner)
    [alert] = running.tick(130, cleanup)
    assert (alert.table, alert.version, alert.deleted, alert.rows_before) == ("t", "7", 400, 1000)
    assert (alert.run, alert.job) == (run_id("cleanup@90"), "cleanup")
    assert (alert.owners, alert.downstream) == (("crm", "ada"), ("out", "bi"))
    place = f"table={store.describe('t').node.id}&version={alert.version}"
    assert alert.link == f"https://lineage.example/#/commit?{place}"
    assert alert.command == "rowline changes s3://lake/t --from 7 --to 7"
    assert running.settle(200) == []


def test_the_event_is_a_standard_assertion_and_adds_no_lineage(running, store):
    running.start(DELETES)
    running.settle(100, delete(7, 99))
    [sent] = map(json.loads, running.events)
    validate(sent)
    [dataset] = sent["inputs"]
    [assertion] = dataset["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert (dataset["namespace"], dataset["name"]) == ("s3://lake", "t")
    assert (assertion["success"], assertion["content"]) == (False, "deleted > 0")
    before = views(store)
    add(store, running.events)
    assert views(store) == before and store.jobs() == []


def test_it_fires_once_across_restarts_duplicates_rebuilds_and_new_names(running, store):
    running.start(DELETES)
    running.tick(100, delete(1, 99))
    running.start(DELETES, 110)
    assert running.settle(110) == ["1"]
    running.start(DELETES, 150)
    again = counted("/t", 1, 99, deleted=400, rows={"copied": 0})
    store.rebuild()
    late_run = run("cleanup", 90, [], [table("/t", version=1, also=["shop.t"])], end=160)
    assert running.settle(160, delete(1, 99), again, late_run) == []
    assert running.monitor.progress["deletes"].fired == 1


def test_a_crash_before_the_queue_has_it_repeats_the_same_bytes(running):
    def crash(events):
        running.events.extend(events)
        raise RowlineError("killed")

    running.start(DELETES)
    working, running.put = running.put, crash
    with pytest.raises(RowlineError):
        running.settle(100, delete(1, 99))
    running.put = working
    running.start(DELETES, 500)
    assert running.settle(500) == ["1"] and running.settle(600) == []
    assert running.events[0] == running.events[1]


def test_old_history_notifies_nobody_and_an_outage_loses_nothing(running):
    """Nor does the history of a table that is added later, or that before a rule was added."""
    add(running.store, delete(1, DAY))
    running.start(DELETES, 2 * DAY)
    assert running.settle(2 * DAY, delete(2, DAY + 1), delete(1, DAY, "/u")) == []
    running.settle(9 * DAY)
    added = delete(5, 5 * DAY, "/added") + delete(6, 9 * DAY + 50, "/added")
    assert running.settle(9 * DAY + 100, added) == ["6"]
    running.start(DELETES.replace("}]", "}, shrink]"), 12 * DAY)
    in_outage = delete(3, 10 * DAY) + delete(8, 11 * DAY, "/made_in_outage")
    assert running.settle(12 * DAY, in_outage) == ["3", "8"]


def test_a_commit_is_checked_again_when_its_run_comes_after_the_wait(running):
    running.start("rules: [{name: stray, when: job_name = 'stray'}, unknown-writer]")
    known = run("load", 0, [], [table("/t", version=1)]) + delete(1, 5)
    under_way = [event("START", 50, "stray", "stray", [], ["/t"])]
    assert running.settle(100, known, under_way, delete(2, 99)) == []
    assert running.monitor.progress["stray"].undecided == 1
    running.tick(HOUR, [event("COMPLETE", HOUR, "stray", "stray", [], ["/t"])])
    assert [(each.rule, each.job) for each in running.tick(HOUR + WAIT)] == [("stray", "stray")]


def test_an_undecided_commit_alerts_only_if_the_rule_says_so(running, logs):
    running.start("rules: [shrink, {name: strict, use: shrink, undecided: alert}]")
    running.tick(100, counted("/t", 1, 99, None, deleted=5))
    assert [(each.rule, each.status) for each in running.tick(130)] == [("strict", "undecided")]
    assert [each["rule"] for each in logs if each["event"] == "rule_undecided"] == [
        "shrink",
        "strict",
    ]
    assert [each.undecided for each in running.monitor.progress.values()] == [1, 1]


def test_a_flood_is_folded_and_no_alert_is_lost(running):
    def messages():
        found = [read_message(each) for each in running.events]
        running.events.clear()
        return [(each.total, len(each.alerts), each.notify) for each in found]

    running.start(DELETES)
    running.settle(100, *(delete(n, 99) for n in range(3)))
    assert messages() == [(1, 1, ("ops",))] * 3
    assert len(running.settle(140, [e for n in range(3, 253) for e in delete(n, 139)])) == 250
    assert sorted(messages()) == [(50, 50, ()), (250, 200, ("ops",))]
    assert running.settle(200, delete(300, 199), delete(301, 199)) == running.tick(469) == []
    assert len(running.tick(470)) == 2


def test_a_slow_rule_has_a_deadline_and_the_others_still_fire(running):
    slow = f"{{name: slow, timeout: 0.2s, when: '{SLOW} > 0'}}"
    running.start(f"rules: [{slow}, {{name: deletes, when: deleted > 0}}]")
    running.tick(100, delete(1, 98), delete(2, 99))
    found = [(each.rule, each.status, each.message[:41]) for each in running.tick(130)]
    assert sorted(found) == [
        *[("deletes", "fired", "deleted > 0 (deleted = 400)")] * 2,
        ("slow", "undecided", "the rule failed: it took longer than its "),
    ]
    assert running.monitor.evaluator.failed.keys() == {"slow"}
    running.tick(200, delete(3, 199))
    assert [each.rule for each in running.tick(230)] == ["deletes"]


def test_a_condition_that_fails_on_one_commit_still_judges_the_rest(running):
    """The absolute value of the lowest integer overflows in both databases."""
    running.start("rules: [{name: odd, when: abs(-9223372036854775807 - updated) > 0}]")
    running.tick(100, *(counted("/t", n, 90 + n, updated=int(n == 2)) for n in range(4)))
    found = {each.version: each.status for each in running.tick(130)}
    assert found == {"0": "fired", "1": "fired", "2": "undecided", "3": "fired"}


def test_a_late_table_fires_once_and_not_while_its_watcher_is_behind(running):
    add(running.store, counted("/long_dead", 1, -DAY), counted("/t", 1, -60))
    monitor = running.start("rules: [{name: late, after: 1h}]")
    assert running.tick(HOUR - 61) == []
    assert monitor.check(millis(2 * HOUR), lambda _: millis(HOUR - 61)) == 0
    assert [each.table for each in running.tick(2 * HOUR)] == ["t"]
    running.start("rules: [{name: late, after: 1h}]", 3 * HOUR)
    assert running.tick(3 * HOUR) == running.tick(4 * HOUR, counted("/t", 2, 4 * HOUR)) == []
    assert [each.version for each in running.tick(5 * HOUR + 1)] == ["2"]


@pytest.mark.parametrize(("seconds_over", "alerts"), [(200, 0), (400, 1)])
def test_late_allows_for_another_watchers_idle_pause(store, tmp_path, seconds_over, alerts):
    rules = read_rules(settings_of(tmp_path, "rules: [{name: late, after: 1h}]")).rules
    written = (now_millis() - millis(0)) // 1000 - HOUR - seconds_over
    add(store, counted("/t", 1, written))
    with closing(Monitor(store.url, rules, print, 0, millis(written))) as earlier:
        earlier.switch_on()
    collector = SimpleNamespace(put=len, await_delivery=lambda *_, **__: True)
    alerting = Alerting(store.url, rules, CollectorOptions(alert_wait=0), collector, None)
    with closing(alerting):
        assert alerting.once(threading.Event()) == alerts


def test_two_processes_with_one_store_fire_once_and_keep_their_own_rules(running):
    both, other = running.start(DELETES), running.start(DELETES.replace("}]", "}, shrink]"))
    add(running.store, delete(1, 99))
    for running.monitor in (both, other):
        running.settle(100)
    assert [read_message(each).rule for each in running.events] == ["deletes", "shrink"]


def test_pruning_forgets_old_alerts_and_fires_none_again(running, store):
    running.start(DELETES.replace("}]", "}, {name: late, after: 1d}]"))
    running.settle(100, delete(1, 99), delete(1, 99, "/u"))
    assert len(running.tick(2 * DAY)) == 2
    running.settle(9 * DAY, running.events, counted("/t", 2, 9 * DAY))
    Pruning(store.url).run(millis(8 * DAY))
    for name in ("alerts", "messages", "unchecked"):
        assert store.sql(f"SELECT count(*) FROM store_{name}").rows == [(0,)]
    assert running.settle(9 * DAY + HOUR, counted("/u", 1, 99, deleted=400, operation="X")) == []


def test_any_order_of_arrival_within_the_wait_fires_what_history_lists(running, store, tmp_path):
    chance, events = random.Random(0), []
    for n in range(40):
        name, job, time = f"/t{n % 2}", chance.choice(["a", "a", "a", "b", None]), 10 + 100 * n
        events += counted(name, n // 2, time, deleted=chance.choice([0, 0, 0, 400]), operation=job)
        events += run(job, time - 5, [], [table(name, version=n // 2)]) if job else []
    events += chance.sample(events, 30)
    chance.shuffle(events)
    text = """rules: [shrink, unknown-writer, {name: new-writer, learn: 0},
        {name: b, when: job_name = 'b'}]"""
    running.start(text)
    for n in range(0, len(events), 10):
        assert running.tick(5000 + n / 10, events[n : n + 10]) == []
    raised = running.tick(5030) + running.tick(5060, last=True)
    listed = [each for each in alerts_of(store, tmp_path, text) if each.status == "fired"]
    assert sorted((e.id, e.run) for e in raised) == sorted((e.id, e.run) for e in listed)
    assert len({each.rule for each in listed}) == 4 and all(each.fired_at for each in listed)


def test_a_table_that_has_moved_does_not_fire_again(running):
    def commits(name):
        return commit(name, 1, 99, rows={"basis": "files", "deleted": 400})

    running.start(DELETES)
    assert running.settle(100, commits("/a")) == ["1"]
    move = run("move", 500, [], [table("/b", change="RENAME", was="/a")])
    assert running.settle(1000, move, commits("/b")) == []


def test_a_process_with_other_rules_leaves_an_alert_to_its_owner(running):
    def full(events):
        raise RowlineError("the queue is full")

    other, own = running.start("rules: [lineage-break]"), running.start(DELETES)
    working, running.put = running.put, full
    with pytest.raises(RowlineError):
        running.settle(100, delete(1, 99))
    running.put, running.monitor = working, other
    assert running.tick(200) == []
    running.monitor = own
    assert [each.version for each in running.tick(201)] == ["1"]
