"""The public surface, a line for each thing that users may rely on.

PYTHONPATH=tests python -m release.surface >> tests/release/surface.txt    adds the new lines
"""

import dataclasses
import inspect
import json
import re
import tempfile
import tomllib
import typing
from enum import Enum
from pathlib import Path

import typer.main

import rowline
import rowline.airflow
import rowline.plugins
from rowline._api.authors import LoggedCommit
from rowline._runs import Run
from rowline._runs.stamp import Stamp
from rowline.assistant.tools import TOOLS
from rowline.cli import app
from rowline.facets import alerts, commit, schema
from rowline.rules.reading import READY_MADE
from rowline.store import records
from rowline.testing import emitters, sinks
from rowline.web import openapi
from support.command import LAKE, run
from support.lineage import VIEWS
from support.page import fetch, serving
from support.shared import REPOSITORY

PINNED = Path(__file__).with_name("surface.txt")

# Of these classes, docs/plugins.md offers only some members.
_SOME_MEMBERS = {
    "Address": {"scheme", "path", "option", "options", "flag", "seconds", "secret", "error"},
    "Change": {"files", "before", "after", "row_version", "rearranges"},
    "Cursor": {"after", "table_id", "version", "table_version"},
    "DataFile": {"location", "file_format", "record_count", "size", "first_row_id", "row_version"}
    | {"deleted", "partition"},
    "HttpClient": {"post", "close"},
    "Span": {"start", "end", "branch"},
    "Storage": {"read", "read_range", "open", "files", "tag"},
    "Run": {"id", "stamp", "written", "read", "write", "read_file", "write_file", "write_model"}
    | {"sql"},
}


def _arguments(name, function):
    yield f"{name}()"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            [options] = typing.get_args(_hint(function, each.annotation)) or [None]
            yield from (f"{name}({key}=)" for key in getattr(options, "__annotations__", ()))
        elif each.name not in ("self", "cls"):
            where = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
            yield f"{name}({where}{each.name}{'' if each.default is each.empty else '='})"


def _hint(function, annotation):
    return eval(annotation, function.__globals__) if isinstance(annotation, str) else annotation


def _described(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from _arguments(name, inspect.unwrap(thing))
    if not inspect.isclass(thing):
        return
    ours = [base for base in thing.__mro__ if base.__module__.startswith("rowline")]
    members = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    fields = [key for base in reversed(ours) for key in inspect.get_annotations(base)]
    offered = _SOME_MEMBERS.get(thing.__name__)
    ordered = issubclass(thing, tuple) or dataclasses.is_dataclass(thing)
    yield from (f"{name} is a {base.__name__}" for base in ours[1:] if issubclass(base, Exception))
    for key in sorted({*members, *fields, *(offered or ())}):
        made = key == "__init__" and not fields and typing.Protocol not in thing.__bases__
        if key not in offered if offered else key.startswith("_") and not made:
            continue
        member = getattr(members.get(key), "__func__", members.get(key))
        if inspect.isfunction(member) and not key.startswith("test_"):
            yield from _arguments(f"{name}.{key}", member)
        elif not key.startswith("test_"):
            yield f"{name}.{key}" + (
                f" at {fields.index(key)}" if ordered and key in fields else ""
            )


def python():
    for module in (rowline, rowline.plugins):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))
    # The operator cannot be imported without Airflow. tests/airflow_runs uses its arguments.
    yield from (f"rowline.airflow.{name}" for name in rowline.airflow.__all__)
    for thing in (
        emitters.EmitterContract,
        emitters.TableWriter,
        sinks.SinkContract,
        sinks.Receiver,
    ):
        yield from _described(f"{thing.__module__}.{thing.__name__}", thing)
    returned = [Run, Stamp, commit.RowChanges, commit.RowIds, commit.FileCounts]
    returned += [LoggedCommit, commit.SourceTable, schema.Field, schema.SchemaChange, alerts.Alert]
    yield from _described("returned Writer.stamp", commit.CommitStamp)
    for thing in returned:
        yield from _described(f"returned {thing.__name__}", thing)
    for name, keys in READY_MADE.items():
        yield from (f"rule {name}", *(f"rule {name} {key}" for key in keys))
    for thing in records.Record.__subclasses__():
        if thing.__module__ == records.__name__:
            yield from _described(f"returned by the store {thing.__name__}", thing)
    # `_SOME_MEMBERS` goes by name, and so takes the store's Run for that of `rowline.run`.
    yield from (f"returned by the store Run.{name}" for name in records.Run.__struct_fields__)


def commands(command=None, name="rowline"):
    command = command or typer.main.get_command(app)
    yield name
    for each in command.params:
        flags = [flag for flag in each.opts if flag.startswith("--") and flag != "--help"]
        for flag in flags or ([] if each.name == "help" else [each.name.upper()]):
            yield f"{name} {flag}{'...' if each.multiple or each.nargs == -1 else ''}"
            if isinstance(each.default, Enum):
                yield from (f"{name} {flag} {choice.value}" for choice in type(each.default))
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def server():
    document = openapi.document()
    for path, methods in document["paths"].items():
        if "get" in methods:
            yield f"GET {path}"
            yield from (f"GET {path}?{each['name']}" for each in methods["get"]["parameters"])
        else:
            body = methods["post"]["requestBody"]["content"]["application/json"]["schema"]
            yield from (f"POST {path} {name}" for name in body["properties"])
    for name, tool in TOOLS.items():
        yield from (f"tool {name} {field}" for field in tool.__struct_encode_fields__)
    with tempfile.TemporaryDirectory() as state, _serving_with_a_rule(Path(state)) as url:
        for path in ("/", "/healthz", "/readyz", "/metrics", "/api/v1/openapi.json"):
            yield from [f"GET {path}"] if fetch(url + path).status == 200 else []
        for path in ("/api/v1/lineage", "/api/v1/lineage/batch", "/mcp"):
            yield from [f"POST {path}"] if fetch(url + path).status == 405 else []
        metrics = fetch(f"{url}/metrics").data.decode()
    names = re.findall(r"^# TYPE (rowline_\w+)", metrics, re.MULTILINE)
    yield from (f"metric {name}" for name in names if not name.endswith("_created"))


def _serving_with_a_rule(state):
    (config := state / "rowline.yml").write_text("rules: [shrink]")
    return serving(state, "--watch", LAKE, ROWLINE_CONFIG=str(config))


def data():
    with tempfile.TemporaryDirectory() as state, rowline.Store(Path(state, "store.db")) as store:
        store.create()
        for view in (*VIEWS, "pruned"):
            yield from (
                f"view {view}.{name}" for name in store.sql(f"SELECT * FROM {view}").columns
            )
        traced = rowline.trace(LAKE / "orders", row_id=1, state=state)
        readers = {
            "changes": rowline.changes(LAKE / "orders", state=state),
            "diff": rowline.diff(LAKE / "orders"),
            "blame": rowline.blame(LAKE / "orders", state=state),
            "revert": rowline.revert(LAKE / "customers", from_=13, state=state),
        }
        asked = {"table": "takings", "where": "country=DE", "state": Path(state, "demo")}
        assert run("demo", "--out", asked["state"]).returncode == 0
        readers |= {
            "why": rowline.why(**asked).read_all(),
            "why --changed": rowline.why(**asked, changed=True).read_all(),
            "locate": rowline.locate(LAKE / "orders", "id=1004", state=state),
        }
    yield from (f"record {name}" for name in traced.column_names)
    for verb, reader in readers.items():
        yield from (f"record of {verb} {name}" for name in reader.schema.names)
    yield from (f"summary of diff {name}" for name in rowline.diff(LAKE / "orders", summary=True))
    for file in sorted((REPOSITORY / "schemas").glob("*.json")):
        yield from _schema_lines(f"schema {file.name} ", json.loads(file.read_text()))


def _schema_lines(place, node):
    if isinstance(node, list):
        for each in node:
            yield from _schema_lines(place, each)
    for key, value in node.items() if isinstance(node, dict) else ():
        if key in ("$id", "const", "enum"):
            yield from (f"{place} = {each}" for each in (value if key == "enum" else [value]))
        elif key in ("properties", "$defs"):
            for name, child in value.items():
                yield f"{place}/{name}"
                yield from _schema_lines(f"{place}/{name}", child)
        else:
            yield from _schema_lines(place, value)


def package():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"dev", "spark-tests"}
    yield from (f"extra {name}" for name in sorted(extras))
    for group, points in project["entry-points"].items():
        yield from (f"entry point {group} {name}" for name in points)


def surface():
    return list(dict.fromkeys([*python(), *commands(), *server(), *data(), *package()]))


def pinned():
    return list(filter(None, PINNED.read_text().splitlines()))


if __name__ == "__main__":
    known = set(pinned())
    print("".join(f"{line}\n" for line in surface() if line not in known), end="")
