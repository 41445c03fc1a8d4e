"""Reading `rules` and `notify` in rowline.yml. Each error names its line."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from rowline._core.errors import RowlineError
from rowline._core.settings import Settings
from rowline._core.text import did_you_mean
from rowline._core.times import DAY, HOUR, MINUTE
from rowline.rules.rule import Destination, Rule, RuleSet

MAX_RULES = 500
READY_MADE = {
    "shrink": ("share",),
    "append-only": (),
    "new-column-change": ("learn",),
    "new-writer": ("learn",),
    "unknown-writer": (),
    "lineage-break": (),
    "breaking-schema": (),
    "late": ("after",),
    "unusual-size": ("factor",),
}
"""Each one's own settings."""

_COMMON = ("name", "when", "use", "tables", "exclude", "notify", "undecided")
_DESTINATION = ("url_env", "url_file", "format", "token_env", "token_file", "ca_file", "timeout")
_UNITS = {
    word: size
    for words, size in (
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for word in words.split()
}
_NUMBER = r"\d{1,9}(?:\.\d+)?|\.\d+"


def read_rules(settings: Settings) -> RuleSet:
    if not (path := settings.file):
        return RuleSet()
    file, nodes = _File(path), settings.structured
    destinations = list(file.destinations(nodes["notify"])) if "notify" in nodes else []
    names = [each.name for each in destinations]
    rules = list(file.rules(nodes["rules"], names)) if "rules" in nodes else []
    return RuleSet(rules, destinations)


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path

    def rules(self, node: Any, destinations: Collection[str]) -> Iterator[Rule]:
        if node.id == "mapping":
            raise self._error(node, "rules must be a list, so begin each with a dash: - name: NAME")
        items, seen = node.value if node.id == "sequence" else [node], set()
        if len(items) > MAX_RULES:
            raise self._error(node, f"there are more rules than the limit of {MAX_RULES}")
        for item in items:
            rule = self._rule(item, destinations)
            if rule.name in seen:
                remedy = f"; give one another name, and use: {rule.use}" if rule.use else ""
                raise self._error(item, f"two rules are named {rule.name}{remedy}")
            seen.add(rule.name)
            yield rule

    def _rule(self, node: Any, destinations: Collection[str]) -> Rule:
        fields = {"name": node} if node.id == "scalar" else self._fields(node)
        if not (named := fields.get("name") or fields.get("use")):
            self._refuse_unknown(node, _COMMON)
            raise self._error(node, "a rule needs a name")
        name, when, use = self._name(named), fields.get("when"), None
        if when and "use" in fields:
            raise self._error(when, "a rule has either when or use, not both")
        if not when:
            use = self._text(fields.get("use", named)).lower().replace("_", "-")
            if use not in READY_MADE:
                self._refuse_unknown(node, (*_COMMON, "timeout"))
                raise self._error(fields.get("use", named), no_such_rule(use))
        own = READY_MADE[use] if use else ("timeout",)
        self._refuse_unknown(node, (*_COMMON, *own))
        lists: dict[str, Any] = {
            key: self._list(fields[key], self._text)
            for key in ("tables", "exclude")
            if key in fields
        }
        if use == "append-only" and "tables" not in lists:
            raise self._error(node, "append-only needs tables: the ones that only ever gain rows")
        notify = self._list(fields["notify"], self._name) if "notify" in fields else ()
        if any("://" in each for each in notify):
            advice = "a URL is a secret; name a destination here, and give that a url_env"
            raise self._error(fields["notify"], advice)
        for each in (each for each in notify if each not in destinations):
            hint = (
                did_you_mean(each, destinations)
                or f"add it under notify: as {each}: {{url_env: NAME}}"
            )
            raise self._error(fields["notify"], f"there is no destination {each!r}; {hint}")
        values: dict[str, Any] = {k: self._parsed(k, fields[k]) for k in own if k in fields}
        values |= lists
        if "undecided" in fields:
            values["alerts_if_undecided"] = self._parsed("undecided", fields["undecided"])
        condition = self._text(when).removesuffix(";") if when else None
        origin = self._place(when or node)
        return Rule(name, origin, condition, use, notify=notify, **values)

    def destinations(self, node: Any) -> Iterator[Destination]:
        example = "write a destination as NAME: {url_env: VARIABLE}, since its URL is a secret"
        if node.id != "mapping":
            raise self._error(node, example)
        self._fields(node)
        for key, value in node.value:
            name, options = self._name(key), self._fields(value) if value.id == "mapping" else {}
            if "url" in options or not options:
                raise self._error(key, example)
            self._refuse_unknown(value, _DESTINATION)
            if not options.keys() & {"url_env", "url_file"}:
                raise self._error(key, f"{name} needs url_env or url_file")
            given = {key: self._text(each) for key, each in options.items()}
            if "timeout" in options:
                given["timeout"] = f"{self._parsed('timeout', options['timeout']) / 1000:g}"
            for option in (each for each in given if each.endswith("_file")):
                given[option] = str(Path(given[option]).expanduser())
            query = urlencode(given, quote_via=quote)
            yield Destination(name, self._place(key), f"notify:{quote(name, safe='')}?{query}")

    def _fields(self, node: Any) -> dict[str, Any]:
        if node.id != "mapping":
            raise self._error(node, "write a rule as a name, or as lines of the form KEY: VALUE")
        fields = {}
        for key, value in node.value:
            if (name := _key(self._text(key))) in fields:
                raise self._error(key, f"{key.value} is set twice")
            fields[name] = value
        return fields

    def _refuse_unknown(self, node: Any, known: Collection[str]) -> None:
        for key, _ in node.value if node.id == "mapping" else ():
            if _key(key.value) not in known:
                hint = did_you_mean(key.value, known) or f"it takes {', '.join(known)}"
                raise self._error(key, f"unknown key {key.value[:40]!r}; {hint}")

    def _text(self, node: Any) -> str:
        if node.id != "scalar":
            raise self._error(node, "this takes one value, not a list or a mapping")
        if node.tag.startswith("!"):
            raise self._error(node, "YAML takes a leading ! for a tag; write NOT, or use exclude")
        if node.tag.endswith(":null") or not node.value.strip():
            raise self._error(node, "a value is missing")
        return str(node.value).strip()

    def _name(self, node: Any) -> str:
        # A name is part of its alerts' ids, which must not change with the editor that saved it.
        name = unicodedata.normalize("NFC", self._text(node))
        if len(name) > 100 or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
            raise self._error(node, "a name must be one line of up to 100 characters")
        return name

    def _list(self, node: Any, read: Callable[[Any], str]) -> tuple[str, ...]:
        values = tuple(map(read, node.value if node.id == "sequence" else [node]))
        if not values:
            raise self._error(node, "the list is empty; leave the line out, or fill it")
        if node.id == "scalar" and "," in values[0]:
            raise self._error(node, "write several values as a list: [one, other]")
        return tuple(dict.fromkeys(values))

    def _parsed(self, key: str, node: Any) -> Any:
        parse, expected = _PARSERS[key]
        if (value := parse(self._text(node).lower())) is None:
            raise self._error(node, f"{key} must be {expected}, not {node.value[:40]!r}")
        return value

    def _place(self, node: Any) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"

    def _error(self, node: Any, problem: str) -> RowlineError:
        return RowlineError(f"{self._place(node)}: {problem}")


def no_such_rule(name: str, others: Collection[str] = ()) -> str:
    hint = did_you_mean(name, [*READY_MADE, *others]) or f"there are {', '.join(READY_MADE)}"
    return f"no ready-made rule is named {name!r}, and it has no condition in `when`; {hint}"


def _key(text: str) -> str:
    return text.replace("-", "_")


def _millis(text: str) -> int | None:
    if not re.fullmatch(rf"(?:(?:{_NUMBER}) ?[a-z]+ ?){{1,4}}", text):
        return 0 if text == "0" else None
    parts = re.findall(rf"({_NUMBER}) ?([a-z]+)", text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return round(sum(float(number) * _UNITS[unit] for number, unit in parts))


def _share(text: str) -> float | None:
    match = re.fullmatch(rf"({_NUMBER}) ?(%?)", text)
    share = float(match[1]) / (100 if match[2] else 1) if match else 0
    return share if 0 < share <= 1 else None


def _factor(text: str) -> float | None:
    match = re.fullmatch(rf"({_NUMBER})x?", text)
    return float(match[1]) if match and float(match[1]) > 1 else None


def _timeout(text: str) -> int | None:
    """A bare number is seconds, as in every other timeout."""
    millis = _millis(text) or _millis(f"{text}s")
    return millis if millis and millis <= HOUR else None


_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "share": (_share, "a share such as 0.3 or 30%"),
    "factor": (_factor, "a number above 1"),
    "learn": (_millis, "a time with its unit, such as 8d"),
    "after": (lambda text: _millis(text) or None, "a time with its unit, such as 90m or 2h"),
    "timeout": (_timeout, "a time of up to an hour, such as 30s"),
    "undecided": ({"alert": True, "list": False}.get, "alert or list"),
}
