// Questions about rows. The values token and the answers are kept only in memory.

import { ask, remembered, request } from "./api.js";
import { html, put } from "./dom.js";
import { muted, problem } from "./parts.js";

const answers = new Map();
let token = "";

// Whether the server shows this table's values, and on what terms.
export const offerOf = (table) => request("page/rows", { table }).catch(() => null);

export const askWithToken = (path, question) => ask(path, question, { "Rowline-Values-Token": token });

export async function changedRows(question) {
  const { records, end } = await askWithToken("page/rows", question);
  return { records: records.map(({ record, ...rest }) => ({ ...record, ...rest })), end };
}

export const field = (text, control) => html("label", {}, html("span", {}, text), control);

export const textBox = (attributes) => html("input", { autocomplete: "off", spellcheck: "false", ...attributes });

// A form and its answer, which Back finds as they were left. With `atOnce`, it asks if it needs no token.
export function questionForm({ offer, verb, atOnce }, build) {
  const name = remembered("form") ?? remembered("form", Math.random());
  if (answers.has(name)) return answers.get(name);
  const [fields, answer] = build();
  const secret = html("input", { type: "password", required: "", autocomplete: "off" });
  secret.value = token;
  const button = html("button", {}, verb);
  const result = html("div", { "aria-live": "polite" });
  async function onsubmit(event) {
    event?.preventDefault();
    token = secret.value.trim();
    button.disabled = true;
    put(result, html("p", { class: "muted working" }, "Reading the table…"));
    put(result, await answer().catch(problem));
    button.disabled = false;
  }
  answers.set(name, html("div", {}, html("form", { class: "card trace", onsubmit },
    fields, offer.needsToken && field("Values token", secret), button), result));
  if (answers.size > 20) answers.delete(answers.keys().next().value);
  if (atOnce && (token || !offer.needsToken)) onsubmit();
  return answers.get(name);
}

export const listed = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

export function cells({ cells: own, changed, reason, basis }) {
  const note = reason ?? (basis === "key" && "by key");
  return html("div", { class: "values" },
    own.map(([column, before, after]) => html("div", {}, column, " ",
      before != null && html("del", {}, before), before != null && after != null && " → ",
      after != null && html("ins", {}, after))),
    changed?.length === 0 && muted("rewritten with equal values"),
    note && html("div", {}, muted(note)));
}

const STYLES = { insert: "inserted", update: "updated", delete: "deleted" };

export const change = (record) => html("span", { class: STYLES[record.change] }, record.change);

export const gapNotes = (records) =>
  records.filter((each) => each.change === "gap").map((gap) => html("p", { class: "card gap" }, `Not known, ${gap.reason}`));
