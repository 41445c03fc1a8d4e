"""Queues fired alerts: one in each event, or folded into one message if many come at once."""

from collections.abc import Callable, Sequence

from rowline._core.times import MINUTE
from rowline.facets.alerts import Message, alert_event, message_id
from rowline.rules.rule import Rule
from rowline.store.alerting import fired
from rowline.store.database import Database
from rowline.store.session import Session

Put = Callable[[Sequence[bytes]], object]
"""Returns once the events are durable."""

SINGLE_MESSAGES, WINDOW = 5, 5 * MINUTE
"""Within a window, a rule sends this many alerts singly, and then the rest in one message."""
ALERTS_IN_AN_EVENT = 200
_EVENTS_AT_ONCE = 50


def send(database: Database, rules: Sequence[Rule], put: Put, now: int, *, flush: bool) -> int:
    """Returns how many events were queued. With `flush`, no alert waits for a later message."""
    names = [rule.name for rule in rules]
    with database.reading() as session:
        is_due = any(_plan(session, rules, now, flush))
        events = fired.unqueued(session, names, _EVENTS_AT_ONCE)
    if is_due:
        with database.writing() as session:
            # Another process may have made the messages meanwhile.
            for rule, total, folded in _plan(session, rules, now, flush):
                _make_messages(session, rule, total, now, folded=folded)
            events = fired.unqueued(session, names, _EVENTS_AT_ONCE)
    count = 0
    while events:
        put(list(events.values()))
        count += len(events)
        with database.writing() as session:
            fired.mark_queued(session, events)
            events = fired.unqueued(session, names, _EVENTS_AT_ONCE)
    return count


def _plan(
    session: Session, rules: Sequence[Rule], now: int, flush: bool
) -> list[tuple[Rule, int, bool]]:
    """Each rule whose alerts go now, how many it has, and whether they are folded."""
    counts, plan = fired.unsent_counts(session), []
    for rule in (each for each in rules if each.name in counts):
        recent, total = fired.recent_messages(session, rule.name, now - WINDOW), counts[rule.name]
        if not recent.folded and recent.single + total <= SINGLE_MESSAGES:
            plan.append((rule, total, False))
        elif flush or not recent.folded:
            plan.append((rule, total, True))
    return plan


def _make_messages(session: Session, rule: Rule, total: int, now: int, *, folded: bool) -> None:
    notify = tuple(rule.notify)
    while alerts := fired.unsent(session, rule.name, ALERTS_IN_AN_EVENT if folded else 1):
        count = total if folded and notify else len(alerts)
        message = Message(rule=rule.name, notify=notify, total=count, alerts=tuple(alerts))
        event = alert_event(message, rule.when)
        fired.save_message(session, message_id(alerts), alerts, event, now, folded)
        # The further events of a flood are only for catalogs.
        notify = () if folded else notify
