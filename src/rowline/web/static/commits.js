// Commits, as a list. A count that is not known is never shown as zero.

import { link } from "./api.js";
import { html } from "./dom.js";
import { badge, count, evidence, grid, muted, nodeLink, runLink, time } from "./parts.js";

export const KINDS = ["inserted", "updated", "deleted"];

// What happened between two versions is named after the earlier one, as in 6+gap.0.
export const versionText = (version) => (version.includes("+") ? `after ${version.split("+")[0] || "the start"}` : version);

export const versionLink = (table, version) =>
  html("a", { class: "mono whole", href: link("commit", { table, version }) }, versionText(version));

function rows(commit, kind) {
  if (commit[kind] == null) return html("span", { class: "unknown", title: commit.reason }, "unknown");
  return commit[kind] ? html("span", { class: kind }, count(commit[kind])) : muted("0");
}

function changeText({ change, column, before, after }) {
  if (change === "rename") return `renamed ${before} to ${after}`;
  if (change === "add" || change === "drop") return `${change === "add" ? "added" : "dropped"} ${column}`;
  return `${column}: ${before} to ${after}`;
}

function madeBy(commit) {
  if (!commit.evidence) return muted(commit.user ? `${commit.user}, no run reported` : "no run reported");
  const runs = commit.runId
    ? runLink(commit.runId, commit.jobName)
    : commit.candidates.map((id, at) => [at > 0 && " or ", runLink(id, `…${id.slice(-8)}`)]);
  return [runs, " ", evidence(commit.evidence)];
}

const LACKING = "the store lacks the commits here";

// What the store lacks gets an entry of its own, so that it cannot pass for a quiet time.
const gapBefore = ({ table, parentVersion }) => ({
  table, version: `up to ${versionText(parentVersion)}`, kind: "gap", operation: LACKING, reason: LACKING,
  basis: "unknown", schemaChanges: [], isMissing: true,
});

const withGaps = (commits) => commits.flatMap((each) => (each.followsGap ? [each, gapBefore(each)] : [each]));

export function commitList(commits, { withTable, marksGaps, empty }) {
  return grid({
    ...(withTable && { Table: (commit) => nodeLink(commit.table) }),
    Version: (commit) => (commit.isMissing ? muted(commit.version) : versionLink(commit.table.id, commit.version)),
    "Time (UTC)": (commit) => (commit.isMissing ? muted("unknown") : time(commit.committedAt)),
    Operation: (commit) => [
      commit.operation?.toLowerCase(), " ", commit.kind && commit.kind !== "data" && badge(commit.kind),
      commit.schemaChanges.map((change) => html("div", { class: "schema-change" }, changeText(change))),
    ],
    "#Inserted": (commit) => rows(commit, "inserted"),
    "#Updated": (commit) => rows(commit, "updated"),
    "#Deleted": (commit) => rows(commit, "deleted"),
    Basis: (commit) => html("span", { class: "muted whole", title: commit.reason }, commit.basis),
    Run: (commit) => (commit.isMissing ? muted("unknown") : madeBy(commit)),
  }, marksGaps ? withGaps(commits) : commits, empty);
}
