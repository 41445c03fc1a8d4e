"""Random queries, each built together with its rows and their source rows in plain Python.

Every relation has the columns k, a and b. A row is its values and the set of (table, n) behind it.
"""

import itertools
import random
from collections import defaultdict
from typing import NamedTuple

TABLES = ("s", "u", "v")
COLUMNS = ("k", "a", "b")
_NULLS = (None, None, None), frozenset()


class Relation(NamedTuple):
    source: str
    """What follows FROM."""
    rows: list


def _sum(values):
    known = [each for each in values if each is not None]
    return sum(known) if known else None


def _all_behind(rows):
    return frozenset().union(*(behind for _, behind in rows))


def _groups(rows, key):
    found = defaultdict(list)
    for row in rows:
        found[key(row[0])].append(row)
    return found


def _equal(one, other):
    return one is not None and one == other


def _using_b(sql):
    """The rows behind a column count only if something uses the column."""
    return f"SELECT * FROM ({sql}) z WHERE coalesce(b, 0) >= 0"


def random_tables(seed):
    draw = random.Random(seed)
    values = [None, *range(5), *range(5)]
    return {name: [tuple(draw.choices(values, k=3)) for _ in range(9)] for name in TABLES}


class RandomQuery:
    def __init__(self, seed, tables):
        self._random, self._tables, self._ctes = random.Random(seed), tables, []
        self._numbers = itertools.count()
        result = self._relation(self._random.randint(1, 3))
        ctes = f"WITH {', '.join(self._ctes)} " * bool(self._ctes)
        self.sql, self.rows = f"{ctes}SELECT * FROM {result.source} AS result", result.rows

    def _relation(self, depth):
        if not depth or self._random.random() < 0.1:
            name = self._random.choice(TABLES)
            rows = enumerate(self._tables[name])
            return Relation(name, [(values, frozenset([(name, n)])) for n, values in rows])
        operator = self._random.choice(
            [
                *(self._filter, self._join, self._join, self._group, self._rollup, self._distinct),
                *(self._set_operation, self._test, self._test, self._scalar, self._window),
                self._above_average,
            ]
        )
        sql, rows = operator(self._relation(depth - 1), lambda: self._relation(depth - 1))
        if self._random.random() < 0.3:
            self._ctes.append(f"{(name := f'w{next(self._numbers)}')} AS ({sql})")
            return Relation(name, rows)
        return Relation(f"({sql})", rows)

    def _column(self):
        place = self._random.randrange(3)
        return place, COLUMNS[place]

    def _filter(self, x, _):
        (place, name), value = self._column(), self._random.randrange(5)
        test, holds = self._random.choice(
            [
                (f"= {value}", lambda v: v == value),
                (f"IN ({value}, 1, 2)", lambda v: v in (value, 1, 2)),
                (f"<= {value}", lambda v: v is not None and v <= value),
                (f"< {value}", lambda v: v is not None and v < value),
                (f"> {value}", lambda v: v is not None and v > value),
                (f"BETWEEN 1 AND {value}", lambda v: v is not None and 1 <= v <= value),
            ]
        )
        sql = f"SELECT a AS k, k AS a, b + 1 AS b FROM {x.source} x WHERE x.{name} {test}"
        kept = [row for row in x.rows if holds(row[0][place])]
        return sql, [((a, k, b if b is None else b + 1), s) for (k, a, b), s in kept]

    def _join(self, x, other):
        y, (left, own), (right, theirs) = other(), self._column(), self._column()
        side = self._random.choice(["INNER", "INNER", "LEFT", "RIGHT", "FULL"])
        pairs = [(p, q) for p in x.rows for q in y.rows if _equal(p[0][left], q[0][right])]
        if side in ("LEFT", "FULL"):
            pairs += [(p, _NULLS) for p in x.rows if not any(p is each for each, _ in pairs)]
        if side in ("RIGHT", "FULL"):
            pairs += [(_NULLS, q) for q in y.rows if not any(q is each for _, each in pairs)]
        join = f"{x.source} x {side} JOIN {y.source} y ON x.{own} = y.{theirs}"
        rows = [((p[0], q[1], p[2]), s | t) for (p, s), (q, t) in pairs]
        return f"SELECT x.k, y.a, x.b FROM {join}", rows

    def _grouped(self, rows, place):
        return [
            ((key, _sum(each[0][1] for each in own), len(own)), _all_behind(own))
            for key, own in _groups(rows, lambda values: values[place]).items()
        ]

    def _group(self, x, _):
        (place, name), least = self._column(), self._random.randint(1, 2)
        sql = f"""SELECT x.{name} AS k, sum(x.a) AS a, count(*) AS b FROM {x.source} x
            GROUP BY x.{name} HAVING count(*) >= {least}"""
        return sql, [row for row in self._grouped(x.rows, place) if row[0][2] >= least]

    def _rollup(self, x, _):
        sql = f"""SELECT x.k, sum(x.a) AS a, count(*) AS b FROM {x.source} x
            GROUP BY ROLLUP (x.k) HAVING count(*) > 0"""
        total = (None, _sum(each[0][1] for each in x.rows), len(x.rows)), _all_behind(x.rows)
        return sql, self._grouped(x.rows, 0) + [total] * bool(x.rows)

    def _distinct(self, x, _):
        groups = _groups(x.rows, lambda values: (values[0], values[0], 0))
        rows = [(key, _all_behind(own)) for key, own in groups.items()]
        return f"SELECT DISTINCT x.k, x.k AS a, 0 AS b FROM {x.source} x", rows

    def _set_operation(self, x, other):
        y = other()
        operator = self._random.choice(["UNION", "INTERSECT", "EXCEPT"])
        quantifier = self._random.choice(["", "ALL"])
        sql = f"""SELECT k, 0 AS a, 0 AS b FROM {x.source} x
            {operator} {quantifier} SELECT a, 0, 0 FROM {y.source} y"""
        left, right = _groups(x.rows, lambda v: v[0]), _groups(y.rows, lambda v: v[1])
        rows = []
        for key in [*left, *(each for each in right if each not in left)]:
            own, theirs = left.get(key, []), right.get(key, [])
            if (operator, quantifier) == ("UNION", "ALL"):
                rows += [((key, 0, 0), behind) for _, behind in own + theirs]
                continue
            copies = {
                "UNION": 1,
                "INTERSECT": min(len(own), len(theirs), len(own) if quantifier else 1),
                "EXCEPT": len(own) - len(theirs) if quantifier else not theirs,
            }[operator]
            rows += [((key, 0, 0), _all_behind(own + theirs * (operator != "EXCEPT")))] * copies
        return sql, rows

    def _test(self, x, other):
        y, (left, own), (right, theirs) = other(), self._column(), self._column()
        exists = f"EXISTS (SELECT * FROM {y.source} y WHERE y.{theirs} = x.{own})"
        join = f"JOIN {y.source} y ON y.{theirs} = x.{own}"
        is_positive, clause = self._random.choice(
            [
                (True, f"WHERE {exists}"),
                (True, f"WHERE x.{own} IN (SELECT y.{theirs} FROM {y.source} y)"),
                (True, f"SEMI {join}"),
                (False, f"WHERE NOT {exists}"),
                (False, f"ANTI {join}"),
            ]
        )
        rows = []
        for values, behind in x.rows:
            matches = [each for each in y.rows if _equal(values[left], each[0][right])]
            if bool(matches) == is_positive:
                rows.append((values, behind | _all_behind(matches)))
        return f"SELECT x.* FROM {x.source} x {clause}", rows

    def _scalar(self, x, other):
        y, is_correlated = other(), self._random.random() < 0.6
        total = f"SELECT sum(y.b) FROM {y.source} y" + " WHERE y.k = x.k" * is_correlated
        rows = []
        for (k, a, _), behind in x.rows:
            own = [each for each in y.rows if not is_correlated or _equal(k, each[0][0])]
            rows.append(((k, a, _sum(each[0][2] for each in own)), behind | _all_behind(own)))
        return _using_b(f"SELECT x.k, x.a, ({total}) AS b FROM {x.source} x"), rows

    def _above_average(self, x, other):
        y = other()
        known = [values[1] for values, _ in y.rows if values[1] is not None]
        kept = [r for r in x.rows if r[0][1] is not None and r[0][1] * len(known) > sum(known)]
        return f"SELECT * FROM {x.source} x WHERE x.a > (SELECT avg(y.a) FROM {y.source} y)", kept

    def _window(self, x, _):
        kind = self._random.choice(["total", "running", "rest", "first"])
        order = "ORDER BY x.a NULLS FIRST"
        value = {
            "total": "sum(x.b) OVER (PARTITION BY x.k) AS b",
            "running": f"sum(x.b) OVER (PARTITION BY x.k {order}) AS b",
            "rest": f"""sum(x.b) OVER (PARTITION BY x.k {order}
                RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS b""",
            "first": "x.b",
        }[kind]
        qualify = f"QUALIFY rank() OVER (PARTITION BY x.k {order}) = 1" * (kind == "first")

        def place(row):
            return -1 if row[0][1] is None else row[0][1]

        rows = []
        for own in _groups(x.rows, lambda values: values[0]).values():
            for row in own:
                sign = {"total": 0, "rest": -1}.get(kind, 1)
                frame = [each for each in own if sign * place(each) <= sign * place(row)]
                b = row[0][2] if kind == "first" else _sum(each[0][2] for each in frame)
                if kind != "first" or place(row) == min(map(place, own)):
                    rows.append(((*row[0][:2], b), _all_behind(frame)))
        return _using_b(f"SELECT x.k, x.a, {value} FROM {x.source} x {qualify}"), rows
