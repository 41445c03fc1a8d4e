// The graph view: the canvas, its tools, and what is selected.

import { get, getAll, link, request, url } from "./api.js";
import { Canvas } from "./canvas.js";
import { html, put } from "./dom.js";
import { savePicture } from "./downloads.js";
import { panelOf } from "./panel.js";
import { endedSwitch, muted, plural, problem, shortName } from "./parts.js";
import { columnPath, nodePath } from "./paths.js";

const LEGEND = { direct: "carries its values", indirect: "filters or joins", possible: "not reported" };
const EXPORTS = { mermaid: "Mermaid", dot: "DOT", csv: "CSV" };
const DEPTHS = [1, 2, 3, 5, 10];

// The drawing stays while only the selection changes.
let current = null;

const keyOf = ({ around, whole, depth, open, asOf, skipEnded }) => JSON.stringify([around, whole, depth, open, asOf, skipEnded]);

export async function graphView(parameters, show) {
  const { select, column, around, whole, depth, open, asOf, skipEnded } = parameters;
  const isDrawn = !select || around || (current?.canvas && !current.drawing.around);
  const fresh = current?.key !== keyOf(parameters) || !current.element.isConnected || !isDrawn;
  if (fresh) {
    const drawing = await request("page/drawing", { select, around, whole, depth, open, asOf, skipEnded });
    // In a large store the first selection becomes the centre, and later ones leave it there.
    parameters = { ...parameters, around: drawing.around };
    const built = { key: keyOf(parameters), ...build(drawing, parameters) };
    if (!show("Graph", built.element)) return;
    history.replaceState(history.state, "", link("graph", parameters));
    current = built;
  }
  const view = current;
  const clicked = view.clicked;
  Object.assign(view, { parameters, clicked: false });
  if (fresh) view.canvas?.fit();
  const shown = await selection(view, parameters).catch((error) => ({ panel: problem(error) }));
  if (!show(shown.title ?? "Graph", view.element)) return;
  put(view.exports, exports(view));
  put(view.panel, shown.panel).hidden = !shown.panel;
  view.panel.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
  view.legend.hidden = !(column && shown.columns);
  const lit = view.canvas?.light(shown.id, shown.arrows, shown.columns);
  const opened = Boolean(shown.panel) !== Boolean(view.isOpen);
  view.isOpen = Boolean(shown.panel);
  if (opened || !clicked) view.canvas?.fit(shown.id && !view.drawing.around ? lit : null);
}

function go(changes) {
  current.clicked = !changes.column;
  location.hash = link("graph", { ...current.parameters, ...changes });
}

function build(drawing, parameters) {
  const panel = html("aside", { hidden: "", "aria-label": "Selection" });
  const legend = html("div", { class: "card legend", hidden: "" },
    Object.entries(LEGEND).map(([kind, text]) => html("span", { class: kind }, text)));
  const unfold = (side) => go({ open: [parameters.open, side].filter(Boolean).join(",") });
  const canvas = drawing.nodes?.length ? new Canvas(drawing, (select) => go({ select, column: null }), unfold) : null;
  const exports = html("div", { class: "card" });
  const stage = html("div", { class: "stage" },
    canvas ? [canvas.element, zoomTools(canvas), legend] : nothing(drawing, parameters),
    tools(drawing, parameters, canvas && exports));
  return { element: html("div", { class: "graph" }, stage, panel), drawing, canvas, panel, legend, exports };
}

function nothing({ isLarge, canDraw, asOf }, parameters) {
  const [title, ...text] = isLarge
    ? [canDraw ? "Which table?" : "Too large for one picture", "Press / and search for a table, to see the graph around it. ",
      canDraw && html("a", { href: link("graph", { ...parameters, whole: true }) }, "Draw all of it")]
    : asOf
      ? ["Nothing yet at that time", "No table had been reported by then."]
      : ["No lineage yet", "Send OpenLineage events to this server, or run ",
        html("code", {}, `rowline watch PATH --sink ${location.origin}`)];
  return html("div", { class: "nothing" }, html("h1", {}, title), html("p", {}, text));
}

// The box leaves out :00, and the server would then take the end of that minute.
const withSeconds = (time) => (time.length === 16 ? `${time}:00` : time);

function tools({ nodes = [], around, asOf }, parameters, exports) {
  const { skipEnded, depth = "2" } = parameters;
  const jobs = nodes.filter((node) => node.kind === "job").length;
  const time = html("input", { type: "datetime-local", step: 1, value: asOf?.slice(0, 19),
    onblur: ({ target }) => withSeconds(target.value) !== target.defaultValue && go({ asOf: withSeconds(target.value) }),
    onkeydown: ({ key, target }) => key === "Enter" && target.blur() });
  const steps = [...new Set([...DEPTHS, Number(depth)])].sort((a, b) => a - b).map((each) =>
    html("option", { value: each, selected: each === Number(depth) && "" }, plural(each, "step")));
  return html("div", { class: "tools" },
    nodes.length > 0 && html("span", { class: "card total" }, `${plural(nodes.length - jobs, "dataset")} · ${plural(jobs, "job")}`),
    around && [
      html("select", { class: "button", "aria-label": "Depth", onchange: ({ target }) => go({ depth: target.value }) }, steps),
      html("a", { class: "button", href: link("graph", { whole: true, asOf: parameters.asOf, skipEnded }) }, "Whole graph")],
    html("label", { class: "card as-of" }, muted("As of (UTC)"), time,
      asOf && html("a", { href: link("graph", { ...parameters, asOf: null }) }, "now")),
    endedSwitch(skipEnded, go),
    exports && html("details", { class: "menu" }, html("summary", { class: "button" }, "Export"), exports));
}

function exports({ canvas, drawing, parameters }) {
  const { select, column, around, whole, depth, open, asOf, skipEnded } = parameters;
  const shown = { select, column, around, whole, depth, open, asOf, skipEnded };
  return [
    html("button", { onclick: () => savePicture(canvas.element, drawing.width, drawing.height) }, "Picture"),
    Object.entries(EXPORTS).map(([format, name]) =>
      html("a", { href: url("page/drawing", { format, ...shown }), download: `lineage.${format}` }, name)),
  ];
}

function zoomTools(canvas) {
  const button = (text, label, onclick) => html("button", { "aria-label": label, onclick }, text);
  return html("div", { class: "zoom" },
    button("+", "Zoom in", () => canvas.zoom(1.4)),
    button("−", "Zoom out", () => canvas.zoom(1 / 1.4)),
    button("Fit", "Fit to the window", () => canvas.fit()));
}

async function selection({ drawing }, { select, column, asOf, skipEnded }) {
  if (!select) return {};
  const period = { asOf, skipEnded };
  const details = await get("describe", { of: select, asOf });
  const { id, kind } = details.node;
  const found = { details, ended: endedArrows(drawing, id) };
  let path = { arrows: nodePath(drawing.edges ?? [], id) };
  try {
    const walk = (route) => getAll(route, { table: id, column, ...period });
    const [impact, upstream, downstream] = kind === "job" ? usesOf(drawing, id)
      : await Promise.all([walk("impact"), walk("upstream"), column && walk("downstream")]);
    Object.assign(found, { column, impact, upstream });
    if (downstream) path = columnPath(id, column, upstream, downstream);
  } catch (error) {
    found.problem = problem(error);
  }
  return { id, title: shortName(details.node), panel: panelOf(found, period, go), ...path };
}

// What a job writes, and what it reads, in the forms of `impact` and `upstream`.
function usesOf({ nodes = [], edges = [], marks }, id) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const own = edges.flatMap(([source, job, target], at) =>
    (job === id ? [{ source: byId.get(source), node: byId.get(target), depth: 1, ...marks[at] }] : []));
  return own.length ? [own.filter((edge) => edge.node), own] : [];
}

function endedArrows({ nodes, arrows = [] }, id) {
  return arrows
    .filter(([a, b, , lastSeen]) => lastSeen && [nodes[a].id, nodes[b].id].includes(id))
    .map(([a, b, , lastSeen]) => ({ other: nodes[nodes[a].id === id ? b : a], lastSeen }));
}
