"""The people who are looked for, each by the values of one or more columns.

No message here repeats a value, since errors end up in logs.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rowline._core.arguments import Location, Where
from rowline._core.errors import RowlineError
from rowline.emitters.diff.unified_schema import UnifiedSchema, column_at
from rowline.rows.row_filter import Condition
from rowline.rows.where import one_column, parse_where, where_values

MAX_PEOPLE = 100_000
MAX_CHARACTERS = 10_000_000
_MAX_HEADER_LINE = 20
_CONTROL = re.compile(r"[\x00\x1b]")
_ROUNDED = re.compile(r"\d[.,]?\d*E\+\d+")

Keys = dict[tuple[str, ...], set[tuple[str, ...]]]
"""For some columns of a table, each person's values in them, as they would be typed."""


class TypedKey(NamedTuple):
    """The people of one key, in the types of a table's columns."""

    names: tuple[str, ...]
    conditions: Sequence[Condition]
    """One for each column, with everybody's values."""
    people: Sequence[Sequence[Condition]]
    """Each person's own conditions, if several people are sought by several columns."""


# Many values take long to parse. They are forgotten with the search's schema.
_typed: WeakKeyDictionary[UnifiedSchema, dict[object, TypedKey]] = WeakKeyDictionary()


def read_keys(
    columns: UnifiedSchema, where: Where | None, file: Location | None, text: str | None
) -> Keys:
    """Read the people of --where and --where-file, under the columns' current names."""
    values: dict[str, list[str]] = defaultdict(list)
    for name, own in given_values(where):
        values[_name(columns, name)] += (as_typed(each) for each in own if each is not None)
    if prod(map(len, values.values())) > MAX_PEOPLE:
        raise _too_many()
    people = [dict(zip(values, each, strict=True)) for each in product(*values.values()) if each]
    keys: Keys = defaultdict(set)
    for person in (
        *people,
        *(_in_file(columns, Path(file or "people"), text) if file or text else ()),
    ):
        if not all(each.strip() for each in person.values()):
            raise RowlineError("--where needs a value; an empty one belongs to no person")
        names = tuple(sorted(person))
        keys[names].add(tuple(person[name] for name in names))
    if not keys:
        raise RowlineError("say whom to look for: give --where COL=VALUE, or --where-file FILE")
    return dict(keys)


def given_values(where: Where | None) -> list[tuple[str, list[object]]]:
    try:
        return where_values(where)
    except RowlineError:
        raise RowlineError("--where takes COL=VALUE, such as customer_id=42") from None


def as_typed(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def merged(*several: Keys) -> Keys:
    found: Keys = defaultdict(set)
    for names, people in (each for keys in several for each in keys.items()):
        found[names] |= people
    return dict(found)


def typed_keys(columns: UnifiedSchema, keys: Keys) -> list[TypedKey]:
    known, found = _typed.setdefault(columns, {}), []
    for names, people in sorted(keys.items()):
        if (key := (names, frozenset(people))) not in known:
            everybody = _conditions(columns, names, zip(*sorted(people), strict=True))
            can_mix = len(names) > 1 and len(people) > 1
            own = [_conditions(columns, names, zip(each)) for each in sorted(people) if can_mix]
            known[key] = TypedKey(names, everybody, own)
        found.append(known[key])
    return found


def _conditions(
    columns: UnifiedSchema, names: Sequence[str], values: Iterable[Sequence[str]]
) -> list[Condition]:
    found: list[Condition] = []
    for name, own in zip(names, values, strict=True):
        column = column_at(columns.all, one_column(columns, name, "--where"))
        try:
            found += map(_without_nulls, parse_where(columns, {name: list(dict.fromkeys(own))}))
        except RowlineError as error:
            if "cannot be picked" in str(error):
                raise
            raise RowlineError(f"{name} is of type {column.type}, and a value is not") from None
    return found


def _without_nulls(condition: Condition) -> Condition:
    """Drop SQL's NULL, which identifies nobody. The text "Null" stays, as it is a surname."""
    namesakes = list(map(_without_nulls, condition.namesakes))
    return condition._replace(values=condition.values.drop_null(), namesakes=namesakes)


def _name(columns: UnifiedSchema, typed: str) -> str:
    return ".".join(one_column(columns, typed, "--where"))


def _too_many() -> RowlineError:
    return RowlineError(f"one search is for at most {MAX_PEOPLE:,} people; split the list")


def read_people(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig", newline="") as source:
            text = source.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise RowlineError(f"{file} is not UTF-8; save it as CSV UTF-8") from None
    except OSError as error:
        raise RowlineError(f"{file}: {error.strerror}") from None
    if len(text) > MAX_CHARACTERS:
        raise RowlineError(f"{file} has over {MAX_CHARACTERS:,} characters; split it")
    return text


def _in_file(columns: UnifiedSchema, file: Path, text: str | None) -> list[dict[str, str]]:
    lines = io.StringIO(read_people(file) if text is None else text, newline="")
    try:
        people = list(islice(_people(columns, lines), MAX_PEOPLE + 1))
    except (RowlineError, csv.Error) as error:
        raise RowlineError(f"{file}: {error}") from None
    if len(people) > MAX_PEOPLE:
        raise _too_many()
    if not people:
        raise RowlineError(f"{file} has nobody below its header")
    return people


def _people(columns: UnifiedSchema, lines: Iterator[str]) -> Iterator[dict[str, str]]:
    header_line, header, delimiter = _find_header(columns, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        line, cells = f"line {header_line + reader.line_num}", [each.strip() for each in row]
        person = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        if "" in person or any(cells[len(header) :]):
            raise RowlineError(f"{line} has a cell under no column; quote it, or remove it")
        if any(map(_ROUNDED.fullmatch, cells)):
            raise RowlineError(f"{line} has a number that a spreadsheet rounded; save it as text")
        if any(map(_CONTROL.search, cells)):
            raise RowlineError(f"{line} has a control character, which no row would match")
        if person and any(name.lower() != cell.lower() for name, cell in person.items()):
            yield person


def _find_header(columns: UnifiedSchema, lines: Iterator[str]) -> tuple[int, list[str], str]:
    """Find the first line that has only column names. Returns its number, names and delimiter."""
    for number, line in enumerate(islice(lines, _MAX_HEADER_LINE), 1):
        for delimiter in ",;\t|":
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            try:
                names = [each.strip() and _name(columns, each.strip()) for each in titles]
            except RowlineError:
                continue
            if len(named := list(filter(None, names))) > len(set(named)):
                raise RowlineError("a column is in the header twice; give each value its own line")
            if named:
                return number, names, delimiter
    known = ", ".join(each.name for each in columns.all)
    raise RowlineError(
        f"it needs a header that names only columns of the table, which has: {known}"
    )
