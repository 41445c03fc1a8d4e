// Lists as CSV, and the graph as a picture.

import { html } from "./dom.js";

const DRAWN = ["fill", "stroke", "stroke-width", "stroke-dasharray", "stroke-opacity", "stroke-linecap",
  "stroke-linejoin", "paint-order", "opacity", "font-family", "font-size", "font-weight", "marker-end"];
const FORMULA = /^\s*[-=+@']/;

function save(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function cell(value) {
  if (value == null || typeof value === "number" || typeof value === "boolean") return String(value ?? "");
  const named = (each) => (typeof each === "string" ? each : (each.name ?? each.table?.name ?? JSON.stringify(each)));
  const text = [value].flat().map(named).join(", ");
  // A spreadsheet would run such a text, unless it starts with an apostrophe.
  return `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// `load` gives all of the list's items, also those that are not shown.
export function csvButton(name, load) {
  async function onclick(event) {
    event.preventDefault();
    const { target } = event;
    try {
      const items = await load();
      const header = [...new Set(items.flatMap(Object.keys))];
      const lines = [header, ...items.map((item) => header.map((key) => item[key]))];
      save(`${name}.csv`, "text/csv", lines.map((line) => `${line.map(cell).join(",")}\r\n`).join(""));
    } catch (error) {
      target.after(html("span", { class: "problem", role: "alert" }, error.message));
    }
  }
  return html("button", { class: "csv", "aria-label": `Save ${name} as CSV`, onclick }, "CSV");
}

// The style sheet does not go with the file, so each shape gets its own colours.
export function savePicture(canvas, width, height) {
  const isFar = canvas.classList.contains("far");
  canvas.classList.remove("far");
  const copy = canvas.cloneNode(true);
  const shapes = copy.querySelectorAll("*");
  canvas.querySelectorAll("*").forEach((shape, at) => {
    const style = getComputedStyle(shape);
    for (const name of DRAWN) shapes[at].setAttribute(name, style.getPropertyValue(name).replace(/url\(".*#/, 'url("#'));
  });
  canvas.classList.toggle("far", isFar);
  copy.lastChild.removeAttribute("transform");
  copy.setAttribute("viewBox", `-40 -40 ${width + 80} ${height + 80}`);
  copy.style.background = getComputedStyle(document.body).backgroundColor;
  save("lineage.svg", "image/svg+xml", new XMLSerializer().serializeToString(copy));
}
