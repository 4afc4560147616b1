// The spans that only some committee members predicted, each with a shortcut key.

import { compareByOffsets } from "./annotation_model.js";
import { createElement, formatPercent, getElement, replaceChildren, setText } from "./dom.js";
import { createLabelTag } from "./span_rendering.js";

const SHORTCUT_KEYS = [..."qwertyuiop"];

const compareByVotes = (first, second) => second.score - first.score;

/** Returns groups of overlapping alternatives, as `{ span, key }`. If keys run out, the most voted spans get them. */
function groupAlternatives(annotation) {
  const spansWithKey = new Set(annotation.disputedSpans.toSorted(compareByVotes).slice(0, SHORTCUT_KEYS.length));
  const groups = [];
  let groupEnd = -1;
  for (const span of annotation.disputedSpans.toSorted(compareByOffsets)) {
    if (span.start >= groupEnd) groups.push([]);
    groups.at(-1).push(span);
    groupEnd = Math.max(groupEnd, span.end);
  }
  const unusedKeys = [...SHORTCUT_KEYS];
  const assignKey = (span) => ({ span, key: spansWithKey.has(span) ? unusedKeys.shift() : null });
  return groups.map((group) => group.sort(compareByVotes).map(assignKey));
}

export function findAlternativeForKey(annotation, pressedKey) {
  return groupAlternatives(annotation).flat().find(({ key }) => key === pressedKey)?.span;
}

/** Renders the alternatives of `annotation`, which may be absent. A click calls `toggleSpan(span)`. */
export function renderAlternatives(annotation, toggleSpan) {
  const createButton = ({ span, key }) =>
    createElement(
      "button",
      { ariaPressed: annotation.hasSpan(span), onclick: () => toggleSpan(span) },
      key && createElement("kbd", {}, key.toUpperCase()),
      createElement("bdi", {}, annotation.getText(span)),
      createLabelTag(span.label),
      createElement("small", {}, `${formatPercent(span.score)}%`),
    );
  const groups = annotation ? groupAlternatives(annotation) : [];
  const isProposal = annotation?.task.recheck;
  setText("disputes-title", isProposal ? "Proposed spans" : "The models disagree");
  setText("disputes-note", isProposal ? "with the support for each" : "share of their votes");
  getElement("disputes").hidden = !groups.length;
  replaceChildren(getElement("alternatives"), groups.map((group) => createElement("div", {}, group.map(createButton))));
}
