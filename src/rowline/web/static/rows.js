// The history of one row, and why it is as it is.

import { get, link, request } from "./api.js";
import { versionLink } from "./commits.js";
import { html } from "./dom.js";
import { endingNotes, evidence, grid, heading, muted, nodeLink, runLink, section, sheet, shortName, time } from "./parts.js";
import { askWithToken, cells, change, changedRows, field, gapNotes, listed, questionForm, textBox } from "./values.js";

function madeBy(record, table) {
  if (record.change === "present") return "";
  const candidates = record.evidence === "ambiguous" && html("a", { href: link("commit", { table, version: record.version }) }, "one of several");
  const parts = [record.run ? runLink(record.run, record.job) : candidates, record.evidence && [" ", evidence(record.evidence)],
    record.user && html("div", {}, muted(record.user))];
  return parts.some(Boolean) ? parts : muted("no run reported");
}

function life(records, table) {
  const ids = [...new Set(records.map((record) => record.rowId).filter((id) => id != null))];
  return section(ids.length ? `Row ${ids.join(", then ")}` : "A row with no id", grid({
    Version: (record) => versionLink(table, record.version),
    "Time (UTC)": (record) => record.committedAt && time(record.committedAt),
    Change: (record) => [change(record), " ", muted(record.operation?.toLowerCase())],
    Values: cells,
    Run: (record) => madeBy(record, table),
  }, records));
}

async function history(table, question) {
  const { records, end } = await changedRows({ table, ...question });
  const rows = Map.groupBy(records.filter((record) => record.row != null), (record) => record.row);
  return [
    gapNotes(records), endingNotes(end),
    rows.size ? [...rows.values()].map((own) => life(own, table))
      : html("p", { class: "card empty" }, `No such row in ${records.length ? "the rest of " : ""}the history.`),
    rows.size > 0 && end.lines?.map((note) => html("p", {}, muted(`The column ${note}.`))),
  ];
}

async function cause(table, question) {
  const { records, end } = await askWithToken("api/v1/why", { table, changed: true, text: true, limit: 1000, ...question });
  const first = records.filter((record) => record.firstCause);
  const commits = [...Map.groupBy(first, (record) => `${record.path} ${record.version}`).values()].map(([record]) => record);
  return [
    html("pre", { class: "card" }, end.lines.join("\n")),
    endingNotes(end), end.next && html("p", { class: "card gap" }, "More commits may be among the causes. `rowline why` lists them all."),
    commits.length > 0 && section("Where it began", grid({
      Table: (record) => record.table,
      Version: (record) => record.version && versionLink(record.path ?? record.table, record.version),
      Run: (record) => madeBy(record, record.path ?? record.table),
    }, commits)),
  ];
}

async function rowView(id, show, title, verb, answer, rowId) {
  const [{ node, columns }, offer] = await Promise.all([get("describe", { of: id }), request("page/rows", { table: id })]);
  const form = questionForm({ offer, verb, atOnce: rowId }, () => {
    const option = (value, text = value) => html("option", { value }, text);
    const column = html("select", {}, columns.map(({ name }) => option(name)),
      offer.formerColumns.map((name) => option(name, `${name} (former)`)), answer === history && option("", "(row id)"));
    const [value, key] = [textBox({ required: "", value: rowId }), textBox({ placeholder: "if it has no row ids" })];
    if (rowId) column.value = "";
    const which = () => (column.value ? { where: [`${column.value}=${value.value}`] } : { rowId: value.value.trim() });
    return [[field("Column", column), field("Value", value), field("Key", key)],
      () => answer(node.id, { key: listed(key.value), ...which() })];
  });
  show(`${title}, ${shortName(node)}`, sheet(heading(html("h1", {}, title), nodeLink(node)), form));
}

export const rowsView = ({ id, rowId }, show) => rowView(id, show, "Row history", "Trace", history, rowId);

export const whyView = ({ id, at }, show) =>
  rowView(id, show, `Why did a row change${at ? `, up to version ${at}` : ""}?`, "Explain", (table, row) => cause(table, { at, ...row }));
