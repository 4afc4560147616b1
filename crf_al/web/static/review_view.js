// The review view: its buttons, its shortcut keys and its empty state.

import { findAlternativeForKey, renderAlternatives } from "./alternatives.js";
import { openConceptFinder, renderConcept } from "./concepts.js";
import { createElement, formatCount, getElement, replaceChildren, setText } from "./dom.js";
import { isCharacterMode, registerEditorHandlers, renderEditor, scrollToSelection } from "./editor.js";
import { openExplanation } from "./explanation.js";
import { highlightOpenReview, onReviewOpen } from "./history.js";
import { getLabelForKey, onLabelSelect, openLabelFinder } from "./labels.js";
import { showNotice } from "./notifications.js";
import { onStateUpdate, projectState } from "./project_state.js";
import {
  canRedo, canUndo, closeWorklist, getCurrentAnnotation, getWorklistIndex, isBusy, isQueueExhausted, loadNextTask,
  onSessionChange, openAdjacentReview, redoLastAction, reopenReview, session, setHoldoutMode, skipTask, submitReview,
  undoLastAction, updateSpanLabels,
} from "./review_session.js";

const COMMANDS_BY_KEY = {
  Enter: submitReview,
  a: submitReview,
  s: skipTask,
  z: ({ shiftKey }) => (shiftKey ? redoLastAction() : undoLastAction()),
  b: () => openAdjacentReview(1),
  f: () => openAdjacentReview(-1),
  l: openLabelFinder,
  h: explainCurrentText,
  k: () => openConceptFinder(getCurrentAnnotation(), setConcept),
  c: () => (getElement("characters").ariaPressed = !isCharacterMode()),
};
const KEYS_BY_BUTTON_ID = { accept: "a", skip: "s", back: "b", forward: "f", characters: "c", explain: "h", concept: "k" };
/** Each handler receives the Annotation and the key event. */
const EDITS_BY_KEY = {
  ArrowLeft: (annotation, { shiftKey }) => moveHorizontally(annotation, -1, shiftKey),
  ArrowRight: (annotation, { shiftKey }) => moveHorizontally(annotation, 1, shiftKey),
  ArrowUp: (annotation) => annotation.selectAdjacentSpan(-1),
  ArrowDown: (annotation) => annotation.selectAdjacentSpan(1),
  Home: (annotation) => restartSelection(annotation, 1),
  End: (annotation) => restartSelection(annotation, -1),
  "[": (annotation) => annotation.moveSelectionEdge("start", -1, isCharacterMode()),
  "]": (annotation) => annotation.moveSelectionEdge("start", 1, isCharacterMode()),
  Escape: (annotation) => annotation.setSelection(null),
  x: removeSelectedSpans,
  Delete: removeSelectedSpans,
  Backspace: removeSelectedSpans,
};

const editorElement = getElement("text");
let renderedLabelsJson = null;

function moveHorizontally(annotation, screenDirection, extendsSelection) {
  const isRightToLeft = getComputedStyle(editorElement).direction === "rtl";
  const textDirection = isRightToLeft ? -screenDirection : screenDirection;
  if (extendsSelection) annotation.extendSelection(textDirection, isCharacterMode());
  else annotation.moveSelection(textDirection, isCharacterMode());
}

/** Selects the first (`direction` 1) or last (-1) span or unit. */
function restartSelection(annotation, direction) {
  annotation.setSelection(null);
  annotation.moveSelection(direction, isCharacterMode());
}

function removeSelectedSpans(annotation) {
  if (annotation.selection) annotation.removeOverlappingSpans(annotation.selection);
}

/** Calls `edit(annotation)` and renders the result, unless there is no task or a request is pending. */
function applyEdit(edit) {
  const annotation = getCurrentAnnotation();
  if (!annotation || isBusy()) return;
  edit(annotation);
  renderView();
  focusEditor();
}

/** Enter activates a focused button, so the focus must follow the user's attention to the text. */
function focusEditor() {
  editorElement.focus({ preventScroll: true });
}

function setConcept(conceptId) {
  applyEdit((annotation) => annotation.setSelectedConcept(conceptId));
}

function explainCurrentText() {
  const annotation = getCurrentAnnotation();
  if (!annotation) return;
  const isBlindReview = annotation.task.holdout || annotation.task.second;
  if (isBlindReview) showNotice("This review must be independent of the tagger, so it has no explanation.");
  else openExplanation(annotation);
}

function labelSelection(label) {
  applyEdit((annotation) => {
    if (annotation.selection) annotation.addSpan({ ...annotation.selection, label });
  });
}

function toggleAlternative(span) {
  applyEdit((annotation) => annotation.toggleSpan(span));
}

export function enterReviewView() {
  focusEditor();
}

/** Runs the shortcut for the normalized `key`, and returns whether there is one. */
export function handleKeyPress(key, event) {
  if (Object.hasOwn(EDITS_BY_KEY, key)) {
    applyEdit((annotation) => EDITS_BY_KEY[key](annotation, event));
    scrollToSelection();
    return true;
  }
  if (Object.hasOwn(COMMANDS_BY_KEY, key)) {
    focusEditor();
    if (!event.repeat) COMMANDS_BY_KEY[key](event); // Key repeat must not submit unread texts.
    return true;
  }
  const label = getLabelForKey(key);
  const alternative = getCurrentAnnotation() && findAlternativeForKey(getCurrentAnnotation(), key);
  if (label) labelSelection(label);
  else if (alternative) toggleAlternative(alternative);
  return Boolean(label || alternative);
}

function describeQueryReason({ task, disputedSpans }) {
  if (session.worklist) {
    const position = `${getWorklistIndex() + 1} of ${session.worklist.tasks.length} left`;
    return `${session.worklist.title}, ${position}. ${task.note ?? ""}`;
  }
  if (session.reopenedAnnotation) return task.reviewer ? `An earlier review, by ${task.reviewer}` : "An earlier review";
  if (task.holdout) return "Drawn at random, pre-annotated by the dictionary alone";
  if (task.new_labels.length) return `Back for a label that you added: ${task.new_labels.join(", ")}`;
  if (disputedSpans.length) return "Chosen because the models disagree";
  return task.spans.length ? "The models agree on this text" : "Nothing is pre-annotated. Mark every entity.";
}

/** The holdout switch applies to new tasks, so it can differ from the destination of the task on screen. */
function renderDestination(task) {
  const destination = task?.holdout ? "the holdout" : "training";
  getElement("holdout").checked = session.isHoldoutMode;
  setText("destination", `For ${destination}`);
  getElement("destination").classList.toggle("holdout", Boolean(task?.holdout));
  const isDifferent = task && task.holdout !== session.isHoldoutMode;
  setText("holdout-note", isDifferent ? `This applies from the next text. The one on screen is for ${destination}.` : "");
}

function renderView() {
  const annotation = getCurrentAnnotation();
  const isReopened = Boolean(session.reopenedAnnotation);
  getElement("empty").hidden = Boolean(annotation);
  getElement("editor").hidden = !annotation;
  getElement("accept").disabled = !annotation;
  getElement("skip").disabled = !annotation;
  getElement("undo").disabled = !canUndo();
  getElement("redo").disabled = !canRedo();
  getElement("close-worklist").hidden = !session.worklist;
  getElement("forward").disabled = !isReopened;
  getElement("accept").firstChild.textContent = isReopened && !annotation.task.offered ? "Save" : "Accept";
  getElement("skip").firstChild.textContent = isReopened && !session.worklist ? "Cancel " : "Skip ";
  renderDestination(annotation?.task);
  renderConcept(annotation);
  highlightOpenReview(session.reopenedAnnotation?.task.id);
  renderAlternatives(annotation, toggleAlternative);
  if (!annotation) return renderEmptyState();
  setText("reason", describeQueryReason(annotation));
  renderEditor(annotation);
}

function describeEmptyState() {
  const { failure, unreviewed: unreviewedCount } = projectState;
  if (failure) return { title: "No text is ready", note: "Texts will come once training works." };
  if (!isQueueExhausted()) {
    const note = "The models are being trained. They pre-annotate the texts, and select the most informative.";
    return { title: "Choosing a text", note, isLoading: true };
  }
  const note = unreviewedCount
    ? `Skipped, held out or open in another tab: ${formatCount(unreviewedCount, "text")}.`
    : "Every text has a review.";
  return { title: "Nothing is left to review", note, isFinished: true };
}

function renderEmptyState() {
  const { title, note, isLoading, isFinished } = describeEmptyState();
  if (getElement("empty").textContent.startsWith(title + note)) return;
  replaceChildren(
    getElement("empty"),
    isLoading && createElement("i", { className: "spinner" }),
    createElement("h1", {}, title),
    createElement("p", { className: "muted" }, note),
    isFinished && createElement("a", { className: "button primary", href: "#tagger" }, "Get the tagger"),
  );
}

onStateUpdate((state) => {
  const { language } = state.settings;
  const isIsoCode = language.length === 2;
  for (const id of ["text", "tagged"]) getElement(id).lang = isIsoCode ? language : "";
  getElement("back").disabled = !state.reviews && !state.holdout;
  const labelsJson = JSON.stringify([state.label_names, state.descriptions]);
  if (!getCurrentAnnotation() || labelsJson !== renderedLabelsJson) renderView();
  renderedLabelsJson = labelsJson;
  updateSpanLabels();
  loadNextTask();
});
onSessionChange(() => {
  renderView();
  if (document.activeElement.closest("#review-view, #history")) focusEditor();
});
onLabelSelect(labelSelection);
onReviewOpen(reopenReview);
registerEditorHandlers(applyEdit);
for (const [id, key] of Object.entries(KEYS_BY_BUTTON_ID)) getElement(id).onclick = COMMANDS_BY_KEY[key];
getElement("undo").onclick = undoLastAction;
getElement("redo").onclick = redoLastAction;
getElement("close-worklist").onclick = closeWorklist;
getElement("holdout").onchange = ({ target }) => setHoldoutMode(target.checked);
