"""One self-contained HTML page for an auditor: changes, runs, lineage and every gap."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from rowline._api.authors import Authors, table_name
from rowline._core.arguments import Location, Progress, as_list
from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.text import counted
from rowline._core.times import display_time
from rowline._version import __version__
from rowline.audit import api, display
from rowline.audit.formats import as_json
from rowline.audit.history import History
from rowline.audit.html_page import Markup, document, fact_list, html_table, tag
from rowline.audit.records import PRESENT
from rowline.audit.report_sample import Sample
from rowline.emitters.diff.unified_schema import ColumnPath
from rowline.emitters.files.batches import rows_where
from rowline.evidence.verify import Verification, check_chain
from rowline.facets.commit import Commit
from rowline.facets.events import Json
from rowline.store.records import Edge, Use


def report(
    table: Location,
    where: Sequence[str],
    row_id: Sequence[int],
    options: api.RangeOptions,
    progress: Progress = iter,
) -> str:
    """Return the HTML report on the history of some rows, or on a range of commits or a run."""
    rows = [*where, *(f"row id {each}" for each in row_id)]
    bounds = {"from": options.get("from_"), "to": options.get("to")}
    limits = [f"{k} {v}" for k, v in (bounds | {"by the run": options.get("run")}).items() if v]
    if rows and limits:
        raise RowlineError("a report covers either a row's whole history, or a range or a run")
    history = api.open_history(table, options, *bounds.values(), statistics=bool(rows))
    with api.open_authors(options) as authors:
        page = partial(_page, history, authors, history.shown_key(as_list(options.get("key"))))
        if not rows:
            tables = api.open_feed(history, options, progress)[1]
            return page(
                " ".join(["Every change", *limits]),
                tables,
                _writes(history, authors, options.get("run")),
            )
        with api.open_tracer(history, where, row_id, options, progress) as tracer:
            question = f"Every change to rows with {', '.join(rows)}"
            return page(question, [tracer.run()], tracer.state.gaps)


def _writes(history: History, authors: Authors, run: str | None) -> Iterator[int]:
    own = authors.with_descendants(run) if run else None
    for index, step in enumerate(history.steps):
        is_write = not (step.is_gap or history.changes_no_rows(index))
        if is_write and (own is None or (authors.of(step.commit).run or "").lower() in own):
            yield index


def _page(
    history: History,
    authors: Authors,
    key: Sequence[ColumnPath],
    question: str,
    tables: Iterable[pa.Table],
    unsure: Iterable[int],
) -> str:
    """`unsure` has the commits in question whose changes may be unknown, by index."""
    columns, gaps = history.columns.all, list[Json]()
    sample = Sample(lambda changes: display.for_display(changes, columns, key))
    for table in tables:
        is_gap = pc.equal(table["change"], "gap")
        gaps += as_json(table.filter(is_gap), columns)
        sample.add(rows_where(table, pc.invert(is_gap)))
    counts, listed = Counter[str](), sample.records()
    for (_, kind), count in sample.counts.items():
        counts[kind] += count
    unlisted = counts.total() - len(listed)
    changed = {version for version, kind in sample.counts if kind != PRESENT}
    in_gaps = {history.steps[n].commit.version for n in unsure if gaps} - changed
    cut = {gap["version"] for gap in gaps}
    versions, with_row = changed | in_gaps, changed | cut
    commits = [each.commit for each in history.steps if each.commit.version in versions]
    name = history.audited.root
    summary = ", ".join(counted(counts[kind], kind) for kind in ("insert", "update", "delete"))
    places = f"{len(gaps):,} more places" if gaps[1:] else "one more place"
    facts = {
        "Table": name,
        "Question": question,
        "Found": summary + (f"; in {places} the changes are not known" if gaps else ""),
        "Evidence": _evidence_status(history),
        "Made": f"{display_time(datetime.now(UTC))}, by rowline {__version__}",
    }
    more = (
        f"These are the first of each kind in each commit. {unlisted:,} more changes are counted "
        "but not listed. `rowline changes` has them all."
    )
    body = [
        tag("h1", "Row audit of ", name.rpartition("/")[2]),
        fact_list(facts),
        tag("h2", "Gaps"),
        tag("ul", *(tag("li", gap["reason"]) for gap in gaps), css="gaps")
        if gaps
        else tag("p", "None. Every commit in question was accounted for.", css="muted"),
        tag("h2", "Commits"),
        html_table(
            ("Version", "Time (UTC)", "Operation", "Inserted", "Updated", "Deleted"),
            (_commit_row(x, sample, x.version in cut) for x in commits if x.version in with_row),
            "None is known to have made such a change.",
        ),
        tag("h2", "Changes"),
        tag("p", more, css="gaps") if unlisted else None,
        *(tag("p", f"The column {note}.", css="muted") for note in display.schema_notes(history)),
        html_table(
            ("Version", "Time (UTC)", "Row", "Change", "Values", "By"),
            map(_change_row, listed),
            "None is known.",
        ),
        tag("h2", "Runs"),
        _pruned_runs_note(authors, commits),
        html_table(
            ("Version", "Job", "Run", "Linked by", "State", "Started (UTC)", "Read"),
            _run_rows(authors, commits, in_gaps),
            "No commit is tied to a run.",
        ),
        *_lineage_sections(history, authors),
    ]
    return document(f"Row audit of {name}", body)


def _evidence_status(history: History) -> str:
    result = Verification()
    if not history.evidence.head:
        return "None was kept, so all of this is read from the table."
    check_chain(history.evidence, (), result)
    if result.problems:
        return f"The chain of records is broken: {result.problems[0]}."
    chain = f"A chain of {result.commits:,} records, which ends on {result.head}."
    return " ".join(
        [chain, *result.pruned_summary, "`rowline verify` also checks the captured values."]
    )


def _commit_row(commit: Commit, sample: Sample, has_gap: bool) -> list[object]:
    counts = (sample.counts[commit.version, kind] for kind in ("insert", "update", "delete"))
    time = display_time(commit.committed_at).removesuffix(" UTC")
    cells = ((f"at least {n:,}" if n else "not known") if has_gap else f"{n:,}" for n in counts)
    return [commit.version, time, commit.operation, *cells]


def _change_row(record: Json) -> list[object]:
    values = [
        tag(
            "div",
            tag("b", cell.column),
            " ",
            None if cell.before is None else tag("del", cell.before),
            " → " if cell.before is not None and cell.after is not None else None,
            None if cell.after is None else tag("ins", cell.after),
        )
        for cell in record["cells"]
    ]
    notes = [display.EQUAL_VALUES] if record["changed"] == [] else []
    notes += filter(None, [record["reason"] or ("by key" if record["basis"] == "key" else None)])
    row = [f"#{record['row']}"] if "row" in record else []
    row += [] if record["rowId"] is None else [f"row id {record['rowId']}"]
    row += filter(None, [record["key"]])
    return [
        tag("span", record["version"], tag("div", record["operation"], css="muted")),
        display.commit_time(record).removesuffix(" UTC"),
        ", ".join(row),
        tag("span", record["change"], css=record["change"]),
        tag("div", *values, *(tag("div", note, css="muted") for note in notes), css="values"),
        display.author(record) or tag("span", "not recorded", css="muted"),
    ]


def _pruned_runs_note(authors: Authors, commits: Iterable[Commit]) -> Markup | None:
    if not (any(map(authors.may_have_lost_run, commits)) and authors.pruned_before):
        return None
    return tag("p", f"Runs may be missing: {pruned_notice(authors.pruned_before)}.", css="gaps")


def _run_rows(
    authors: Authors, commits: Iterable[Commit], in_gaps: Container[str]
) -> Iterator[list[object]]:
    for commit in commits:
        author, note = authors.of(commit), tag("div", "no change is known", css="muted")
        version = tag("span", commit.version, note if commit.version in in_gaps else None)
        unknown = "not in the store" if authors.is_pruned(commit) else "not reported"
        for run_id in [author.run] if author.run else author.candidates:
            run = authors.store.run(run_id) if authors.store else None
            yield [
                version,
                run.job.name if run else author.job,
                run_id,
                author.evidence,
                run.state if run else unknown,
                f"{run.started_at:%F %T}" if run and run.started_at else None,
                tag("span", *map(_input, run.inputs)) if run else None,
            ]


def _input(use: Use) -> Markup:
    return tag("div", use.table.name, f" at version {use.version}" if use.version else None)


def _lineage_sections(history: History, authors: Authors) -> Iterator[Markup]:
    store, name = authors.store, table_name(history.audited.root)
    for title in ("Upstream", "Downstream"):
        edges: list[Edge] = []
        empty = "Not known: there is no lineage store. Give the collector's --state or --store."
        if store:
            try:
                edges = (store.upstream if title == "Upstream" else store.downstream)(name)
                empty = "No run has reported any."
            except RowlineError as error:
                empty = f"Not known: {error}."
        yield tag("h2", title)
        yield html_table(
            ("Depth", "From", "Job", "To"),
            (
                [edge.depth, *(node and node.name for node in (edge.source, edge.job, edge.target))]
                for edge in edges
                if edge.source != edge.target
            ),
            empty,
        )
