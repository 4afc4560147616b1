// The status displays: review counts, F1, the stopping decision and the training status.

import { postJson } from "./api.js";
import { createElement, formatCount, formatF1, formatNumber, getElement, replaceChildren, setText } from "./dom.js";
import { clearError, runWithErrorHandling, showError } from "./notifications.js";
import { onStateUpdate, refreshState } from "./project_state.js";

/** With fewer gold texts, the estimate is more reliable than the F1 on them. */
const MIN_GOLD_TEXT_COUNT = 50;

function describeInterval({ low, high, entities: entityCount, texts: textCount }) {
  const entities = `${formatNumber(entityCount)} ${entityCount === 1 ? "entity" : "entities"}`;
  const sample = `${entities} in ${formatCount(textCount, "text")}`;
  return `90% likely between ${formatF1(low)} and ${formatF1(high)}, from ${sample}.`;
}

function renderQuality({ estimate, gold, phases: phaseCount }) {
  const scores = [
    estimate && { title: "Estimated F1", score: estimate },
    gold && { title: `F1 on ${gold.source}`, score: gold },
  ].filter(Boolean);
  if (gold?.texts >= MIN_GOLD_TEXT_COUNT) scores.reverse();
  const [primary, secondary] = scores;
  if (!primary) {
    // Only the classic method has several phases, and it has no estimate.
    const note = phaseCount > 1
      ? "Review some texts for the holdout to get a score."
      : "An estimate appears once 20 reviews with 20 entities are in.";
    return renderScore("Estimated F1", null, note);
  }
  let note = describeInterval(primary.score);
  if (secondary) note += ` ${secondary.title}: ${formatF1(secondary.score.f1)}; ${describeInterval(secondary.score)}`;
  renderScore(primary.title, primary.score, note);
}

/** `score` is `{ f1, low, high }` as fractions, or null. */
function renderScore(title, score, note) {
  setText("quality-name", title);
  setText("quality", score ? formatF1(score.f1) : "–");
  setText("quality-note", note);
  const intervalBar = getElement("interval");
  intervalBar.hidden = !score;
  for (const name of ["f1", "low", "high"]) intervalBar.style.setProperty(`--${name}`, score?.[name] ?? 0);
}

function renderStoppingDecision({ stop: canStop, advice, phase, phases: phaseCount }) {
  let heading = canStop ? "You can stop." : "Keep going.";
  if (phaseCount > 1) heading += ` Phase ${phase} of ${phaseCount}.`;
  const adviceElement = getElement("advice");
  if (adviceElement.textContent.startsWith(`${heading} ${advice}`)) return;
  const taggerLink = canStop && createElement("a", { href: "#tagger" }, "Get the tagger");
  replaceChildren(adviceElement, createElement("b", {}, heading), ` ${advice} `, taggerLink);
  adviceElement.classList.toggle("stop", canStop);
}

/** Explains the terms of the side panel, and gives the figures behind the advice. */
function renderExplanations(state) {
  const { estimate, phases: phaseCount, member_count: memberCount, round_size: roundSize } = state;
  setText("member-count", `${memberCount}`);
  let basis = `The advice is to stop once twice as many reviews would add under ${formatF1(state.min_doubling_gain)}`;
  basis += ` points of F1, and at best under ${formatF1(2 * state.min_doubling_gain)}.`;
  if (estimate?.max_doubling_gain != null) {
    basis += ` Now that is ${formatF1(estimate.doubling_gain)}, and at best ${formatF1(estimate.max_doubling_gain)}.`;
  }
  if (phaseCount > 1) {
    basis = "A phase ends once F1 on the gold texts (holdout or dev set) stops changing or, without those, once the";
    basis += ` models dispute no text. This is checked after each round of ${formatCount(roundSize, "review")}.`;
  }
  setText("advice-basis", basis);
}

function describeTrainingStatus({ training: isTraining, failure, round }) {
  if (isTraining) return { className: "training", text: "Retraining" };
  if (failure) return { className: "failed", text: "Training failed" };
  return { className: "", text: round ? `Trained on ${formatCount(round.reviews, "review")}` : "Starting" };
}

function renderTrainingStatus(state) {
  const { className, text } = describeTrainingStatus(state);
  getElement("activity").className = className;
  setText("activity", text);
  if (!state.failure) return clearError("training");
  const actions = { "Try again": () => postAndRefresh("retry") };
  showError("training", `Training failed; your reviews are saved. ${state.failure}`, actions);
}

function postAndRefresh(routeName) {
  runWithErrorHandling("request", "The request failed.", () => postJson(routeName).then(refreshState));
}

onStateUpdate((state) => {
  document.title = `${state.name} · crfal review`;
  setText("project", state.name);
  setText("review-count", formatNumber(state.reviews));
  setText("unreviewed-count", `${formatNumber(state.unreviewed)} of ${formatCount(state.texts, "text")} unreviewed.`);
  setText("holdout-count", state.holdout ? `(${formatNumber(state.holdout)})` : "");
  setText("unskip", `Bring back ${state.skipped} skipped`);
  getElement("unskip").hidden = !state.skipped;
  renderQuality(state);
  renderStoppingDecision(state);
  renderExplanations(state);
  renderTrainingStatus(state);
});
getElement("unskip").onclick = () => postAndRefresh("unskip");
