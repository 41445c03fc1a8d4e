// A table's whole history: a chart to zoom in on, and its commits. The address holds every choice.

import { link, request } from "./api.js";
import { commitList, KINDS, versionText } from "./commits.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { count, muted, plural, prunedNote } from "./parts.js";

const PAGE = 100;
const MOST = 100_000;
const ONLY = { "": "All commits", updates: "With updates", deletes: "With deletes", schema: "With schema changes",
  unknown: "With unknown counts", "no-run": "With no run" };
const ORDERS = { "": "Newest first", oldest: "Oldest first", inserted: "Most inserted", updated: "Most updated",
  deleted: "Most deleted" };

const total = (span) => KINDS.reduce((sum, kind) => sum + span[kind], 0);
const typed = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

function placed(element, style) {
  for (const [name, share] of Object.entries(style)) element.style[name] = `${100 * share}%`;
  return element;
}

// Spans have equal lengths of time, and their sums share one scale. What is not known is hatched.
function chart({ spans, places, gaps }, table, to) {
  const [first, last] = [spans[0].start, spans.at(-1).end].map(Date.parse);
  const at = (time) => Math.min(1, Math.max(0, (Date.parse(time) - first) / (last - first + 1)));
  const most = Math.max(...spans.map(total));
  const tallest = most ? `; the tallest bar has ${plural(most, "known change")}` : "";
  function bar(span) {
    const known = KINDS.filter((kind) => span[kind] || !span.unknown).map((kind) => `${count(span[kind])} ${kind}`);
    const said = [...known, ...(span.unknown ? ["some counts are not known"] : [])].join(", ");
    const isOne = span.commits === 1;
    const title = `${typed(span.start)}, ${isOne ? `version ${versionText(span.version)}` : plural(span.commits, "commit")}: ${said}`;
    const href = isOne ? link("commit", { table, version: span.version }) : to({ start: span.start, end: span.end });
    const pieces = KINDS.filter((kind) => span[kind]).map((kind) => placed(html("i", { class: kind }), { height: span[kind] / most }));
    const classes = ["bar", span.unknown && "not-known", span.schemaChanges && "altered"].filter(Boolean).join(" ");
    return placed(html("a", { class: classes, href, title, "aria-label": title }, pieces), { left: span.place / places, width: 1 / places });
  }
  const lacking = gaps.map(({ afterTime, beforeTime }) => placed(html("div", { class: "lacking not-known", title: "The store lacks commits here" }),
    { left: at(afterTime), width: at(beforeTime) - at(afterTime) }));
  const ticks = (last > first ? [0, 0.25, 0.5, 0.75, 1] : [0]).map((share) => html("span", {}, typed(first + share * (last - first))));
  const key = (kind, text = kind) => html("span", {}, html("i", { class: kind }), text);
  return html("figure", { class: "card chart" },
    html("figcaption", {}, muted(`${plural(spans.reduce((sum, span) => sum + span.commits, 0), "commit")}${tallest}. Click a bar, or drag to zoom.`),
      KINDS.map((kind) => key(kind)), key("not-known", "unknown"), key("altered", "schema change")),
    html("div", { class: "bars", onpointerdown: (down) => brush(down, (shares) => {
      const [start, end] = shares.map((share) => new Date(first + share * (last - first)).toISOString());
      location.hash = to({ start, end });
    }) }, lacking, spans.map(bar)),
    html("div", { class: "axis" }, ticks));
}

function brush(down, zoom) {
  down.preventDefault();
  const bars = down.currentTarget;
  const { left, width } = bars.getBoundingClientRect();
  const shares = (event) => [down, event].map(({ clientX }) => Math.min(1, Math.max(0, (clientX - left) / width))).sort((a, b) => a - b);
  const band = bars.appendChild(html("div", { class: "band" }));
  const done = new AbortController();
  addEventListener("pointermove", (event) => {
    const [start, end] = shares(event);
    placed(band, { left: start, width: end - start });
  }, { signal: done.signal });
  for (const type of ["pointerup", "pointercancel"]) {
    addEventListener(type, (event) => {
      done.abort();
      band.remove();
      if (type === "pointerup" && Math.abs(event.clientX - down.clientX) > 6) zoom(shares(event));
    }, { signal: done.signal });
  }
}

export async function timeline({ node }, parameters) {
  const { start, end, only, text, order, limit = PAGE } = parameters;
  const load = (most) => request("page/timeline", { table: node.id, start, end, only, text, order, limit: most });
  const found = await load(limit);
  const to = (changes) => link("table", { ...parameters, limit: null, ...changes });
  const set = (name) => ({ target }) => (location.hash = to({ [name]: target.value }));
  const choice = (name, label, options) => html("select", { class: "button", "aria-label": label, onchange: set(name) },
    Object.entries(options).map(([value, words]) => html("option", { value, selected: value === parameters[name] && "" }, words)));
  async function all() {
    const { commits, hasMore } = await load(MOST);
    if (hasMore) throw new Error(`That is over ${count(MOST)} commits; zoom in first.`);
    return commits;
  }
  const note = (words) => html("p", { class: "card gap" }, words);
  const unknown = found.spans.reduce((sum, span) => sum + span.unknown, 0);
  const isChosen = start || end || only || text;
  return [
    found.spans.length > 0 && chart(found, node.id, to),
    (found.spans.length > 0 || isChosen) && html("div", { class: "filters" },
      choice("only", "Which commits", ONLY), choice("order", "Order", ORDERS),
      html("input", { type: "search", "aria-label": "Filter", placeholder: "Operation, job, user or version", value: text, onchange: set("text") }),
      (start || end) && html("a", { class: "button", href: to({ start: null, end: null }) }, "All history"),
      csvButton("commits", all)),
    KINDS.includes(order) && unknown > 0 && note(`${plural(unknown, "commit")} with unknown counts may come last.`),
    found.gaps.length > 0 && note(`The store lacks commits in ${plural(found.gaps.length, "place")} of this time.`),
    commitList(found.commits, { marksGaps: !(only || text || order),
      empty: isChosen ? "No commit matches." : "No commits have been reported. rowline watch reads them from the table." }),
    found.hasMore && html("button", { class: "more", onclick: () => location.replace(to({ limit: Math.min(MOST, 2 * limit) })) }, "Show more"),
    prunedNote(found.prunedBefore),
  ];
}
