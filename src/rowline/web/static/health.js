// How the sinks and the watched tables are doing.

import { get, getAll } from "./api.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { badge, count, grid, heading, mono, muted, problem, section, sheet, time } from "./parts.js";

const REFRESH_MILLISECONDS = 5000;
const SHOWN = 200;

const failing = (word, reason) => [badge(word, "fail"), " ", html("span", { class: "reason" }, reason)];

function age(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// A watcher that has stopped reports no problem, so the time since it caught up is always given.
export const watchState = (each) =>
  each.problem ? failing("failing", each.problem) : each.isSource ? badge("searched") : `caught up ${age(each.lagSeconds)} ago`;

function sinkState(sink) {
  if (sink.problem) return failing("paused", sink.problem);
  if (sink.deadLetters || sink.lost) return badge(sink.lost ? "events lost" : "dead letters", "fail");
  return sink.lag === 0 ? badge("up to date", "complete") : badge("catching up", "running");
}

async function sinks() {
  const number = (field) => (sink) => (sink[field] == null ? muted("unknown") : count(sink[field]));
  return [grid({
    Sink: (sink) => mono(sink.sink),
    State: sinkState,
    "#Waiting": number("lag"),
    "#Delivered": number("delivered"),
    "#Duplicates": number("duplicates"),
    "#Filtered": number("filtered"),
    "#Dead letters": number("deadLetters"),
    "#Lost": number("lost"),
  }, await getAll("status"), "No sinks."), csvButton("sinks", () => getAll("status"))];
}

async function firstOf(endpoint, columns, empty, command) {
  const { items, next } = await get(endpoint, { limit: SHOWN });
  return [grid(columns, items, empty), items.length > 0 && csvButton(endpoint, () => getAll(endpoint)),
    next != null && html("p", { class: "muted" }, "There are more, which ", mono(command), " lists.")];
}

const watched = () => firstOf("watched", {
  "Table or source": (each) => mono(each.name),
  State: watchState,
  Version: (each) => mono(each.version),
}, "No table is watched from this server's state folder.", "rowline status");

const deadLetters = () => firstOf("dead-letters", {
  "#Id": (letter) => letter.id,
  Sink: (letter) => mono(letter.sink),
  "Time (UTC)": (letter) => time(letter.time),
  Reason: (letter) => html("span", { class: "reason" }, letter.reason),
}, "None.", "rowline dlq list");

export async function healthView(parameters, show) {
  const parts = Object.entries({ Sinks: sinks, "Watched tables": watched, "Dead letters": deadLetters });
  const sections = await Promise.all(parts.map(async ([title, load]) => section(title, await load().catch(problem))));
  if (show("Health", sheet(heading(html("h1", {}, "Health")), sections))) return REFRESH_MILLISECONDS;
}
