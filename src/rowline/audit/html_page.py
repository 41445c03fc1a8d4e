"""A self-contained HTML page that runs nothing, and in which users' text stays text."""

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already. All other text is escaped."""


def tag(name: str, *children: object, css: str = "") -> Markup:
    parts = (c if isinstance(c, Markup) else html.escape(str(c)) for c in children if c is not None)
    attribute = f' class="{css}"' if css else ""
    return Markup(f"<{name}{attribute}>{''.join(parts)}</{name}>\n"[: None if name == "tr" else -1])


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> Markup:
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    return tag("table", head, tag("tbody", *body)) if body else tag("p", empty, css="muted")


def fact_list(facts: Mapping[str, object]) -> Markup:
    return tag(
        "dl", *(tag("div", tag("dt", key), tag("dd", value)) for key, value in facts.items())
    )


def document(title: str, body: Iterable[object]) -> str:
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    meta = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head = tag("head", Markup(meta), tag("title", title), tag("style", style))
    return f'<!doctype html>\n<html lang="en">{head}{tag("body", *body)}</html>\n'
