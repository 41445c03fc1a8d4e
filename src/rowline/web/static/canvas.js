// The drawing of a graph: nodes, arrows, panning, zooming and lighting.

import { put, svg } from "./dom.js";
import { clipped, partsOf, shortener, widthOf } from "./labels.js";
import { ICONS, shortName } from "./parts.js";

const TABLE = { width: 208, height: 46 };
const JOB = { width: 96, radius: 13 };
const MARGIN = 36;

function tableShape(node, shorten) {
  const left = -TABLE.width / 2;
  const [name, place] = partsOf(node);
  const kind = node.kind === "table" ? (node.format ?? node.namespace.split(":")[0]) : node.kind;
  return [
    svg("rect", { class: "body", x: left, y: -TABLE.height / 2, ...TABLE, rx: 9 }),
    svg("rect", { class: "tile", x: left + 7, y: -13, width: 26, height: 26, rx: 7 }),
    svg("path", { class: "glyph", d: ICONS[node.kind], transform: `translate(${left + 12} -8)` }),
    svg("text", { class: "name", x: left + 39, y: -2 }, shorten(name, TABLE.width - 44, "600 13px")),
    svg("text", { class: "note", x: left + 39, y: 13 },
      clipped([place ?? kind, node.droppedAt && "dropped"].filter(Boolean).join(" · "), TABLE.width - 46, "11px")),
  ];
}

function jobShape(node, shorten) {
  const [name, rest = ""] = partsOf(node);
  const line = (style, y, text) => svg("text", { class: style, y, "text-anchor": "middle" }, text);
  return [
    svg("circle", { class: "body", r: JOB.radius }),
    svg("path", { class: "glyph", d: ICONS.job, transform: "translate(-7.5 -7) scale(.875)" }),
    line("name", 27, shorten(name, JOB.width + 36, "11px")),
    line("note", 40, clipped(rest, JOB.width, "11px")),
  ];
}

// The count of a table's neighbours that are not drawn, on the side where they would be.
function foldShape([id, direction, hidden], { x, y }, unfold) {
  const side = direction === "upstream" ? -1 : 1;
  const open = (event) => (event.stopPropagation(), unfold(`${direction}:${id}`));
  return svg("g", { class: "fold", transform: `translate(${x + side * (TABLE.width / 2 - 14)} ${y - TABLE.height / 2})`,
    tabindex: 0, role: "button", "aria-label": `Show ${hidden} more ${direction}`,
    onclick: open, onkeydown: (event) => event.key === "Enter" && open(event) },
  svg("title", {}, `Show ${hidden} more ${direction}`), svg("rect", { x: -21, y: -9, width: 42, height: 18, rx: 9 }),
  svg("text", { y: 4, "text-anchor": "middle" }, `+${hidden}`));
}

const reach = (node) => (node.kind === "job" ? JOB.radius : TABLE.width / 2);

function route(start, end, bends, [x0, y0], [x1, y1]) {
  if (x1 <= x0 && !bends.length) {
    const rise = (node) => (node.kind === "job" ? JOB.radius : TABLE.height / 2);
    const [from, to, top] = [y0 - rise(start), y1 - rise(end) - 2, Math.min(y0, y1) - 52];
    return `M${x0 - 50 * (start.kind !== "job")} ${from}C${x0 - 50} ${top} ${x1} ${top} ${x1} ${to}`;
  }
  const way = Math.sign(x1 - x0);
  const level = bends.flatMap(([x, y]) => [[x - way * 40, y], [x + way * 40, y]]);
  const points = [[x0 + way * reach(start), y0], ...level, [x1 - way * (reach(end) + 2), y1]];
  return points.map(([x, y], at) => {
    if (!at) return `M${x} ${y}`;
    const middle = (points[at - 1][0] + x) / 2;
    return `C${middle} ${points[at - 1][1]} ${middle} ${y} ${x} ${y}`;
  }).join("");
}

const arrowhead = (id) =>
  svg("marker", { id, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8,
    markerUnits: "userSpaceOnUse", orient: "auto" }, svg("path", { d: "M0 .5 8 4 0 7.5z" }));

export class Canvas {
  #nodes = new Map();
  #arrows = new Map();
  #chips = svg("g", { class: "chips" });
  #view = { x: 0, y: 0, scale: 1 };
  #dragged = false;
  #world;
  #size;

  constructor({ nodes, centres, arrows, folds, width, height }, choose, unfold) {
    const shorten = shortener(nodes.map((node) => partsOf(node)[0]));
    this.#size = { width, height };
    nodes.forEach((node, at) => {
      const [x, y] = centres[at];
      const element = svg("g", {
        class: `node ${node.kind}${node.droppedAt ? " dropped" : ""}`,
        transform: `translate(${x} ${y})`, tabindex: 0, role: "button",
        "aria-label": `${node.kind} ${shortName(node)}`, "data-id": node.id,
        onkeydown: ({ key }) => key === "Enter" && choose(node.id),
      }, svg("title", {}, node.name), node.kind === "job" ? jobShape(node, shorten) : tableShape(node, shorten));
      this.#nodes.set(node.id, { element, x, y });
    });
    for (const [a, b, bends, lastSeen] of arrows) {
      const d = route(nodes[a], nodes[b], bends, centres[a], centres[b]);
      this.#arrows.set(`${nodes[a].id} ${nodes[b].id}`, svg("path", { class: "arrow", d, "data-ended": lastSeen },
        lastSeen && svg("title", {}, `Ended, last seen ${lastSeen.slice(0, 10)}`)));
    }
    const shapes = [...this.#nodes.values()].map((node) => node.element);
    this.#world = svg("g", {}, [...this.#arrows.values()], shapes, this.#chips,
      folds.map((fold) => foldShape(fold, this.#nodes.get(fold[0]), unfold)));
    this.element = svg("svg", {
      class: "canvas", role: "group", "aria-label": "Lineage graph",
      onclick: ({ target }) => this.#dragged || choose(target.closest(".node")?.dataset.id),
      onpointerdown: (event) => this.#drag(event),
      onwheel: (event) => this.#wheel(event),
    }, svg("defs", {}, arrowhead("head"), arrowhead("lit-head")), this.#world);
  }

  has(id) {
    return this.#nodes.has(id);
  }

  // `arrows` maps "start end" to a class, and `columns` maps a node to the names to show on it.
  light(selected, arrows = new Map(), columns = new Map()) {
    const lit = new Set([selected, ...[...arrows.keys()].flatMap((pair) => pair.split(" "))]);
    this.element.classList.toggle("lighting", this.has(selected));
    this.element.classList.toggle("named", lit.size <= 80);
    for (const [id, { element }] of this.#nodes) {
      element.classList.toggle("lit", lit.has(id));
      element.classList.toggle("selected", id === selected);
    }
    for (const [pair, element] of this.#arrows) {
      element.setAttribute("class", arrows.has(pair) ? `arrow lit ${arrows.get(pair)}` : "arrow");
    }
    put(this.#chips, [...columns].filter(([id]) => this.has(id)).map(([id, names]) => {
      const { x, y } = this.#nodes.get(id);
      const text = clipped([...names].join(", "), TABLE.width - 30, "600 11px");
      const width = widthOf(text, "600 11px") + 18;
      return svg("g", { transform: `translate(${x} ${y + 29})`, "data-of": id },
        svg("rect", { x: -width / 2, y: -10, width, height: 20, rx: 10 }),
        svg("text", { y: 4, "text-anchor": "middle" }, text));
    }));
    return lit;
  }

  fit(ids) {
    const chosen = [...(ids ?? [])].map((id) => this.#nodes.get(id)).filter(Boolean);
    const span = (axis, half, whole) => {
      const values = chosen.map((node) => node[axis]);
      return values.length ? [Math.min(...values) - half, Math.max(...values) + half] : [0, whole];
    };
    const [left, right] = span("x", TABLE.width / 2, this.#size.width);
    const [top, bottom] = span("y", TABLE.height, this.#size.height);
    const { width, height } = this.element.getBoundingClientRect();
    const margin = Math.min(MARGIN, width / 28);
    const room = [(width - 2 * margin) / (right - left), (height - 4 * margin) / (bottom - top)];
    const scale = Math.max(0.005, Math.min(1.25, ...room));
    this.#show((width - (left + right) * scale) / 2, (height - (top + bottom) * scale) / 2, scale);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const view = this.#view;
    const scale = Math.min(3, Math.max(0.005, view.scale * factor));
    const grown = scale / view.scale;
    this.#show(x - (x - view.x) * grown, y - (y - view.y) * grown, scale);
  }

  #show(x, y, scale) {
    this.#view = { x, y, scale };
    this.#world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    if (scale < 0.3) this.element.style.setProperty("--scale", scale.toPrecision(2));
    this.element.classList.toggle("far", scale < 0.3);
  }

  #wheel(event) {
    event.preventDefault();
    const { left, top } = this.element.getBoundingClientRect();
    const speed = event.ctrlKey ? 0.01 : event.deltaMode ? 0.05 : 0.002;
    this.zoom(Math.exp(-event.deltaY * speed), event.clientX - left, event.clientY - top);
  }

  #drag(down) {
    const { x, y, scale } = this.#view;
    const done = new AbortController();
    this.#dragged = false;
    addEventListener("pointermove", ({ clientX, clientY }) => {
      const [dx, dy] = [clientX - down.clientX, clientY - down.clientY];
      this.#dragged ||= Math.hypot(dx, dy) > 4;
      if (this.#dragged) this.#show(x + dx, y + dy, scale);
    }, { signal: done.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => done.abort(), { signal: done.signal });
    }
  }
}
