// From an alert to its commit: the rows and columns that it changed, and what was built on it.

import { ask, getAll, link, request } from "./api.js";
import { commitList, versionLink, versionText } from "./commits.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { badge, count, endingNotes, grid, heading, mono, muted, nodeLink, problem, runLink, section, sheet, shortName, time } from "./parts.js";
import { cells, change, changedRows, field, gapNotes, listed, offerOf, questionForm, textBox } from "./values.js";

const RECENT_DAYS = 30;
const ROWS_SHOWN = 100;
const ALERTS_SHOWN = 200;

export async function alertsView({ all }, show) {
  const recent = !all && await ask("api/v1/alerts", { since: new Date(Date.now() - RECENT_DAYS * 86_400_000).toISOString() });
  const isRecent = recent.records?.length > 0;
  const { records, end } = isRecent ? recent : await ask("api/v1/alerts", {});
  // Those that fired come first, so that undecided commits bury none.
  const alerts = records.reverse().sort((a, b) => (a.status === "undecided") - (b.status === "undecided"));
  const table = (alert) => alert.path ?? alert.table;
  show("Alerts", sheet(
    heading(html("h1", {}, "Alerts"), isRecent && [muted(`of the last ${RECENT_DAYS} days`),
      html("a", { class: "button", href: link("alerts", { all: true }) }, "All history")]),
    endingNotes(end),
    grid({
      "Time (UTC)": (alert) => time(alert.committedAt),
      Rule: (alert) => [alert.rule, " ", alert.status === "undecided" && badge("undecided", "running")],
      Table: (alert) => html("a", { href: link("table", { id: table(alert) }) }, shortName({ name: alert.table, path: alert.path })),
      Version: (alert) => versionLink(table(alert), alert.version),
      What: (alert) => alert.message,
      Run: (alert) => alert.run && runLink(alert.run, alert.job),
    }, alerts.slice(0, ALERTS_SHOWN), "No rule has fired."),
    alerts.length > ALERTS_SHOWN && html("p", { class: "muted" }, `These are ${ALERTS_SHOWN} of ${count(alerts.length)}. The CSV has them all.`),
    alerts.length > 0 && csvButton("alerts", () => alerts)));
}

async function rows(table, version, key) {
  const { records, end } = await changedRows({ table, version, key });
  const changes = records.filter((record) => record.change !== "gap");
  const columns = [...Map.groupBy(changes.flatMap((record) => (record.change === "update" && record.changed) || []), (name) => name)];
  const among = end.next ? ` among the first ${count(records.length)} changes` : "";
  return [
    gapNotes(records), endingNotes(end),
    columns.length > 0 && html("p", {}, `Updated columns${among}: `, columns.map(([column, own]) =>
      [html("a", { class: "mono", href: link("graph", { select: table, column }) }, column), ` (${count(own.length)}) `])),
    (changes.length > 0 || !records.length) && grid({
      Row: ({ rowId, key: known }) => [rowId != null && html("a", { href: link("rows", { id: table, rowId }) }, `row ${rowId}`), " ", known],
      Change: change,
      Values: cells,
    }, changes.slice(0, ROWS_SHOWN), "No row changed."),
    changes.length > ROWS_SHOWN && html("p", { class: "muted" }, `These are the first ${ROWS_SHOWN}. `, mono("rowline changes"), " gives them all."),
  ];
}

async function builtOn(table, version) {
  const edges = (await getAll("downstream", { table, at: version })).filter((edge) => edge.target && edge.target.id !== table);
  const targets = [...Map.groupBy(edges, (edge) => edge.target.id).values()];
  const offers = await Promise.all(targets.slice(0, 20).map(([edge]) => offerOf(edge.target.id)));
  const items = targets.map((own, at) => ({ step: own[0].depth, table: own[0].target, owners: own[0].target.owners,
    versions: [...new Set(own.map((edge) => edge.targetVersion).filter(Boolean))], certain: own.some((edge) => edge.certain),
    hasValues: Boolean(offers[at]) }));
  return [grid({
    "#Step": (item) => item.step,
    Table: (item) => [nodeLink(item.table), " ", !item.certain && badge("possibly")],
    Versions: (item) => [item.versions.slice(0, 3).map((each) => [versionLink(item.table.id, each), " "]),
      item.versions.length > 3 && muted(`and ${count(item.versions.length - 3)} more`)],
    Owners: (item) => item.owners.join(", "),
    "": (item) => item.hasValues && html("a", { href: link("why", { id: item.table.id, at: item.versions[0] }) }, "Why did a row change?"),
  }, items, "Nothing that has been reported."), items.length > 0 && csvButton("affected", () => items)];
}

export async function commitView({ table: name, version }, show) {
  const commit = await request("page/commit", { table: name, version });
  const table = commit.table.id;
  const [offer, affected] = await Promise.all([offerOf(table), builtOn(table, version).catch(problem)]);
  const form = offer && questionForm({ offer, verb: "Show rows", atOnce: true }, () => {
    const key = textBox({ placeholder: "if it has no row ids" });
    return [field("Key", key), () => rows(table, version, listed(key.value))];
  });
  const title = `Version ${versionText(version)}`;
  show(`${title}, ${shortName(commit.table)}`, sheet(
    heading(html("h1", {}, title), nodeLink(commit.table),
      offer && html("a", { class: "button", href: link("why", { id: table, at: version.split("+")[0] }) }, "Why?")),
    commitList([commit], {}),
    section("What was built on it", affected),
    section("Changed rows", form || html("p", { class: "card empty" }, "This server does not show you this table's values."))));
}
