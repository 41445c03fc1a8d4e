// Picks the view from the part of the address after #, so that every view is a link.

import { request } from "./api.js";
import { html, put } from "./dom.js";
import { graphView } from "./graph.js";
import { healthView } from "./health.js";
import { alertsView, commitView } from "./incident.js";
import { problem } from "./parts.js";
import { rowsView, whyView } from "./rows.js";
import { startSearch } from "./search.js";
import { jobView, runView, tablesView, tableView, taggedView, tagsView } from "./views.js";

const VIEWS = new Map(Object.entries({
  graph: graphView, tables: tablesView, table: tableView, job: jobView, run: runView,
  rows: rowsView, tagged: taggedView, tags: tagsView, health: healthView,
  alerts: alertsView, commit: commitView, why: whyView,
}));

const main = document.querySelector("main");
let visits = 0;
// How far down each address was left, for Back. A change within one table keeps the place too.
const places = new Map();
let shownAt;

async function visit() {
  const own = ++visits;
  places.set(shownAt, main.scrollTop);
  const [, name = "graph", query] = /^#\/([^?]+)\??(.*)/s.exec(location.hash) ?? [];
  // An answer that arrives after the reader has moved on is not shown.
  function show(title, element) {
    if (own !== visits) return false;
    document.title = `${title} · rowline`;
    const subject = (hash) => hash?.split("&")[0];
    const place = subject(shownAt) === subject(location.hash) ? main.scrollTop : (places.get(location.hash) ?? 0);
    if (!element.isConnected) put(main, element).scrollTop = place;
    shownAt = location.hash;
    return true;
  }
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = tab.hash === `#/${name}` ? "page" : null;
  }
  main.ariaBusy = "true";
  let again;
  try {
    if (!VIEWS.has(name)) throw new Error("There is no such page.");
    const parameters = Object.fromEntries(new URLSearchParams(query));
    // The plus sign of a zone that was typed arrives as a space.
    if (parameters.asOf) parameters.asOf = parameters.asOf.replace(/(T[\d:.]+) (?=\d)/, "$1+");
    again = await VIEWS.get(name)(parameters, show);
  } catch (error) {
    show("Problem", html("article", {}, problem(error), html("button", { onclick: visit }, "Try again")));
  }
  if (own === visits) main.ariaBusy = "false";
  if (again) setTimeout(() => own === visits && visit(), again);
}

const signOut = document.querySelector("#sign-out");
signOut.addEventListener("click", () => fetch("page/sign-out", { method: "POST" }).then(() => location.reload()));
request("page/session").then((isOpen) => { signOut.hidden = !isOpen; }, () => null);

addEventListener("hashchange", visit);
startSearch();
visit();
