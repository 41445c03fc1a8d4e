// The search box.

import { absent, get, link, request } from "./api.js";
import { html, put } from "./dom.js";
import { badge, icon, muted, problem, shortName } from "./parts.js";

const box = document.querySelector("#search");
const list = document.querySelector("#matches");
// The text that the list has the matches of.
let listed;

const option = (href, kind, name, note) =>
  html("a", { role: "option", href, tabindex: -1 }, icon(kind), html("span", {}, name), note);

function nodeOption(node) {
  const href = node.droppedAt ? link("table", { id: node.id }) : link("graph", { select: node.id });
  const note = node.droppedAt ? badge("dropped") : muted(node.path ?? node.namespace);
  return option(href, node.kind, shortName(node), note);
}

async function matches(search) {
  const [{ tables, columns, tags, jobs, more }, run] = await Promise.all([
    request("page/matches", { search }),
    /^[0-9a-f-]{36}$/i.test(search) && get("run", { id: search }).catch(absent),
  ]);
  const found = [
    ...(run ? [option(link("run", { id: run.id }), "job", `Run of ${run.job.name}`)] : []),
    ...tables.map(nodeOption),
    ...columns.map(([table, column]) =>
      option(link("graph", { select: table.id, column }), "column", column, muted(`column of ${shortName(table)}`))),
    ...tags.map((tag) => option(link("tagged", { tag }), "tag", tag, muted("tag"))),
    ...jobs.map(nodeOption),
  ];
  const note = more.length ? `More ${more.join(" and ")} match. Add a word.` : !found.length && "Nothing matches.";
  return [found, note && html("p", { class: "muted" }, note)];
}

function open(content) {
  listed = null;
  put(list, content).hidden = !content;
  box.setAttribute("aria-expanded", String(Boolean(content)));
  list.querySelector("a")?.setAttribute("aria-selected", "true");
}

async function search() {
  const text = box.value.trim();
  const content = text && (await matches(text).catch(problem));
  if (text !== box.value.trim() || document.activeElement !== box) return;
  open(content);
  listed = text;
}

async function onKey(event) {
  if (event.key === "Enter" && listed !== box.value.trim()) await search();
  const options = [...list.querySelectorAll("a")];
  const at = options.findIndex((each) => each.hasAttribute("aria-selected"));
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && options.length) {
    event.preventDefault();
    options[at].removeAttribute("aria-selected");
    options.at((at + step) % options.length).setAttribute("aria-selected", "true");
  } else if (event.key === "Enter" && listed === box.value.trim()) options[at]?.click();
  else if (event.key === "Escape") box.blur();
}

export function startSearch() {
  let timer;
  box.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(search, 120);
  });
  box.addEventListener("keydown", onKey);
  box.addEventListener("blur", () => open(null));
  list.addEventListener("mousedown", (event) => event.preventDefault());
  list.addEventListener("click", () => setTimeout(() => {
    box.value = "";
    box.blur();
  }));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input")) return;
    event.preventDefault();
    box.focus();
  });
  // The box takes text before this script has loaded.
  search();
}
