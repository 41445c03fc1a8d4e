// The history of one row. The token and the question are kept only in memory.

import { get, request } from "./api.js";
import { html, put } from "./dom.js";
import { evidence, grid, muted, nodeLink, problem, runLink, section, shortName, time } from "./parts.js";

const STYLES = { insert: "inserted", update: "updated", delete: "deleted" };

let token = "";

export const showsRows = (table) => request("page/rows", { table }).catch(() => false);

async function trace(question) {
  const headers = { "Rowline-Values-Token": token };
  const response = await fetch("page/rows", { method: "POST", headers, body: JSON.stringify(question) });
  if (response.status === 401) throw new Error("That is not the values token.");
  if (!response.ok) throw new Error((await response.json()).error);
  const lines = (await response.text()).trimEnd().split("\n").map((line) => JSON.parse(line));
  const { end } = lines.pop();
  if (!end) throw new Error("The answer was cut off.");
  return { records: lines.map(({ record, ...rest }) => ({ ...record, ...rest })), renames: end.lines ?? [] };
}

function values({ cells, changed, reason, basis }) {
  const note = reason ?? (basis === "key" && "by key");
  return html("div", { class: "values" },
    cells.map(([column, before, after]) => html("div", {}, column, " ",
      before != null && html("del", {}, before), before != null && after != null && " → ",
      after != null && html("ins", {}, after))),
    changed?.length === 0 && muted("rewritten with equal values"),
    note && html("div", {}, muted(note)));
}

function madeBy(record) {
  if (record.change === "present") return "";
  const parts = [record.run && runLink(record.run, record.job), record.evidence && [" ", evidence(record.evidence)],
    record.user && html("div", {}, muted(record.user))];
  return parts.some(Boolean) ? parts : muted("no run reported");
}

function life(records) {
  const ids = [...new Set(records.map((record) => record.rowId).filter((id) => id != null))];
  return section(ids.length ? `Row ${ids.join(", then ")}` : "A row with no id", grid({
    Version: (record) => html("span", { class: "mono" }, record.version.split("+")[0]),
    "Time (UTC)": (record) => record.committedAt && time(record.committedAt),
    Change: (record) => [html("span", { class: STYLES[record.change] }, record.change), " ",
      muted(record.operation?.toLowerCase())],
    Values: values,
    Run: madeBy,
  }, records));
}

function answer({ records, renames }) {
  const rows = Map.groupBy(records, (record) => record.row);
  const gaps = rows.get(null) ?? [];
  rows.delete(null);
  return [
    gaps.map((gap) => html("p", { class: "card gap" }, `Not known, ${gap.reason}`)),
    rows.size ? [...rows.values()].map(life)
      : html("p", { class: "card empty" }, `No such row in ${gaps.length ? "the rest of " : ""}the history.`),
    rows.size > 0 && renames.map((note) => html("p", {}, muted(`The column ${note}.`))),
  ];
}

export async function rowsView({ id }, show) {
  const [{ node, columns }, { needsToken }] = await Promise.all([get("describe", { of: id }), request("page/rows", { table: id })]);
  const column = html("select", {}, columns.map(({ name }) => html("option", { value: name }, name)),
    html("option", { value: "" }, "(row id)"));
  const value = html("input", { required: "", autocomplete: "off", spellcheck: "false" });
  const secret = html("input", { type: "password", required: "", autocomplete: "off" });
  secret.value = token;
  const button = html("button", {}, "Trace");
  const result = html("div", { "aria-live": "polite" });
  async function onsubmit(event) {
    event.preventDefault();
    token = secret.value.trim();
    button.disabled = true;
    const which = column.value ? { where: [`${column.value}=${value.value}`] } : { rowId: value.value.trim() };
    put(result, await trace({ table: node.id, ...which }).then(answer, problem));
    button.disabled = false;
  }
  const field = (text, control) => html("label", {}, html("span", {}, text), control);
  show(`Rows of ${shortName(node)}`, html("article", {},
    html("div", { class: "heading" }, html("h1", {}, "Row history"), nodeLink(node)),
    html("form", { class: "card trace", onsubmit },
      field("Column", column), field("Value", value), needsToken && field("Values token", secret), button),
    result));
}
