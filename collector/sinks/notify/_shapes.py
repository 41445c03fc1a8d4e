"""A message's words, and each receiver's JSON for them. Names go only where no markup is read."""

import html
import shlex
from collections.abc import Callable, Iterator
from typing import NamedTuple

from rowline._core.text import counted, printable
from rowline._core.times import display_time
from rowline.facets.alerts import Alert, Message, message_id
from rowline.facets.events import Json

# With these, a card stays under Teams' limit of 28 KB whatever the names are made of.
_LISTED_ALERTS = 10
_LINE_CHARACTERS = 500


class Text(NamedTuple):
    title: str
    lines: list[str]
    command: str | None
    link: str | None


def text_of(message: Message) -> Text:
    first = message.alerts[0]
    if message.total == 1:
        state = " (undecided)" if first.status == "undecided" else ""
        title, lines = f"{message.rule}{state}: {first.table}", list(_details(first))
        command, link = first.command, first.link
    else:
        title, lines = f"{message.rule}: {counted(message.total, 'alert')}", _flood(message)
        command, link = _listing(message), None
    # Half a command, or one with its characters escaped, would be another command.
    if command and (len(command) > 2 * _LINE_CHARACTERS or not command.isprintable()):
        command = None
    if link and not (link.startswith(("http://", "https://")) and len(link) < _LINE_CHARACTERS):
        link = None
    lines.append(f"Id: {message_id(message.alerts)}")
    return Text(_fitted(title), list(map(_fitted, lines)), command, link)


def _details(alert: Alert) -> Iterator[str]:
    yield alert.message
    counts = {"inserted": alert.inserted, "updated": alert.updated, "deleted": alert.deleted}
    rows = ", ".join(f"{'?' if n is None else format(n, ',')} {verb}" for verb, n in counts.items())
    before = "" if alert.rows_before is None else f", of {counted(alert.rows_before, 'row')}"
    yield f"Version {alert.version} at {display_time(alert.committed_at)}: {rows}{before}"
    yield f"Run: {alert.run}, of {alert.job or 'an unnamed job'}" if alert.run else "Run: not known"
    if alert.owners:
        yield f"Owners: {', '.join(alert.owners)}"
    more = alert.downstream_count - len(alert.downstream)
    fed = ", ".join(alert.downstream) + (f" and {more:,} more" if more > 0 else "")
    yield f"Downstream: {fed or 'nothing has been reported'}"


def _flood(message: Message) -> list[str]:
    """Each table gets a line before any gets a second, so that a noisy one hides no other."""
    firsts = {each.table: each for each in reversed(message.alerts)}
    listed = sorted(message.alerts, key=lambda each: firsts[each.table] is not each)
    lines = []
    for each in listed[:_LISTED_ALERTS]:
        job = f", by {each.job}" if each.job else ""
        lines.append(f"{each.table}, version {each.version}{job}: {each.message}")
    return lines + [f"and {message.total - len(lines):,} more"] * (message.total > len(lines))


def _listing(message: Message) -> str:
    since = min(each.committed_at for each in message.alerts)
    return shlex.join(["rowline", "alerts", f"--rule={message.rule}", "--since", f"{since:%FT%TZ}"])


def _fitted(line: str) -> str:
    line = printable(line[: _LINE_CHARACTERS + 1])
    return line if len(line) <= _LINE_CHARACTERS else line[: _LINE_CHARACTERS - 1] + "…"


def _json(message: Message) -> Json:
    """It has no field `text`, in which a chat service would read markup."""
    fields = {"id": message_id(message.alerts), "title": text_of(message).title}
    return fields | {"rule": message.rule, "total": message.total, "alerts": message.alerts}


def _slack(message: Message) -> Json:
    title, lines, command, link = text_of(message)
    words = [
        {"type": "text", "text": title, "style": {"bold": True}},
        {"type": "text", "text": "".join(f"\n{line}" for line in lines) + "\n"},
        *([{"type": "link", "url": link, "text": "Open the table"}] if link else []),
    ]
    parts = [{"type": "rich_text_section", "elements": words}]
    if command:
        parts.append(
            {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": command}]}
        )
    return {
        "text": html.escape(title, quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [{"type": "rich_text", "elements": parts}],
    }


def _teams(message: Message) -> Json:
    def line(text: str, **style: str) -> Json:
        # A TextBlock would read Markdown, and a TextRun does not.
        run = {"type": "TextRun", "text": text, **style}
        return {"type": "RichTextBlock", "spacing": "Small", "inlines": [run]}

    title, lines, command, link = text_of(message)
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": [
            line(title, weight="Bolder"),
            *map(line, lines),
            *([line(command, fontType="Monospace")] if command else []),
        ],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the table", "url": link}]
        if link
        else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


BODIES: dict[str, Callable[[Message], Json]] = {"json": _json, "slack": _slack, "teams": _teams}
