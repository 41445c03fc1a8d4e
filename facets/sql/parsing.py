"""From the text of a `sql` facet to statements."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from rowline._core.caches import cached_by_size
from rowline.facets.events import Json
from rowline.facets.fields import text

MAX_SQL_CHARACTERS = 100_000
_DIALECTS = {"postgresql": "postgres", "mssql": "tsql", "sparksql": "spark"}
_DIALECT_OF_SCHEME = {
    "awsathena": "athena",
    "bigquery": "bigquery",
    "clickhouse": "clickhouse",
    "databricks": "databricks",
    "duckdb": "duckdb",
    "mssql": "tsql",
    "mysql": "mysql",
    "oracle": "oracle",
    "postgres": "postgres",
    "redshift": "redshift",
    "snowflake": "snowflake",
    "trino": "trino",
}

# Its warnings quote the statement, which may hold a secret.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)


class Script(NamedTuple):
    """The statements are shared through a cache, so copy one before you change it."""

    statements: tuple[exp.Expr, ...]
    dialect: str


def dialect_named(name: str | None) -> str:
    """sqlglot's name for it, or nothing if sqlglot does not know it."""
    named = _DIALECTS.get(lowered := (name or "").lower(), lowered)
    return named if sqlglot.Dialect.get(named) else ""


def dialect_of(outputs: Iterable[Json]) -> str | None:
    """By the database that a job writes to."""
    schemes = {(text(dataset, "namespace") or "").partition(":")[0] for dataset in outputs}
    return _DIALECT_OF_SCHEME.get(schemes.pop()) if len(schemes) == 1 else None


# A syntax tree takes about a hundred times the memory of its text.
@cached_by_size(lambda _, query, dialect: 100 * len(query))
def parse(query: str, dialect: str | None) -> Script | None:
    """Returns None if the text is too long, or cannot be parsed."""
    if len(query) > MAX_SQL_CHARACTERS:
        return None
    named, scripts = dialect_named(dialect), []
    for attempt in [named] if named else ["", "spark"]:
        # A call with too few arguments can make sqlglot raise an error that is not one of its own.
        with suppress(Exception):
            # Its parser backtracks exponentially on a chain of joins with no condition.
            parsed = sqlglot.parse(query, read=attempt or None, max_nodes=1000 + 5 * len(query))
            statements = tuple(filter(None, parsed))
            scripts.append(Script(statements, attempt))
            # A Command is what sqlglot makes of a statement that it cannot read.
            if not any(isinstance(each, exp.Command) for each in statements):
                return scripts[-1]
    return scripts[0] if scripts else None
