"""The commands that query the lineage store."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer
from typer import Argument, Option

from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.settings import DEFAULT_STATE
from rowline._core.text import first_of
from rowline.cli import options
from rowline.cli.answers import GraphFormat, RowFormat, print_answers, print_graph, print_rows
from rowline.cli.output import print_notice, print_records
from rowline.cli.progress import spinner

if TYPE_CHECKING:
    from rowline.store.records import Edge
    from rowline.store.store import Store

_TABLE_HELP = "A name or the end of one, NAMESPACE#NAME, or a location."
Table = Annotated[str, Argument(metavar="TABLE", help=_TABLE_HELP)]
Column = Annotated[str | None, Option("--column", metavar="COL", help="Follow one column.")]
Rows = Annotated[RowFormat, Option("--format", help="For people, or for programs.")]
Edges = Annotated[GraphFormat, Option("--format", help="For people, for programs, or to draw.")]


class Period(TypedDict, total=False):
    as_of: str
    since: str
    skip_ended: bool


@dataclass
class StoreOptions:
    store: str | None = None
    state: Path = DEFAULT_STATE

    def open(self) -> "Store":
        from rowline.store.store import Store, store_location

        return Store(store_location(self.store, self.state))


@dataclass
class QueryOptions(StoreOptions):
    server: str | None = None

    def open(self) -> "Store":
        from rowline.store.store import Store, store_location

        return Store(store_location(self.store, self.state, self.server))


def _path_or_name(store: "Store", table: str) -> str | Path:
    """The argument as a path if the store knows a table there, and otherwise as a name."""
    # A dropped table's folder is gone, so ./ and ../ also mark a path.
    if os.path.exists(table) or table.startswith(("./", "../")):
        with suppress(RowlineError):
            store.describe(Path(table))
            return Path(table)
    return table


def _print_walk(edges: "list[Edge]", form: GraphFormat, direction: str) -> None:
    from rowline.store.queries.analysis import graph_of

    print_graph(graph_of(edges), form, empty=f"Nothing {direction} has been reported.")


def upstream(
    table: Table,
    period: Period,
    location: QueryOptions,
    column: Column = None,
    depth: options.Depth = None,
    at: options.At = None,
    format: Edges = GraphFormat.table,
) -> None:
    """Show all that feeds a table, a column or a model, with the versions that were read.

    Example: rowline upstream shop.revenue --column total --format mermaid
    """
    with location.open() as store:
        name = _path_or_name(store, table)
        edges = store.upstream(name, column, depth=depth, at=_version(store, name, at), **period)
    _print_walk(edges, format, "upstream")


def downstream(
    period: Period,
    location: QueryOptions,
    table: Annotated[str | None, Argument(metavar="TABLE", help=_TABLE_HELP)] = None,
    column: Column = None,
    depth: options.Depth = None,
    at: Annotated[
        str | None,
        Option("--at", metavar="REF", help="Show what was built on this version, time or tag."),
    ] = None,
    run: Annotated[
        str | None,
        Option("--run", metavar="RUN_ID", help="Show what was built on this run, with no TABLE."),
    ] = None,
    format: Edges = GraphFormat.table,
) -> None:
    """Show all that a table or a column feeds, or all that was built on a commit or a run.

    Example: rowline downstream s3://lake/orders --as-of 2026-03-01
    """
    with location.open() as store:
        name = None if table is None else _path_or_name(store, table)
        version = _version(store, name, at) if name else at
        edges = store.downstream(name, column, depth=depth, at=version, run=run, **period)
    if format == "table" and (run or at):
        print_records(_rebuilds(edges), options.Format.table, empty="Nothing was built on it.")
    else:
        _print_walk(edges, format, "downstream")


def _version(store: "Store", table: str | Path, ref: str | None) -> str | None:
    """The store knows versions and times. Only the table itself knows its branches and tags."""
    if not (ref and ref[0].isalpha() and (path := store.describe(table).node.path)):
        return ref
    from rowline.emitters.protocol.versions import versions_of
    from rowline.emitters.tables.table import Table

    with (opened := Table(path)).naming_errors():
        return versions_of(opened.log).version(ref).version or ref


def _rebuilds(edges: "list[Edge]") -> Iterator[dict[str, object]]:
    """One line for each table, model or dashboard."""
    for target, group in groupby(edges, lambda edge: edge.target):
        assert target
        own = list(group)
        versions = list(dict.fromkeys(filter(None, (edge.target_version for edge in own))))
        jobs = {edge.job.name for edge in own if edge.job and edge.source != target}
        yield {
            "step": own[0].depth,
            "kind": target.kind,
            "name": target.name,
            "versions": first_of(versions) if versions else None,
            "job": ", ".join(sorted(jobs)),
            "owners": ", ".join(target.owners),
            "affected": "yes" if any(edge.certain for edge in own) else "possibly",
        }


def impact(
    table: Table,
    period: Period,
    location: QueryOptions,
    column: Column = None,
    format: Rows = RowFormat.table,
) -> None:
    """List the jobs, tables, models and dashboards that a change could break, with owners.

    Example: rowline impact shop.customers --column country
    """
    from rowline.store.records import Reached

    with location.open() as store:
        found = store.impact(_path_or_name(store, table), column, **period)
    print_answers(found, Reached, format, empty="Nothing is reported to depend on it.")


def tagged(
    tag: Annotated[str, Argument(metavar="TAG", help="KEY, or KEY=VALUE.")],
    period: Period,
    location: QueryOptions,
    format: Rows = RowFormat.table,
) -> None:
    """List the columns that have a tag, and everywhere that their values flow.

    Example: rowline tagged pii --format csv
    """
    from rowline.store.records import Reached

    with location.open() as store:
        found = store.tagged(tag, **period)
    print_answers(found, Reached, format, empty="Nothing has that tag.")


def migration_order(
    tables: Annotated[list[str], Argument(metavar="TABLE...", help=_TABLE_HELP)],
    period: Period,
    location: QueryOptions,
    format: Rows = RowFormat.table,
) -> None:
    """Put tables in steps, each after all that feed it.

    Example: rowline migration-order shop.revenue shop.orders shop.customers
    """
    from rowline.store.records import Step

    with location.open() as store:
        chosen = [_path_or_name(store, table) for table in tables]
        steps = store.migration_order(chosen, **period)
    print_answers(steps, Step, format, empty="No tables.")


def tables(
    location: QueryOptions,
    search: Annotated[str, Argument(metavar="[TEXT]", help="Part of any of a table's names.")] = "",
    no_lineage: Annotated[
        bool, Option("--no-lineage", help="Only those that no job ties to another table.")
    ] = False,
    skip_ended: options.SkipEnded = False,
    format: Rows = RowFormat.table,
) -> None:
    """List the tables that the store knows.

    Example: rowline tables --no-lineage
    """
    from rowline.store.records import Node

    with location.open() as store:
        found = store.tables(search, no_lineage=no_lineage, skip_ended=skip_ended)
    print_answers(found, Node, format, empty="No tables.")


def graph(period: Period, location: QueryOptions, format: Edges = GraphFormat.table) -> None:
    """Export the whole graph.

    Example: rowline graph --format dot | dot -Tsvg > lineage.svg
    """
    with location.open() as store:
        whole = store.graph(**period)
    print_graph(whole, format, empty="No lineage has been reported.")


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="One SELECT.")],
    location: QueryOptions,
    format: Rows = RowFormat.table,
) -> None:
    """Query the views table_lineage, column_lineage, commits, runs, schema_changes and pruned.

    Example: rowline sql "SELECT job_name, sum(deleted) FROM commits GROUP BY job_name"
    """
    with location.open() as store:
        print_rows(store.sql(query), format)
        if before := store.pruned_before():
            print_notice(f"{pruned_notice(before)}; only some of its rows are left")


def declare(
    file: Annotated[Path, Argument(metavar="FILE", help="Jobs, owners, tags and aliases in YAML.")],
    location: StoreOptions,
    sink: options.Sink = None,
) -> None:
    """Add lineage that nothing reports to the store, or send it to sinks instead.

    Example: rowline declare lineage.yml
    """
    from rowline.collector.delivery.send import send
    from rowline.store.declarations import declared_events

    with location.open() as store:
        count = send(declared_events(file, store), sink or [store.url])
    typer.echo(f"Sent {count:,} declarations.", err=True)


def rebuild(location: StoreOptions) -> None:
    """Rebuild the store's tables from the events that it keeps.

    Example: rowline rebuild --store sqlite:lineage.db
    """
    with location.open() as store, spinner("Rebuilding"):
        count = store.rebuild()
    typer.echo(f"Rebuilt from {count:,} events.", err=True)
