// The explanation dialog: the evidence, features and reviews behind the selection, or behind every span.

import { postJson } from "./api.js";
import { createElement, formatCount, getElement, replaceChildren, setText } from "./dom.js";
import { projectState, refreshState } from "./project_state.js";
import { createLabelTag } from "./span_rendering.js";

const MAX_FEATURES_PER_SIGN = 5;
const EVIDENCE_FORMATTERS = {
  term: (entry) => `The term “${entry}”`,
  pattern: (entry) => `The pattern ${entry}`,
  source: (entry) => `The source ${entry}`,
  abbreviation: (entry) => `An abbreviation of “${entry}”`,
  document: () => "The same string elsewhere in the text",
};
let latestRequestId = 0;

const formatWeight = (weight) => `${weight < 0 ? "−" : "+"}${Math.abs(weight).toFixed(2)}`;

/** Trains the tagger first if `needsTraining`, which by default is true only if the project has none. */
export async function openExplanation(annotation, needsTraining = !projectState.tagger) {
  const requestId = ++latestRequestId;
  const { selection, selectedSpan, task } = annotation;
  const spans = selection ? [selectedSpan ?? { ...selection, label: "" }] : annotation.spans;
  renderDialog(needsTraining ? "Training the tagger…" : "Explaining…");
  getElement("explanation-train").onclick = () => openExplanation(annotation, true);
  getElement("explanation").showModal();
  try {
    if (needsTraining) await postJson("train").then(refreshState);
    const { explanations } = await postJson("explain", { text: task.text, spans, is_selection: Boolean(selection) });
    if (requestId !== latestRequestId) return;
    const { reviews: reviewCount, current: isCurrent } = projectState.tagger;
    const note = explanations.length
      ? `By the saved tagger (${formatCount(reviewCount, "review")}), whose spans can differ from those on screen.`
      : "Nothing is tagged or matched. Select a word to see why.";
    renderDialog(note, explanations, !isCurrent);
  } catch (error) {
    if (requestId === latestRequestId) renderDialog(error.message);
  }
}

function renderDialog(note, explanations = [], isOutdated = false) {
  setText("explanation-note", note);
  getElement("explanation-train").hidden = !isOutdated;
  replaceChildren(getElement("explanations"), explanations.map(createExplanationElement));
}

function describeEvidence({ kind, entry, label, dropped_by: rule }) {
  return `${EVIDENCE_FORMATTERS[kind](entry)}: ${label ?? "not an entity"}${rule ? `, dropped (${rule})` : ""}`;
}

function createFeatureList(title, contributions) {
  const createItem = ({ feature, weight }) =>
    createElement("li", {}, createElement("b", {}, formatWeight(weight)), createElement("span", {}, feature));
  const items = contributions.slice(0, MAX_FEATURES_PER_SIGN).map(createItem);
  const list = createElement("ul", { className: title.toLowerCase() }, items);
  return createElement("div", {}, createElement("h2", {}, title), items.length ? list : "Nothing");
}

function createExplanationElement(explanation) {
  const { text, label, tagged: isTagged, probability, score, contributions, evidence, reviews } = explanation;
  const probabilityText = probability === null ? "under 0.1%" : `${(100 * probability).toFixed(1)}%`;
  const reviewCounts = Object.entries(explanation.review_counts).map(([name, count]) => `${count} ${name}`);
  return createElement(
    "article",
    {},
    createElement(
      "h3",
      {},
      `“${text}” is ${isTagged ? "" : "not "}tagged as `,
      createLabelTag(label),
      createElement("small", {}, ` probability ${probabilityText}, score ${formatWeight(score)} against no entity`),
    ),
    evidence.map((item) => createElement("p", {}, describeEvidence(item))),
    createElement(
      "div",
      { className: "features" },
      createFeatureList("For", contributions.filter(({ weight }) => weight > 0)),
      createFeatureList("Against", contributions.filter(({ weight }) => weight < 0).reverse()),
    ),
    createElement("p", {}, `In the reviews: ${reviewCounts.join(", ") || "none"}`),
    reviews.map(({ annotation, example }) => createElement("p", { className: "muted" }, `${annotation}: ${example}`)),
  );
}
