"""`rowline demo`."""

import os
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowline.audit.why.api import open_question
from rowline.audit.why.options import WhyOptions
from rowline.cli.collector import interrupt_on_sigterm, stop_signals
from rowline.service.options import ListenOptions

if TYPE_CHECKING:
    from rowline.store.store import Store

_SHOWN = {"customers": "Delta Lake", "orders": "Iceberg V3"}


def demo(
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Serve the page here.", show_default="a free one, on a terminal"
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the store here, to use as --state.")
    ] = None,
) -> None:
    """Follow a small lake that Spark wrote from its logs to the lineage page.

    Example: rowline demo
    """
    from rowline.audit.why import text
    from rowline.cli.history import show_history
    from rowline.facets.commit_record import read_commit
    from rowline.questions.guest import Roots
    from rowline.service.demo import LAKE, demo_pipeline, keep_store
    from rowline.service.serve import serve
    from rowline.web.questions import QuestionSetup
    from rowline.web.routes import routes

    def announce(url: str, **_: object) -> None:
        typer.secho(f"\nThe lineage page is at {url} until you press Ctrl-C.", bold=True)

    interrupt_on_sigterm()
    with demo_pipeline() as (pipeline, queued, delivered):
        if out:
            keep_store(pipeline, out)
        # The commits come from a sink, so they are what a catalog would have received.
        commits = list(filter(None, map(read_commit, delivered)))
        for table, table_format in _SHOWN.items():
            typer.secho(f"{table} ({table_format})", bold=True, underline=True)
            show_history(each for each in commits if each.name == str(LAKE / table))
            print()
        assert pipeline.store
        _show_model(pipeline.store)
        typer.secho("Why a figure went wrong", bold=True, underline=True)
        where, options = ["country=DE"], WhyOptions(changed=True, store=pipeline.store.url)
        with open_question(LAKE / "finance" / "takings", where, options) as question:
            print(*text.lines(question, where), sep="\n")
        print()
        example = shlex.quote(min(str(LAKE / "orders"), os.path.relpath(LAKE / "orders"), key=len))
        print(f"{queued} events went into the queue, and {len(delivered)} reached the sink.")
        print(f"See some with:     rowline emit {example}\nTry your own with: rowline log PATH")
        if port is None and not sys.stdout.isatty():
            print("Open the page:     rowline demo --port 5050")
            return
        with stop_signals() as stop:
            # The demo has no evidence, and must not read that of the user's own state folder.
            question_setup = QuestionSetup(
                Roots(folders=(str(LAKE),)),
                {"evidence": str(LAKE / "evidence")},
                str(LAKE / "rules.yml"),
            )
            page = partial(routes, pipeline, question_setup=question_setup, open_values=True)
            serve(
                pipeline, stop, ListenOptions(), port or 0, more_routes=page, on_listening=announce
            )


def _show_model(store: "Store") -> None:
    typer.secho("What churn_model was made from", bold=True, underline=True)
    for edge in store.upstream("churn_model"):
        if edge.source and edge.job and edge.target and edge.source != edge.target:
            version = f" at version {edge.source_version}" if edge.source_version else ""
            job = edge.job.name.partition(".")[0]
            print(f"{'  ' * edge.depth}{job} read {edge.source.name}{version}")
    print()
