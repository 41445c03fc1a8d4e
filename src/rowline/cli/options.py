"""Every option that several commands share, and the groups in which commands take them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, is_typeddict

from typer import Argument, Option

from rowline._core.settings import DEFAULT_STATE
from rowline.service.options import MAX_DAYS


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"


class AuditFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


class EngineName(StrEnum):
    local = "local"
    spark = "spark"


class Pairing(StrEnum):
    id = "id"
    key = "key"


def _option(flag: str, metavar: str, text: str, **details: Any) -> Any:
    return Option(flag, metavar=metavar, help=text, **details)


_watching = functools.partial(_option, rich_help_panel="Watching")
_Text = str | None
_Texts = list[str] | None

OutputFormat = Annotated[Format, Option("--format", help="For people, or JSON Lines.")]
RowFormat = Annotated[AuditFormat, Option("--format", help="For people, or for programs.")]
Table = Annotated[
    str,
    Argument(
        metavar="TABLE",
        help="A folder, a URL, an Iceberg metadata file, or a name in a catalog or in the store.",
    ),
]
From = Annotated[_Text, _option("--from", "V", "The first version, or a time (UTC if no zone).")]
To = Annotated[_Text, _option("--to", "V", "The last version, or a time.")]
Key = Annotated[_Texts, _option("--key", "COL", "A column that identifies a row.")]
By = Annotated[Pairing | None, Option(help="key pairs rows by key even where they have ids.")]
Branch = Annotated[_Text, _option("--branch", "NAME", "An Iceberg branch, tag or wap.id.")]
At = Annotated[_Text, _option("--at", "REF", "A version, a time, a branch or a tag.")]
Base = Annotated[_Text, _option("--base", "REF", "The old side: a version, time, branch or tag.")]
Head = Annotated[_Text, _option("--head", "REF", "The new side.", show_default="the newest")]
Where = Annotated[_Texts, _option("--where", "COL=VALUE", "Only the rows with this value.")]
WhereFile = Annotated[
    Path | None,
    _option("--where-file", "FILE", "CSV with a header of column names, and one line per person."),
]
Downstream = Annotated[bool, Option("--downstream", help="Follow the person through lineage.")]
Tag = Annotated[
    _Texts, _option("--tag", "TAG", "Also follow the columns with this tag.", show_default="pii")
]
Columns = Annotated[_Texts, _option("--columns", "COL", "Only these columns.")]
Column = Annotated[_Text, _option("--column", "COL", "Count only changes to this column.")]
Changed = Annotated[bool, Option("--changed", help="Explain the row's last change instead.")]
Depth = Annotated[int | None, Option(min=1, help="How many jobs away.", show_default="any")]
ReplayTimeout = Annotated[
    float | None,
    _option(
        "--replay-timeout",
        "SECONDS",
        "The time limit for replaying each statement.",
        min=1,
        show_default="300",
    ),
]
Cursor = Annotated[
    Path | None,
    _option("--cursor", "FILE", "Resume from the position in this file, and update it."),
]
After = Annotated[
    _Text, _option("--after", "POSITION", "Resume after the record with this position.")
]
Out = Annotated[Path | None, _option("--out", "DIR", "Write the rows and the statements here.")]
AllowRoot = Annotated[
    _Texts, _option("--allow-root", "PATH", "Also read table files under this path.")
]
Alias = Annotated[_Texts, _option("--alias", "NAMESPACE#NAME", "Another name of the table.")]
Namespace = Annotated[str, _option("--namespace", "NAME", "The jobs' namespace.")]
Engine = Annotated[EngineName, Option(help="Where the row diffs run: here, or on Spark.")]
Run = Annotated[_Text, _option("--run", "RUN_ID", "Only this run's commits.")]
Net = Annotated[bool, Option("--net", help="Show the net change of each row.")]
AsOf = Annotated[_Text, _option("--as-of", "TIME", "As it was then (UTC if no zone).")]
Since = Annotated[_Text, _option("--since", "TIME", "Leave out what has not run since.")]
SkipEnded = Annotated[bool, Option("--skip-ended", help="Leave out edges that have ended.")]

State = Annotated[Path, _option("--state", "DIR", "The folder of the queue, store and evidence.")]
Evidence = Annotated[
    _Text, _option("--evidence", "DIR", "The folder of large id sets and captured values.")
]
Queue = Annotated[_Text, _option("--queue", "URL", "kafka://HOST:PORT/TOPIC, if not in --state.")]
Store = Annotated[
    _Text,
    _option("--store", "URL", "sqlite:PATH or postgresql://HOST:PORT/DATABASE, if not in --state."),
]
Server = Annotated[
    _Text, _option("--server", "URL", "Ask this rowline server, with ROWLINE_READ_TOKEN.")
]
ShowValues = Annotated[
    _Texts,
    _option("--show-values", "PATH", "Let readers see the row values of this table or folder."),
]
KeepDays = Annotated[
    float | None,
    _option(
        "--keep-days",
        "DAYS",
        "Prune older history from the store and the evidence.",
        min=1,
        max=MAX_DAYS,
        show_default="forever",
    ),
]
MaskSql = Annotated[bool, Option("--mask-sql", help="Take the literals out of events' SQL.")]
AlertWait = Annotated[
    float,
    _option("--alert-wait", "SECONDS", "How long rules wait for a commit's run.", min=0, max=3600),
]
PageUrl = Annotated[
    _Text, _option("--page-url", "URL", "Where people reach the page, for the links in alerts.")
]
Sink = Annotated[
    _Texts,
    _option(
        "--sink",
        "URL",
        "Where events go, such as file:events.jsonl or marquez+http://HOST:PORT. Repeatable.",
    ),
]

Start = Annotated[str, _watching("--from", "WHEN", "Where to begin: earliest, latest or a time.")]
Interval = Annotated[
    float, _watching("--interval", "SECONDS", "The time between polls.", min=0.05, max=86400)
]
IdleInterval = Annotated[
    float | None,
    _watching(
        "--idle-interval",
        "SECONDS",
        "The longest time between polls of an idle table in an object store.",
        min=0.05,
        max=86400,
        show_default="15 intervals",
    ),
]
Include = Annotated[_Texts, _watching("--include", "PATTERN", "Only these tables.")]
Exclude = Annotated[_Texts, _watching("--exclude", "PATTERN", "Not these tables.")]
TableKey = Annotated[_Texts, _watching("--table-key", "PATTERN=COL", "The key of some tables.")]
TableAlias = Annotated[
    _Texts, _watching("--table-alias", "PATTERN=NAMESPACE#NAME", "A table's other name.")
]
Capture = Annotated[
    _Texts, _watching("--capture", "PATTERN=COL", "Keep these columns' changed values; * is all.")
]
CaptureDays = Annotated[
    int | None,
    _watching(
        "--capture-days",
        "DAYS",
        "Keep captured values this long after their commit.",
        min=0,
        max=MAX_DAYS,
        show_default="forever",
    ),
]
CountColumns = Annotated[
    _Texts, _watching("--count-columns", "PATTERN", "Count these tables' updates in each column.")
]
Shard = Annotated[str, _watching("--shard", "I/N", "Take one of N shares of the tables.")]
Cursors = Annotated[
    _Text,
    _watching(
        "--cursors", "URL", "The PostgreSQL that has the watcher's cursors, if not in --state."
    ),
]

Host = Annotated[str, Option(help="The address to listen on.")]
ReadTokenFile = Annotated[
    Path | None, Option(help="Bearer tokens for readers; or set ROWLINE_READ_TOKEN.")
]
NoAuth = Annotated[bool, Option("--no-auth", help="Listen beyond loopback with no tokens.")]
TlsCert = Annotated[Path | None, Option(help="A PEM certificate chain, to serve HTTPS.")]
TlsKey = Annotated[Path | None, Option(help="The certificate's PEM key.")]

_DEFAULTS = {
    "state": DEFAULT_STATE,
    "namespace": "rowline",
    "engine": EngineName.local,
    "changed": False,
    "downstream": False,
    "net": False,
    "skip_ended": False,
}


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give typer one option for each field of a parameter that is a dataclass or a TypedDict.

    The field `allow_root` becomes the option `AllowRoot` above, and so on.
    """
    flat = []
    for parameter in inspect.signature(command).parameters.values():
        keyword = parameter.replace(kind=parameter.KEYWORD_ONLY)
        flat += [
            keyword.replace(
                name=name, annotation=globals()[name.title().replace("_", "")], default=default
            )
            for name, default in _group_defaults(parameter.annotation).items()
        ] or [keyword]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(**group_options(command, values))

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def group_options(command: Callable[..., None], values: dict[str, Any]) -> dict[str, Any]:
    """Gather the options' values into the dataclasses and TypedDicts that the command takes."""
    for name, parameter in inspect.signature(command).parameters.items():
        if fields := _group_defaults(parameter.annotation):
            given = {field: values.pop(field) for field in fields}
            values[name] = parameter.annotation(**{k: v for k, v in given.items() if v is not None})
    return values


def _group_defaults(group: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(group):
        return {f.name: None if f.default == () else f.default for f in dataclasses.fields(group)}
    names = group.__annotations__ if is_typeddict(group) else ()
    return {name: _DEFAULTS.get(name) for name in names}
