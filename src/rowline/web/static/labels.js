// Labels that fit their node, and keep the words that tell it from the others.

import { shortName } from "./parts.js";

const ruler = document.createElement("canvas").getContext("2d");
const WORD = /[^\s_./-]+[\s_./-]*|[\s_./-]+/gu;
const MOST_WORDS = 40;
const FAMILY = getComputedStyle(document.body).fontFamily;

export function widthOf(text, font) {
  ruler.font = `${font} ${FAMILY}`;
  return ruler.measureText(text).width;
}

export function clipped(text, width, font) {
  const letters = [...text];
  if (letters.length < 80 && widthOf(text, font) <= width) return text;
  // Names that share a start differ at the end, so the middle gives way.
  for (let kept = Math.min(letters.length - 1, 40); kept > 2; kept--) {
    const short = [...letters.slice(0, kept >> 1), "…", ...letters.slice((kept >> 1) - kept)].join("");
    if (widthOf(short, font) <= width) return short;
  }
  return "…";
}

// A name's last part, and what comes before it. Spark ends a job's name with its plan, which says less.
export function partsOf(node) {
  const parts = shortName(node).split(".");
  const isSpark = node.kind === "job" && node.format === "spark";
  const own = isSpark ? parts.shift() : parts.pop();
  return [own, isSpark ? parts.join(".") : parts.at(-1)];
}

const bare = (word) => word.replace(/[\s_./-]+$/u, "");

// Gives a function that shortens one of these texts, by keeping the words that the fewest of them have.
export function shortener(texts) {
  const counts = new Map();
  for (const text of texts) {
    for (const word of new Set(text.match(WORD)?.map(bare))) counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return (text, width, font) => {
    const words = text.match(WORD) ?? [];
    if (words.length > MOST_WORDS || widthOf(text, font) <= width) return clipped(text, width, font);
    const rarest = [...words.keys()].sort((a, b) => counts.get(bare(words[a])) - counts.get(bare(words[b])));
    const kept = new Set(rarest.slice(0, 1));
    const label = () => words.map((word, at) => (kept.has(at) ? word : "…")).join("").replace(/[_ ]*…+/g, "…");
    for (const at of rarest.slice(1)) {
      kept.add(at);
      if (widthOf(label(), font) > width) kept.delete(at);
    }
    return clipped(label(), width, font);
  };
}
