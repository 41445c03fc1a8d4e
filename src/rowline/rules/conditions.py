"""Rules that are conditions in SQL on the view `commits`."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from rowline._core import deadlines
from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline.rules.rule import Rule
from rowline.store.database import Database
from rowline.store.queries import user_sql
from rowline.store.session import Session
from rowline.store.store import store_url

_COUNTS = ("inserted", "updated", "deleted", "copied", "net_rows", "rows_before")


class TooSlowError(RowlineError):
    """A condition timed out. Unlike after other failures, it is not retried on fewer commits."""


def answers(session: Session, rules: Sequence[Rule], ids: Sequence[str]) -> list[tuple[str, str]]:
    """Evaluate the conditions, and return each commit's id with y, n or ? for each rule.

    Commits with only n are left out. One query serves all the rules, since reading a commit costs
    more than any usual condition.
    """
    cases = (
        f"CASE NOT ({each.when}\n) WHEN TRUE THEN 'n' WHEN FALSE THEN 'y' ELSE '?' END"
        for each in rules
    )
    # The ids are our own hashes, and a user's query takes no parameters.
    query = f"""SELECT store_id, {" || ".join(cases)} FROM store_commits_by_id AS commits
        WHERE store_id IN ({", ".join(f"'{each}'" for each in ids)})"""
    denied = "n" * len(rules)
    rows = _run(session, query, min(each.timeout for each in rules) / 1000)
    return [(commit_id, letters) for commit_id, letters in rows if letters != denied]


def _run(session: Session, query: str, seconds: float) -> Sequence[Any]:
    deadline = deadlines.Deadline(seconds)
    try:
        with deadlines.applied(deadline) if session.sqlite else _in_savepoint(session, seconds):
            return user_sql.run(session, query).rows
    except (RowlineError, deadlines.DeadlineExceeded) as error:
        if time.monotonic() >= deadline.at:
            raise TooSlowError(f"it took longer than its timeout of {seconds:g} s") from None
        raise RowlineError(str(error).removeprefix("the query failed: ")) from None


@contextmanager
def _in_savepoint(session: Session, seconds: float) -> Iterator[None]:
    """On PostgreSQL, a failed query would end the transaction, and its settings would stay."""
    session.rows(
        "SAVEPOINT rule; SET LOCAL transaction_read_only = on;"
        f" SET LOCAL statement_timeout = {round(seconds * 1000) + 10}"
    )
    try:
        yield
    finally:
        session.rows("ROLLBACK TO rule; RELEASE rule")


def refuse_bad_conditions(url: str, rules: Sequence[Rule]) -> bool:
    """Raise if a condition does not compile. Returns False if PostgreSQL has no store yet."""
    if not (rules := [each for each in rules if each.when]):
        return True
    with tempfile.TemporaryDirectory() as folder:
        is_sqlite = url.startswith("sqlite:")
        address = Address(store_url(Path(folder, "empty.db")) if is_sqlite else url)
        with closing(Database(address)) as database:
            if not (is_sqlite or database.is_current()):
                return False
            database.prepare(create=is_sqlite)
            with database.reading() as session:
                for rule in rules:
                    refuse_bad_condition(session, rule)
    return True


def refuse_bad_condition(session: Session, rule: Rule) -> None:
    assert rule.when
    seconds = rule.timeout / 1000
    try:
        # The bare form refuses unbalanced brackets, and the bracketed one an added clause.
        for condition in (f"{rule.when}\n", f"({rule.when}\n)"):
            _run(session, f"SELECT 1 FROM commits WHERE FALSE AND {condition} LIMIT 0", seconds)
        answers(session, [rule], ["0"])
        _refuse_silent_mistakes(session, rule.when)
    except RowlineError as error:
        raise RowlineError(f"{rule.origin}: the condition is wrong: {error}") from None


def _refuse_silent_mistakes(session: Session, condition: str) -> None:
    """Refuse mistakes that are valid SQL, but would give a rule that never fires."""
    import sqlglot
    from sqlglot import exp

    def is_whole(node: exp.Expr) -> bool:
        sums = exp.Paren | exp.Neg | exp.Abs | exp.Add | exp.Sub | exp.Mul
        choices = exp.Nullif | exp.Coalesce | exp.Max | exp.Min | exp.Greatest | exp.Least
        if isinstance(node, sums | choices):
            return all(map(is_whole, node.iter_expressions()))
        return node.name.lower() in _COUNTS if isinstance(node, exp.Column) else node.is_int

    tree = None
    with suppress(sqlglot.errors.SqlglotError, RecursionError):
        tree = sqlglot.parse_one(condition, read="sqlite" if session.sqlite else "postgres")
    for node in tree.walk() if tree else ():
        if isinstance(node, exp.Div) and is_whole(node.left) and is_whole(node.right):
            if node.right.find(exp.Column):
                raise RowlineError(
                    "dividing whole numbers drops the fraction; write deleted > 0.3 * rows_before"
                )
        elif isinstance(node, exp.EQ | exp.NEQ) and isinstance(node.right, exp.Null):
            raise RowlineError("nothing is equal or unequal to NULL; write IS NULL or IS NOT NULL")
        elif isinstance(node, exp.Column) and node.this.args.get("quoted") and not node.table:
            raise RowlineError("write text in single quotes, and a column's name without quotes")
