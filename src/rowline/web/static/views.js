// The views that are read from top to bottom: a table, a job, a run, and lists.

import { absent, get, link, request } from "./api.js";
import { commitList } from "./commits.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { watchState } from "./health.js";
import {
  badge, duration, endedSwitch, facts, grid, heading, icon, marks, mono, muted, nodeLink, paged, problem, runLink,
  section, sheet, shortName, state, tags, time,
} from "./parts.js";
import { timeline } from "./timeline.js";
import { offerOf } from "./values.js";

// `asOf` and `skipEnded` only lead back to the graph as it was left.
function nodeHeading({ node, description }, { asOf, skipEnded }, more) {
  const place = { around: node.droppedAt && node.id, select: node.id, asOf, skipEnded };
  return [
    heading(icon(node.kind), html("h1", {}, shortName(node)), node.format && badge(node.format),
      node.droppedAt && badge("dropped", "fail"),
      html("a", { class: "button", href: link("graph", place) }, "Show in graph"), more),
    asOf && html("p", { class: "muted" }, `This is as of now. The graph is as of ${asOf}.`),
    description && html("p", {}, description),
  ];
}

function runList(of, empty, did) {
  return paged("runs", { of, limit: 25 }, (runs) => grid({
    Run: (run) => runLink(run.id),
    Job: (run) => nodeLink(run.job),
    ...(did && { Use: did }),
    State: state,
    "Started (UTC)": (run) => time(run.startedAt),
    "#Took": duration,
  }, runs, empty));
}

export async function tableView(parameters, show) {
  const details = await get("describe", { of: parameters.id });
  const { node, names, columns } = details;
  const has = (uses) => uses.some((use) => use.table.id === node.id);
  const did = (run) => [has(run.inputs) && "read", has(run.outputs) && "wrote",
    run.unwritten.some((table) => table.id === node.id) && "did not write"].filter(Boolean).join(", ");
  const [watched, offer, commits, runs] = await Promise.all([
    get("watched", { table: node.id }).then(({ items }) => items.map(watchState), problem),
    offerOf(node.id),
    timeline(details, parameters),
    runList(node.id, "No run has reported using it.", did),
  ]);
  show(shortName(node), sheet(
    nodeHeading(details, parameters, offer && Object.entries({ rows: "Row history", why: "Why?" }).map(([view, text]) =>
      html("a", { class: "button", href: link(view, { id: node.id }) }, text))),
    facts({
      Names: names.map((each) =>
        html("div", {}, mono(`${each.namespace}#${each.name}`), " ", !each.current && badge("former"))),
      Owners: node.owners.join(", "),
      Tags: tags(details.tags),
      Watched: watched,
      Gaps: details.recentGaps.length > 0 && details.recentGaps.map((gap) =>
        html("div", {}, "The store lacks the commits between ", mono(gap.afterVersion), " and ", mono(gap.beforeVersion))),
      Dropped: node.droppedAt && time(node.droppedAt),
    }),
    section("Timeline", commits),
    section("Columns", grid({
      Name: ({ name }) => html("a", { class: "mono", href: link("graph", { select: node.id, column: name }) }, name),
      Type: (column) => muted(column.type),
      Tags: (column) => tags(column.tags),
      Description: (column) => column.description,
    }, columns, "No schema has been reported."), columns.length > 0 && csvButton("columns", () => columns)),
    section("Runs", runs)));
}

export async function jobView({ id, ...period }, show) {
  const [details, runs] = await Promise.all([get("describe", { of: id }), runList(id, "No run has been reported.")]);
  const { node } = details;
  show(node.name, sheet(nodeHeading(details, period),
    facts({ Namespace: mono(node.namespace), Owners: node.owners.join(", "), Tags: details.tags.join(", ") }),
    section("Runs", runs)));
}

const INFERRED = { unchanged: "unchanged during the run", latest: "the latest that the log had shown" };

const usedVersion = ({ version, versionBasis }) =>
  version ? [mono(version), versionBasis in INFERRED && [" ", muted(INFERRED[versionBasis])]] : muted("not known");

export async function runView({ id }, show) {
  const run = await get("run", { id }).catch(absent);
  const [commits, children] = await Promise.all([
    paged("commits", { runId: run?.id ?? id }, (found) =>
      commitList(found, { withTable: true, empty: "No commit is linked to this run." })),
    run && runList(id, ""),
  ]);
  const uses = (title, list) => section(title,
    grid({ Table: (use) => [nodeLink(use.table), !use.certain && [" ", muted("possibly")]], Version: usedVersion }, list, "Nothing reported."),
    list.length > 0 && csvButton(title.toLowerCase(), () => list));
  show(run ? `Run of ${run.job.name}` : "Run", sheet(
    heading(icon("job"), html("h1", {}, run ? `Run of ${run.job.name}` : "Run"), run && state(run)),
    run
      ? [facts({ Id: mono(run.id), Job: nodeLink(run.job), "Started (UTC)": time(run.startedAt),
        "Ended (UTC)": run.endedAt && time(run.endedAt), Took: duration(run), Engine: run.engine, "Part of": run.parentId && runLink(run.parentId) }),
      html("div", { class: "pair" }, uses("Read", run.inputs), uses("Wrote", run.outputs)),
      run.unwritten.length > 0 && section("Did not write", grid({ Table: nodeLink }, run.unwritten))]
      : html("p", {}, "The store has no event of the run ", mono(id), "."),
    section("Commits", commits),
    children?.querySelector("table") && section("Runs within it", children)));
}

export async function tablesView({ noLineage, skipEnded }, show) {
  const tab = (text, only) =>
    html("a", { href: link("tables", { noLineage: only }), "aria-current": only === noLineage && "page" }, text);
  const list = await paged("tables", { noLineage, skipEnded }, (tables) => grid({
    Name: nodeLink,
    Format: (node) => node.format ?? muted(node.kind),
    Owners: (node) => node.owners.join(", "),
    Where: (node) => muted(mono(node.path ?? node.namespace)),
  }, tables, noLineage ? "Every table has lineage." : "No tables yet."));
  const go = (changes) => (location.hash = link("tables", { noLineage, ...changes }));
  show("Tables", sheet(heading(html("h1", {}, "Tables"), noLineage && endedSwitch(skipEnded, go),
    html("nav", { "aria-label": "Filter" }, tab("All"), tab("With no lineage", "true"))), list));
}

export async function taggedView({ tag, skipEnded }, show) {
  const list = await paged("tagged", { tag, skipEnded }, (reached) => grid({
    Where: (row) => nodeLink(row.node),
    Columns: (row) => (row.node.kind === "job" ? "" : row.columns.length ? mono(row.columns.join(", ")) : muted("any")),
    How: (row) => (!row.depth ? badge("tagged", "tag") : [row.certain ? "derived" : badge("possibly"), " ", marks(row)]),
    Owners: (row) => row.node.owners.join(", "),
  }, reached, "Nothing has this tag."));
  const [key] = tag.split("=");
  const go = (changes) => (location.hash = link("tagged", { tag, ...changes }));
  show(tag, sheet(heading(html("h1", {}, `Where ${tag} flows`), endedSwitch(skipEnded, go)),
    key !== tag && html("p", {}, html("a", { href: link("tagged", { tag: key, skipEnded }) }, `All of ${key}`)), list));
}

export async function tagsView(parameters, show) {
  const byKey = Map.groupBy(await request("page/tags"), (tag) => tag.split("=")[0]);
  show("Tags", sheet(heading(html("h1", {}, "Tags")), grid({
    Tag: ([key]) => tags([key]),
    "With a value": ([key, own]) => tags(own.filter((tag) => tag !== key)),
  }, [...byKey], "No tag has been reported."), byKey.size > 0 && csvButton("tags", () => [...byKey.values()].flat().map((tag) => ({ tag })))));
}
