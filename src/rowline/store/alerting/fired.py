"""The alerts that have fired, and the messages that carry them to the queue.

An alert's id is its key here, which is what makes it fire once. A message is saved with its
event before that is queued, so a crash can only repeat the same bytes.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec

from rowline._core.times import to_millis
from rowline.facets.alerts import Alert
from rowline.store.session import Session

_decode = msgspec.json.Decoder(Alert).decode


class RecentMessages(NamedTuple):
    single: int
    folded: int


def known(session: Session, ids: Collection[str]) -> set[str]:
    query = "SELECT id FROM store_alerts WHERE id IN :ids"
    return set(session.values(query, ids=ids)) if ids else set()


def save(session: Session, alerts: Iterable[tuple[str, Alert]], time: int) -> None:
    """Each alert comes with the id of its table."""
    rows = (
        (x.id, x.rule, time, table_id, to_millis(x.committed_at), _encode(x), None)
        for table_id, x in alerts
    )
    session.insert("store_alerts", rows)


def _encode(alert: Alert) -> str:
    return msgspec.json.encode(alert).decode()


def of_rules(
    session: Session, names: Collection[str], table_id: str | None, since: int
) -> list[Alert]:
    query = "SELECT record FROM store_alerts WHERE rule IN :names AND time >= :since"
    query += " AND table_id = :table" if table_id else ""
    return list(map(_decode, session.values(query, names=names, since=since, table=table_id)))


def unsent_counts(session: Session) -> dict[str, int]:
    """By rule, the alerts that are in no message yet."""
    query = "SELECT rule, count(*) FROM store_alerts WHERE message_id IS NULL GROUP BY rule"
    return dict(session.rows(query))


def unsent(session: Session, rule: str, most: int) -> list[Alert]:
    query = """SELECT record FROM store_alerts WHERE rule = :rule AND message_id IS NULL
        ORDER BY time, id LIMIT :most"""
    return list(map(_decode, session.values(query, rule=rule, most=most)))


def recent_messages(session: Session, rule: str, since: int) -> RecentMessages:
    query = "SELECT folded FROM store_messages WHERE rule = :rule AND made_at > :since"
    found = session.values(query, rule=rule, since=since)
    return RecentMessages(len(found) - sum(found), sum(found))


def save_message(
    session: Session,
    message_id: str,
    alerts: Sequence[Alert],
    event: bytes,
    time: int,
    folded: bool,
) -> None:
    session.insert("store_messages", [(message_id, alerts[0].rule, time, folded, event.decode())])
    query = "UPDATE store_alerts SET message_id = :message WHERE id IN :ids"
    session.rows(query, message=message_id, ids=[each.id for each in alerts])


def unqueued(session: Session, rules: Collection[str], most: int) -> dict[str, bytes]:
    """By message id, the events that the queue may not have. Other rules' are another process's."""
    query = """SELECT id, event FROM store_messages WHERE event IS NOT NULL AND rule IN :rules
        ORDER BY made_at LIMIT :most"""
    return {key: event.encode() for key, event in session.rows(query, rules=rules, most=most)}


def mark_queued(session: Session, message_ids: Collection[str]) -> None:
    session.rows("UPDATE store_messages SET event = NULL WHERE id IN :ids", ids=message_ids)


def prune(session: Session, horizon: int) -> None:
    """Rules fire for nothing in pruned time, so these ids cannot come again."""
    session.rows(
        """DELETE FROM store_alerts
        WHERE fired_at < :horizon AND time < :horizon AND message_id IS NOT NULL""",
        horizon=horizon,
    )
    query = "DELETE FROM store_messages WHERE made_at < :horizon AND event IS NULL"
    session.rows(query, horizon=horizon)
