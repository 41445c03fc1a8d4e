"""Reads the values or the range that a condition allows for a column, where engines agree."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from sqlglot import exp

from rowline.audit.replay.binding import CLOCK
from rowline.audit.replay.plan import Range

# What to add to the constant for the lowest and the highest value. None leaves that end open.
_ENDS: dict[type[exp.Expr], tuple[int | None, int | None]] = {
    exp.EQ: (0, 0),
    exp.GT: (1, None),
    exp.GTE: (0, None),
    exp.LT: (None, -1),
    exp.LTE: (None, 0),
}
_EPOCH = date(1970, 1, 1)


def allowed_values(condition: exp.Expr) -> tuple[exp.Expr | None, list[int | str]]:
    """The column and the values of `column = 1` or `column IN ('a', 'b')`."""
    if not isinstance(condition, exp.EQ | exp.In):
        return None, []
    values = [condition.expression] if isinstance(condition, exp.EQ) else condition.expressions
    if values and all(each.is_string for each in values):
        return condition.this, [each.name for each in values]
    if values and all(map(_is_integer, values)):
        return condition.this, [int(each.name) for each in values]
    return None, []


def allowed_ranges(condition: exp.Expr) -> Iterator[tuple[exp.Expr, Range]]:
    """The column and the range of `column < 5` or `column BETWEEN '2026-03-01' AND ...`."""
    comparisons = [(type(condition), condition.args.get("expression"))]
    if isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        comparisons = [(exp.GTE, condition.args["low"]), (exp.LTE, condition.args["high"])]
    for kind, constant in comparisons:
        if kind in _ENDS and constant and (found := _number(constant)):
            of_dates, number = found
            lowest, highest = (None if each is None else number + each for each in _ENDS[kind])
            yield condition.this, Range(of_dates, lowest, highest)


def _is_integer(node: exp.Expr) -> bool:
    return isinstance(node, exp.Literal) and node.is_int and len(node.name) < 19


def _number(node: exp.Expr) -> tuple[bool, int] | None:
    """Whether the constant is a date, and its value: for a date, the days since 1970."""
    if _is_integer(node):
        return False, int(node.name)
    # The time of the run is only assumed, so it must not rule out a row.
    if isinstance(node, exp.Cast) and node.to.is_type("date") and not node.meta_get(CLOCK):
        node = node.this
    if node.is_string and re.fullmatch(r"\d{4}-\d\d-\d\d", node.name):
        with suppress(ValueError):
            return True, (date.fromisoformat(node.name) - _EPOCH).days
    return None
