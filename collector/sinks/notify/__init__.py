"""A destination of alerts: a webhook, Slack, Teams, or any service that Apprise knows."""

import logging
import re
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

from rowline._core.address import Address
from rowline._core.errors import (
    RejectedError,
    RowlineError,
    SinkError,
    UnavailableError,
    needs_extra,
)
from rowline._core.http import HttpClient
from rowline._core.http_replies import REPORTED_FAILURE, reports_failure
from rowline.collector.sinks import Checked
from rowline.collector.sinks.notify import _shapes
from rowline.facets.alerts import Message, message_id, read_message

_HTTP_OPTIONS = ("token_env", "token_file", "ca_file", "timeout")
_FORMAT_BY_HOST = {
    ".hooks.slack.com": "slack",
    ".logic.azure.com": "teams",
    ".api.powerplatform.com": "teams",
    ".webhook.office.com": "teams",
}


class NotifySink:
    """`notify:NAME?url_env=VARIABLE` takes the alerts of the rules that notify NAME."""

    def __init__(self, address: Address) -> None:
        self._name = unquote(address.path)
        chosen = address.option("format", choices=[*_shapes.BODIES, "apprise"])
        options = {key: value for key in _HTTP_OPTIONS if (value := address.option(key))}
        if not (self._name and (secret := address.secret("url"))):
            raise address.error("write notify:NAME?url_env=VARIABLE")
        url = secret.reveal()
        self._format = chosen or _format_of(url)
        self._target: _Webhook | _Apprise
        try:
            if self._format == "apprise":
                self._target = _Apprise(url)
            else:
                self._target = _Webhook(url, self._format, {"name": address.name, **options})
        except RowlineError as error:
            raise address.error(str(error).removeprefix(f"{address.name}: ")) from None

    def wants(self, event: bytes) -> bool:
        try:
            return self._message(event) is not None
        except RejectedError:
            return True  # so that it becomes a dead letter, and is not passed over in silence

    def send(self, event: bytes) -> None:
        if message := self._message(event):
            self._target.send(message)

    def _message(self, event: bytes) -> Message | None:
        message = read_message(event)
        return message if message and self._name in message.notify else None

    def check(self) -> Checked:
        """Nothing is posted, since people would see it."""
        return Checked(
            f"its URL is set, and its format is {self._format}", "that it takes messages"
        )

    def close(self) -> None:
        self._target.close()


def _format_of(url: str) -> str:
    scheme, _, rest = url.lower().partition("://")
    if rest and scheme not in ("http", "https"):
        return "apprise"
    host = "." + rest.partition("/")[0].partition(":")[0]
    return next((name for end, name in _FORMAT_BY_HOST.items() if host.endswith(end)), "json")


class _Webhook:
    def __init__(self, url: str, shape: str, options: dict[str, str]) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not url.isprintable() or " " in url:
            raise RowlineError("its URL must be one word that begins with http:// or https://")
        path = parts.path.rstrip("/")
        query = urlencode(options, quote_via=quote)
        self._client = HttpClient(Address(f"{parts.scheme}://{parts.netloc}{path}?{query}"))
        ending = parts.path.removeprefix(path) if parts.path else "/"
        self._rest = f"{ending}?{parts.query}" if parts.query else ending
        self._body = _shapes.BODIES[shape]

    def send(self, message: Message) -> None:
        body = msgspec.json.encode(self._body(message))
        try:
            reply = self._client.post(
                self._rest, body, {"Idempotency-Key": message_id(message.alerts)}
            )
        except UnavailableError:
            raise
        except SinkError as failure:
            # A reply may quote the URL, which is a secret.
            reason = f"HTTP {failure.status}" if failure.status else str(failure)
            # Telling a poison event from an outage takes a canary, which people would see twice.
            kind = RejectedError if isinstance(failure, RejectedError) else UnavailableError
            raise kind(reason) from None
        if reports_failure(reply):
            raise UnavailableError(REPORTED_FAILURE)

    def close(self) -> None:
        self._client.close()


class _Apprise:
    def __init__(self, url: str) -> None:
        if not find_spec("apprise"):
            raise RowlineError(needs_extra("a URL that is not http or https", "apprise"))
        import apprise

        # Its log quotes URLs and replies, which may hold secrets.
        logging.getLogger("apprise").propagate = False
        self._services: Any = apprise.Apprise()
        if not self._services.add(url):
            raise RowlineError("Apprise does not know its URL; check the scheme and its parts")

    def send(self, message: Message) -> None:
        text = _shapes.text_of(message)
        body = "\n".join(filter(None, (*text.lines, text.command, text.link)))
        # Some services read mentions and links in plain text. A space of no width stops that.
        body, title = (re.sub(r"@|\](?=\()", "\\g<0>\u200b", each) for each in (body, text.title))
        if not self._services.notify(body, title, notify_type="warning", body_format="text"):
            raise UnavailableError(
                "Apprise could not send it; try the URL with `apprise -vv -b test`"
            )

    def close(self) -> None:
        pass
