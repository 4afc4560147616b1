// The tagger view: training the tagger, tagging typed text, and downloads.

import { postJson } from "./api.js";
import { createElement, formatCount, formatPercent, getElement, replaceChildren, setText } from "./dom.js";
import { runWithErrorHandling } from "./notifications.js";
import { onStateUpdate, projectState, refreshState } from "./project_state.js";
import { renderLabeledText } from "./span_rendering.js";

const textInput = getElement("tagger-input");
let isTraining = false;
let isTagging = false;
let taggedRequestKey = null;

/** Trains a tagger if there is none. Updating an existing one can be slow, so it takes a click or a download. */
export function enterTaggerView() {
  if (!projectState.tagger) trainTagger();
  tagInputText();
}

async function trainTagger() {
  if (isTraining) return;
  isTraining = true;
  renderView();
  await runWithErrorHandling("tagger", "The tagger was not trained.", () => postJson("train"));
  await refreshState();
  isTraining = false;
  renderView();
}

function describeTagger(tagger) {
  if (isTraining) return "Training the tagger…";
  if (!tagger) return "There is no tagger yet.";
  const origin = tagger.method === "bootstrap"
    ? "It was bootstrapped from the dictionary"
    : `It was trained on the dictionary and ${formatCount(tagger.reviews, "review")}`;
  if (!tagger.current) return `${origin}, and the project has changed since. Train it again to bring it up to date.`;
  return `${origin}, and is up to date. Use it with: crfal tag FILE --model tagger.crfal`;
}

function renderView() {
  const { tagger, holdout: holdoutCount } = projectState;
  const isUpToDate = Boolean(tagger?.current);
  setText("tagger-note", describeTagger(tagger));
  setText("train", tagger ? "Train again" : "Train");
  getElement("train").disabled = isTraining || isUpToDate;
  getElement("train").classList.toggle("primary", !isUpToDate);
  getElement("download").classList.toggle("primary", isUpToDate);
  getElement("download").hidden = isTraining || !tagger;
  getElement("download-holdout").hidden = !holdoutCount;
}

/** Sends one request at a time, and repeats it if the input or the tagger changed meanwhile. */
async function tagInputText() {
  const text = textInput.value;
  const requestKey = JSON.stringify([text, projectState.tagger]);
  if (isTagging || requestKey === taggedRequestKey || getElement("tagger-view").hidden) return;
  taggedRequestKey = requestKey;
  if (!text || !projectState.tagger) return replaceChildren(getElement("tagged"));
  isTagging = true;
  const hasSucceeded = await runWithErrorHandling("tag", "The text was not tagged.", async () => {
    const { spans } = await postJson("tag", { text });
    const createScoreElement = ({ score }) => createElement("small", {}, `${formatPercent(score)}%`);
    replaceChildren(getElement("tagged"), renderLabeledText(text, spans, createScoreElement));
  });
  isTagging = false;
  if (!hasSucceeded) replaceChildren(getElement("tagged"));
  tagInputText();
}

onStateUpdate(renderView);
onStateUpdate(tagInputText);
getElement("train").onclick = trainTagger;
textInput.oninput = tagInputText;
