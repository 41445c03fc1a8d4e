// The small pieces that several views show.

import { get, getAll, link, remembered } from "./api.js";
import { html, put, svg } from "./dom.js";
import { csvButton } from "./downloads.js";

export const ICONS = {
  table: "M2 3h12v10H2zM2 6.5h12M6.5 6.5V13",
  view: "M1.5 8s2.5-4.5 6.5-4.5S14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8zM6.5 8a1.5 1.5 0 1 0 3 0 1.5 1.5 0 1 0-3 0",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  topic: "M2 5h8M2 8h12M2 11h8M11.5 5.5 14 8l-2.5 2.5",
  model: "M8 1.5 14 5v6l-6 3.5L2 11V5zM2 5l6 3.5L14 5M8 8.5v6",
  dashboard: "M3 13V9M6.5 13V4M10 13V7M13.5 13V2.5",
  column: "M6 2h4v12H6zM6 6h4M6 10h4",
  tag: "M2 2h5.5L14 8.5 8.5 14 2 7.5zM5 5h.01",
  job: "M5.5 3.5v9l7-4.5z",
};

const EVIDENCE = {
  stamp: "The commit names this run.",
  version: "The run reported this version as its output.",
  application: "The commit and the run have the same application id.",
  statement: "The run's SQL names this table, and it made this kind of commit at this time.",
  time: "No other run that writes this table was under way.",
  ambiguous: "More than one run could have made this commit.",
};

export const icon = (kind) =>
  svg("svg", { class: `icon ${kind}`, viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: ICONS[kind] }));

export const badge = (text, kind = "", title) => html("span", { class: `badge ${kind}`, title }, text);

export const muted = (...children) => html("span", { class: "muted" }, children);

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;

export const mono = (text) => html("span", { class: "mono" }, text);

export const sheet = (...children) => html("article", {}, children);

export const heading = (...children) => html("div", { class: "heading" }, children);

// A location is too long for a label, and its last part says the most.
export const shortName = (node) =>
  node.kind !== "job" && node.path?.endsWith(node.name)
    ? node.name.split("/").at(-1) || node.name
    : node.name;

export const nodeLink = (node, text = shortName(node)) =>
  html("a", { class: "node-link", href: link(node.kind === "job" ? "job" : "table", { id: node.id }),
    title: `${node.namespace}#${node.name}` },
    icon(node.kind), html("span", {}, text), node.droppedAt && badge("dropped"));

export const runLink = (id, text) =>
  html("a", { href: link("run", { id }), title: id, class: text ? null : "mono" }, text || id);

export const time = (iso) =>
  iso ? html("time", { datetime: iso, title: iso }, iso.slice(0, 19).replace("T", " ")) : muted("unknown");

export function duration({ startedAt, endedAt }) {
  if (!startedAt || !endedAt) return "";
  const seconds = (Date.parse(endedAt) - Date.parse(startedAt)) / 1000;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const state = (run) => badge(run.state.toLowerCase(), run.state.toLowerCase());

export const evidence = (kind) => badge(kind, `evidence ${kind}`, EVIDENCE[kind]);

export const marks = ({ masked, ended }) => [
  masked && badge("masked", "", "Reached only through a masking transformation."),
  ended && badge("ended", "", "Reached only through an edge that its job no longer has."),
];

export const endedSwitch = (skipEnded, go) => html("label", { class: "card switch" },
  html("input", { type: "checkbox", checked: skipEnded === "true" && "",
    onchange: ({ target }) => go({ skipEnded: target.checked ? "true" : null }) }),
  "Hide ended edges");

export const tags = (names) =>
  names.map((tag) => html("a", { class: "badge tag", href: link("tagged", { tag }) }, tag));

export const problem = (error) => html("p", { class: "problem", role: "alert" }, error.message);

export const section = (title, ...children) => html("section", {}, html("h2", {}, title), children);

export const facts = (pairs) =>
  html("dl", {}, Object.entries(pairs)
    .filter(([, value]) => value && value.length !== 0)
    .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

// `columns` maps a heading to a function of the item. A heading that starts with # holds numbers.
export function grid(columns, items, empty) {
  if (!items.length) return html("p", { class: "card empty" }, empty);
  const style = (heading) => ({ class: heading.startsWith("#") && "number" });
  const entries = Object.entries(columns);
  return html("div", { class: "card scrolls" }, html("table", {},
    html("thead", {}, html("tr", {}, entries.map(([name]) => html("th", style(name), name.replace("#", ""))))),
    html("tbody", {}, items.map((item) =>
      html("tr", {}, entries.map(([name, cell]) => html("td", { ...style(name), "data-label": name.replace("#", "") }, cell(item))))))));
}

export const prunedNote = (before) =>
  before && html("p", { class: "muted" }, "The history before ", time(before), " UTC has been pruned. Only some of it is left.");

// What the server said besides the records.
export const endingNotes = ({ notices = [], warnings = [] }) =>
  [...notices, ...warnings].map((text) => html("p", { class: "card gap" }, text));

// Shows the first page of an endpoint, and more on request.
export async function paged(endpoint, parameters, show) {
  const holder = html("div");
  const [items, known] = [[], new Set()];
  const keyOf = (item) => item.id ?? JSON.stringify(item);
  async function load(offset) {
    const page = await get(endpoint, { ...parameters, offset });
    // What has arrived since the last page pushes some of its items into this one.
    items.push(...page.items.filter((item) => !known.has(keyOf(item))));
    page.items.forEach((item) => known.add(keyOf(item)));
    if (page.next != null && page.next <= remembered(endpoint)) return load(page.next);
    const onclick = ({ target }) => {
      target.disabled = true;
      remembered(endpoint, page.next);
      load(page.next).catch((error) => target.replaceWith(problem(error)));
    };
    put(holder, show(items), page.next != null && html("button", { class: "more", onclick }, "Show more"),
      items.length > 0 && csvButton(endpoint, () => getAll(endpoint, parameters)), prunedNote(page.prunedBefore));
  }
  await load(0);
  return holder;
}
