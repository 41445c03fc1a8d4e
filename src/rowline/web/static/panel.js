// The panel beside the graph, for what is selected.

import { link } from "./api.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { partsOf, shortener } from "./labels.js";
import { badge, count, facts, icon, marks, muted, nodeLink, plural, section, shortName, tags } from "./parts.js";

// What people look at comes before what only leads to it.
const KINDS = ["dashboard", "model", "topic", "file", "view", "table", "job"];

function columnList(columns, chosen, go) {
  const buttons = columns.map(({ name, type, description: title, tags: labels }) =>
    html("button", { class: "column", title, "aria-pressed": String(name === chosen),
      onclick: () => go({ column: name === chosen ? null : name }) },
      html("span", { class: "mono" }, name), labels.map((tag) => badge(tag, "tag")), muted(type)));
  function oninput({ target }) {
    columns.forEach(({ name }, at) => (buttons[at].hidden = !name.toLowerCase().includes(target.value.toLowerCase())));
  }
  if (!columns.length) return html("p", { class: "muted" }, "None reported.");
  return [columns.length > 12 && html("input", { type: "search", "aria-label": "Find a column",
    placeholder: `Find among ${count(columns.length)}`, oninput }), html("div", { class: "box" }, buttons)];
}

// Each node once, by kind and then by distance.
function reachedList(name, rows, style) {
  if (!rows.length) return html("p", { class: "muted" }, "Nothing that has been reported.");
  const once = [...Map.groupBy(rows, (row) => row.node.id).values()].map((own) => ({
    node: own[0].node, kind: own[0].node.kind, owners: own[0].node.owners, depth: own[0].depth,
    certain: own.some((row) => row.certain), masked: own.every((row) => row.masked), ended: own.every((row) => row.ended),
  })).sort((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind) || a.depth - b.depth);
  const shorten = shortener(once.map((row) => partsOf(row.node)[0]));
  const totals = [...Map.groupBy(once, (row) => row.kind)].map(([kind, own]) => plural(own.length, kind));
  return [
    html("p", { class: "totals" }, muted(totals.join(" · ")), csvButton(name, () => once)),
    html("ul", { class: `box reached ${style}` }, once.map((row) =>
      html("li", {}, nodeLink(row.node, shorten(partsOf(row.node)[0], 190, "13px")), !row.certain && badge("possibly"), marks(row), muted(row.owners.join(", "))))),
  ];
}

export function panelOf({ details, column, impact, upstream, ended, problem }, period, go) {
  const { node, description, columns } = details;
  const isJob = node.kind === "job";
  const feeding = upstream?.flatMap((edge) => (edge.source && edge.source.id !== node.id ? [{ ...edge, node: edge.source }] : []));
  return [
    html("div", { class: "heading" }, icon(node.kind), html("h1", {}, shortName(node)),
      html("button", { class: "close", "aria-label": "Close", onclick: () => go({ select: null, column: null }) }, "×")),
    description && html("p", {}, description),
    facts({ Format: node.format, Owners: node.owners.join(", "), Tags: tags(details.tags),
      [node.path ? "Location" : "Namespace"]: html("span", { class: "mono" }, node.path ?? node.namespace) }),
    html("div", { class: "actions" },
      html("a", { class: "button primary", href: link(isJob ? "job" : "table", { id: node.id, ...period }) },
        isJob ? "Runs" : "Timeline"),
      html("a", { class: "button", href: link("graph", { around: node.id, select: node.id, ...period }) }, "Centre on it")),
    problem,
    ended.length > 0 && section("Ended", html("ul", { class: "reached ended" }, ended.map(({ other, lastSeen }) =>
      html("li", {}, nodeLink(other), muted(`last seen ${lastSeen.slice(0, 10)}`))))),
    impact && section(column ? `A change to ${column} could break` : isJob ? "It writes" : "A change could break", reachedList("impact", impact, "impact")),
    !isJob && section("Columns", columnList(columns, column, go)),
    feeding && section(column ? `${column} comes from` : isJob ? "It reads" : "It comes from", reachedList("upstream", feeding, "feeding")),
  ];
}
