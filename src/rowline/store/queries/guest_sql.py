"""SQL from somebody with no access to the database, which may read only the documented views."""

import re
from collections.abc import Iterable

import sqlglot
from sqlglot import exp

from rowline._core.errors import RowlineError
from rowline._core.text import did_you_mean
from rowline.store import visibility
from rowline.store.queries import user_sql
from rowline.store.session import Session
from rowline.store.visibility import HIDDEN, View

VIEWS = ("table_lineage", "column_lineage", "commits", "runs", "schema_changes", "pruned")

# PostgreSQL has functions that read files and run SQL. These, and those that sqlglot knows, do not.
_HARMLESS = re.compile(
    r"age|every|cardinality|octet_length|char_length|isfinite|to_jsonb?|row_to_json|num_(non)?nulls"
    r"|(jsonb?|array|string|regexp|date|make|justify|bool)_\w+|name|path|format|version|time|text"
    r"|count|sum|min|max|avg|rank|date|timestamp|interval|length|mode|position|left|right"
)


def checked(session: Session, query: str) -> str:
    """The query to run in its place."""
    view = visibility.current()
    if session.sqlite:
        # SQLite has no escapes in names, and no function that reads a table or a file.
        names = {*session.values("SELECT lower(name) FROM sqlite_master"), "dbstat"} - {*VIEWS}
        words = re.findall(r"\w+", query.lower())
        if not (view or any(x in names or x.startswith(("sqlite_", "pragma_")) for x in words)):
            return query
    # What runs is written anew from what was checked, so the database cannot read it otherwise.
    dialect = "sqlite" if session.sqlite else "postgres"
    try:
        [tree] = filter(None, sqlglot.parse(query, read=dialect))
        if not isinstance(tree, exp.Query | exp.Values) or tree.find(
            exp.DML, exp.Into, exp.Lock, exp.Command
        ):
            raise RowlineError(f"the query failed: {user_sql.ONLY_READS}")
        if not session.sqlite:
            _check_functions(session, tree)
        _replace_tables(session, tree, view, dialect)
        return tree.sql(dialect, comments=False)
    except (sqlglot.errors.SqlglotError, ValueError, RecursionError):
        raise RowlineError("the query failed: a server takes one SELECT in plain SQL") from None


def checked_condition(session: Session, condition: str) -> str:
    """For a rule's condition on `commits`."""
    query = checked(session, f"SELECT 1 FROM commits WHERE {condition}")
    if not (own := query.partition(" WHERE ")[2].strip()):
        raise RowlineError("--when needs a condition")
    return own


def _check_functions(session: Session, tree: exp.Expr) -> None:
    known = set(session.values("SELECT DISTINCT proname FROM pg_proc"))
    # PostgreSQL reads x.f as f(x).
    fields = [each.expression for each in tree.find_all(exp.Dot)]
    fields += [each for each in tree.find_all(exp.Column) if each.table]
    names = {each.name.lower() for each in tree.find_all(exp.Anonymous, exp.AnonymousAggFunc)}
    names |= {each.name.lower() for each in fields} & known
    for name in sorted(each for each in names if not _HARMLESS.fullmatch(each)):
        raise RowlineError(f"the query failed: a server does not run the function {name}")


def _replace_tables(session: Session, tree: exp.Expr, view: View | None, dialect: str) -> None:
    """A common table expression gets a new name, so that it cannot vouch for a table's."""
    own: dict[str, str] = {}
    for each in tree.find_all(exp.CTE):
        if (name := each.alias.lower()) in VIEWS:
            raise RowlineError(f"the query failed: give WITH {name} a name that no view has")
        each.args["alias"].set("this", exp.to_identifier(own.setdefault(name, f"cte_{len(own)}")))
    if any(each.args.get("field") for each in tree.find_all(exp.In)):
        raise RowlineError("the query failed: write IN (SELECT ...)")
    for table in list(tree.find_all(exp.Table)):
        name = table.name.lower()
        is_internal = table.this.name.lower().startswith(("dbstat", "pragma_", "sqlite_"))
        if isinstance(table.this, exp.Func) and not (table.db or is_internal):
            continue
        if table.db or not isinstance(table.this, exp.Identifier) or name not in (*own, *VIEWS):
            raise _no_view(table.sql(dialect))
        if not table.alias:
            table.set("alias", exp.TableAlias(this=table.this.copy()))
        if name in own:
            table.set("this", exp.to_identifier(own[name]))
        elif view:
            table.set("this", exp.Var(this=f"({_as_seen(session, name, view)})"))


def _as_seen(session: Session, name: str, view: View) -> str:
    columns = user_sql.run(session, f"SELECT * FROM {name} LIMIT 0").columns
    stamped = (
        session.values("SELECT DISTINCT stamp_job FROM store_history") if name == "commits" else []
    )
    jobs = {*view.hidden_job_names, *(x for x in stamped if x and view.job_name(x) != x)}
    visible = _listed(view.visible)

    def shown(column: str) -> str:
        end, _, rest = column.partition("_")
        if end in ("source", "target"):
            mask = f"'{HIDDEN}'" if rest == "table_full_name" else "NULL"
            is_hidden = f"{end}_table_id IS NOT NULL AND {end}_table_id NOT IN {visible}"
        elif column in ("entity_id", "entity_namespace", "job_name", "job_namespace"):
            mask = f"'{HIDDEN}'"
            is_hidden = f"{'job_name' if end == 'job' else 'entity_id'} IN {_listed(jobs)}"
        else:
            return column
        return f"CASE WHEN {is_hidden} THEN {mask} ELSE {column} END AS {column}"

    rows = f"WHERE table_id IN {visible}" if "table_id" in columns else ""
    # The offset keeps the user's own conditions from being tried on hidden rows first.
    barrier = "LIMIT -1 OFFSET 0" if session.sqlite else "OFFSET 0"
    return f"SELECT {', '.join(map(shown, columns))} FROM {name} {rows} {barrier}"


def _listed(texts: Iterable[str]) -> str:
    return f"({', '.join(exp.Literal.string(each).sql() for each in ('', *sorted(texts)))})"


def _no_view(name: str) -> RowlineError:
    hint = did_you_mean(name, VIEWS) or f"there are {', '.join(VIEWS)}"
    return RowlineError(f"the query failed: {name} is not one of the views; {hint}")
