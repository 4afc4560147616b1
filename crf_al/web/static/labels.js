// Label selection: the palette with its digit keys, and the finder dialog, which also adds labels.

import { postJson } from "./api.js";
import { createElement, getElement, replaceChildren } from "./dom.js";
import { runWithErrorHandling } from "./notifications.js";
import { NO_ACTIVE_OPTION, OptionList } from "./option_list.js";
import { onStateUpdate, refreshState } from "./project_state.js";
import { applyLabelColor, createLabelTag } from "./span_rendering.js";

const DIGIT_KEYS = [..."1234567890"];
const MAX_FULL_SIZE_LABEL_COUNT = 12;
const EXACT_MATCH_RANK = 0;
const SUBSEQUENCE_RANK = 3;
const NO_MATCH_RANK = -1;

const finderDialog = getElement("finder");
const finderInput = getElement("finder-input");
const optionList = new OptionList(finderInput, getElement("finder-list"));
let selectListener;
let descriptionsByLabel = new Map();
let renderedPaletteJson = null;
let isAddingLabel = false;

/** The labels in the palette. Each review is submitted with them, since the reviewer considered no others. */
export let visibleLabels = [];

export const getLabelForKey = (key) => visibleLabels[DIGIT_KEYS.indexOf(key)];
export const getLabelDescription = (label) => descriptionsByLabel.get(label) ?? "";

export function onLabelSelect(listener) {
  selectListener = listener;
}

function renderPalette({ label_names: labels, descriptions }) {
  const paletteJson = JSON.stringify([labels, descriptions]);
  if (paletteJson === renderedPaletteJson) return;
  renderedPaletteJson = paletteJson;
  visibleLabels = labels;
  descriptionsByLabel = new Map(Object.entries(descriptions));
  const buttons = labels.map((label, index) => {
    const keyHint = DIGIT_KEYS[index] && createElement("kbd", {}, DIGIT_KEYS[index]);
    const properties = { title: getLabelDescription(label), onclick: () => selectListener(label) };
    return applyLabelColor(createElement("button", properties, keyHint, label), label);
  });
  replaceChildren(getElement("palette"), buttons);
  getElement("review-view").classList.toggle("many-labels", labels.length > MAX_FULL_SIZE_LABEL_COUNT);
}

export function openLabelFinder() {
  finderInput.value = "";
  updateFinderOptions();
  finderDialog.showModal();
}

function isSubsequence(query, text) {
  let searchStart = 0;
  for (const character of query) {
    const index = text.indexOf(character, searchStart);
    if (index < 0) return false;
    searchStart = index + 1;
  }
  return true;
}

/** Returns the lowercase words of `name`. Separators and camel case both split words. */
const splitWords = (name) => name.normalize().replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2").toLowerCase().split(/[\s_.-]+/);

/** Returns 0 for equality, 1 for a prefix, 2 for a prefix at a later word, 3 for a subsequence, or NO_MATCH_RANK. */
function computeMatchRank(query, label) {
  const queryKey = splitWords(query).join("");
  const words = splitWords(label);
  const labelKey = words.join("");
  const startsAtWord = words.some((_, index) => words.slice(index).join("").startsWith(queryKey));
  const isPrefix = labelKey.startsWith(queryKey);
  return [labelKey === queryKey, isPrefix, startsAtWord, isSubsequence(queryKey, labelKey)].indexOf(true);
}

function updateFinderOptions() {
  const query = finderInput.value.trim();
  const matches = visibleLabels
    .map((label) => ({ label, rank: computeMatchRank(query, label) }))
    .filter(({ rank }) => rank !== NO_MATCH_RANK)
    .sort((first, second) => first.rank - second.rank);
  const options = matches.map(({ label }) => ({
    content: [createLabelTag(label), createElement("small", {}, getLabelDescription(label))],
    onSelect: () => selectLabel(label),
  }));
  const wordMatchCount = matches.filter(({ rank }) => rank < SUBSEQUENCE_RANK).length;
  if (query && matches[0]?.rank !== EXACT_MATCH_RANK) {
    options.splice(wordMatchCount, 0, { content: `Add the label “${query}”`, onSelect: () => addLabel(query) });
  }
  // A subsequence match is never the default. A new label needs a second Enter, so that a typo does not add one.
  optionList.setOptions(options, wordMatchCount ? 0 : NO_ACTIVE_OPTION);
}

function selectLabel(label) {
  finderDialog.close();
  selectListener(label);
}

/** The dialog stays open during the request, so that a further Enter does not submit the text without the label. */
async function addLabel(name) {
  if (isAddingLabel) return;
  isAddingLabel = true;
  const sendRequest = () => postJson("add_label", { name }).then(refreshState);
  if (await runWithErrorHandling("label", "The label was not added.", sendRequest)) selectLabel(name);
  else finderDialog.close();
  isAddingLabel = false;
}

onStateUpdate(renderPalette);
getElement("find-label").onclick = openLabelFinder;
finderInput.oninput = updateFinderOptions;
