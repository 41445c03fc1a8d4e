"""Destinations of alerts, against a receiver on loopback. No real Slack or Teams is reached."""

import json
from contextlib import closing

import pytest

from rowline import RowlineError
from rowline._core.address import Address
from rowline.collector.sinks import RejectedError, UnavailableError, open_sink
from rowline.facets.alerts import Alert, Message, alert_event, alert_id
from support.lineage import NASTY, at

MARKUP = (*NASTY, "<!channel> *bold* <https://evil.example|here>", "[here](https://evil.example)")


def sent(*names, total=None, notify=("ops",)):
    """An event with an alert for each name, which stands for its table, its job and all else."""
    alerts = [
        Alert(
            id=alert_id(str(n)),
            rule="shrink",
            status="fired",
            table=name,
            version="7",
            committed_at=at(0),
            run="r-1",
            job=name,
            message=name,
            deleted=1200,
            owners=(name,),
            downstream=(name,),
            downstream_count=3,
            link="https://lineage.example/#/table?id=1",
            command="rowline changes /t",
        )
        for n, name in enumerate(names)
    ]
    message = Message(rule="shrink", notify=notify, total=total or len(names), alerts=alerts)
    return alert_event(message, None)


@pytest.fixture
def post(endpoint, monkeypatch):
    def post(event, options="", url=None):
        monkeypatch.setenv("HOOK", url or f"{endpoint.url}/hook/s3cret/?sig=a%2Fs3cret")
        with closing(open_sink(Address(f"notify:ops?url_env=HOOK{options}"))) as sink:
            sink.send(event)
        return json.loads(endpoint.events[-1]) if endpoint.events else None

    return post


def test_a_webhook_gets_the_alert_at_its_exact_url(post, endpoint):
    body = post(sent("orders"))
    [request] = endpoint.requests
    assert request.path == "/hook/s3cret/?sig=a%2Fs3cret"
    assert request.headers["Idempotency-Key"] == body["id"] == body["alerts"][0]["id"]
    assert (body["title"], body["alerts"][0]["deleted"]) == ("shrink: orders", 1200)
    assert body["alerts"][0]["inserted"] is None


def test_other_events_and_other_destinations_alerts_are_not_sent(post):
    assert post(sent("orders", notify=("finance",))) is None
    assert post(b'{"job": {"name": "rowline_alerts"}, "run": {"facets": {"x": NaN}}}') is None


@pytest.mark.parametrize("name", MARKUP)
def test_names_stand_only_where_slack_reads_no_markup(post, name):
    body = post(sent(name), "&format=slack")
    assert body["mrkdwn"] is False and not set("<>") & set(body["text"])
    [block] = body["blocks"]
    elements = [each for part in block["elements"] for each in part["elements"]]
    assert block["type"] == "rich_text"
    assert [each["type"] for each in elements] == ["text", "text", "link", "text"]
    assert elements[0]["text"] == "shrink: " + name.replace("\x1b", "\\x1b")
    assert "? inserted, ? updated, 1,200 deleted" in elements[1]["text"]
    assert elements[2]["url"] == "https://lineage.example/#/table?id=1"


@pytest.mark.parametrize("name", MARKUP)
def test_names_stand_only_where_teams_reads_no_markup(post, name):
    [attachment] = post(sent(name), "&format=teams")["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    blocks = attachment["content"]["body"]
    kinds = {(block["type"], each["type"]) for block in blocks for each in block["inlines"]}
    assert kinds == {("RichTextBlock", "TextRun")}
    assert blocks[0]["inlines"][0]["text"] == "shrink: " + name.replace("\x1b", "\\x1b")


def test_a_flood_names_each_table_first_and_fits_a_card(post, endpoint):
    body = post(sent(*["noisy"] * 50, "quiet", total=900), "&format=slack")
    words, command = (part["elements"] for part in body["blocks"][0]["elements"])
    lines = words[1]["text"].split("\n")
    assert (words[0]["text"], lines[2][:5], lines[11]) == (
        "shrink: 900 alerts",
        "quiet",
        "and 890 more",
    )
    assert command[0]["text"] == "rowline alerts --rule=shrink --since 2026-03-01T00:00:00Z"
    for count in (1, 200):
        post(sent(*["\U0001f600" * 5000] * count), "&format=teams")
        assert len(endpoint.events[-1]) < 28_000


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, RejectedError), *((n, UnavailableError) for n in (None, 302, 404, 429, 500))],
)
def test_only_a_refusal_gives_up_and_no_failure_shows_the_url(post, endpoint, status, kind):
    endpoint.answer = lambda request: status and (status, {}, request.path.encode())
    with pytest.raises(kind) as failure:
        post(sent("orders"))
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize("url", ["hooks.example/s3cret", "nosuch://s3cret", "http://a:s3cret@b/"])
def test_a_bad_url_is_refused_and_not_shown(post, url):
    with pytest.raises(RowlineError, match="notify:ops: ") as error:
        post(b"{}", url=url)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "shape"),
    [
        ("https://hooks.slack.com/services/T/B/x", "slack"),
        ("https://prod-1.westeurope.logic.azure.com:443/workflows/x?sig=y", "teams"),
        ("https://nothooks.slack.com.example/x", "json"),
    ],
)
def test_the_format_follows_from_the_host(monkeypatch, url, shape):
    """Opening a sink and checking this one contact nothing."""
    monkeypatch.setenv("HOOK", url)
    with closing(open_sink(Address("notify:ops?url_env=HOOK"))) as sink:
        assert sink.check().verified.endswith(shape)


def test_apprise_takes_any_other_url(post, endpoint):
    url = endpoint.url.replace("http", "json") + "/s3cret"
    body = post(sent("orders"), url=url)
    assert (body["title"], body["type"]) == ("shrink: orders", "warning")
    assert "Run: r-1, of orders" in body["message"]
    text = str(post(sent("@everyone [a](b)"), url=url))
    assert "everyone" in text and "@everyone" not in text and "](" not in text
    with endpoint.outage(), pytest.raises(UnavailableError):
        post(sent("orders"), url=url)
