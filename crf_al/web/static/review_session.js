// This tab's sequence of tasks. It advances only after the server has stored the review.
// In requests and responses, a task is the field `card`.

import { Annotation } from "./annotation_model.js";
import { persistState, postJson } from "./api.js";
import { getElement } from "./dom.js";
import { fetchAdjacentReview, resetHistoryPaging } from "./history.js";
import { visibleLabels } from "./labels.js";
import { clearError, runWithErrorHandling, showError, showNotice } from "./notifications.js";
import { projectState, refreshState, scheduleRefresh, setLeaseProvider } from "./project_state.js";
import { getReviewerName } from "./reviewer.js";

const MAX_UNDO_STACK_SIZE = 50;
const MAX_QUOTE_LENGTH = 40;
const WAITING_INDICATOR_DELAY_MS = 400;
/** Updating the side panel sooner would compete for the CPU with the frame that shows the next text. */
const REFRESH_DELAY_MS = 50;
const savedSession = persistState("reviewSession", () => session);

export const session = {
  /** One Annotation per task leased to this tab: the current one, then those that an undo displaced. */
  pendingAnnotations: savedSession?.pendingAnnotations.map((json) => new Annotation(json)) ?? [],
  /** A stored review or a worklist's task that is open for editing. It is shown instead of the pending annotations. */
  reopenedAnnotation: savedSession?.reopenedAnnotation ? new Annotation(savedSession.reopenedAnnotation) : null,
  /** `{ id, title, tasks }` while search hits or similar are reviewed in sequence. A submitted task leaves `tasks`. */
  worklist: savedSession?.worklist ?? null,
  /** The review that Earlier opens after one was saved from the history. Null if the saved one was the oldest. */
  resumeTextId: savedSession?.resumeTextId,
  /** Submissions and skips, as `{ annotationJson, changeId, wasReopened, worklistId }`. A skip's `changeId` is null. */
  undoStack: savedSession?.undoStack ?? [],
  isHoldoutMode: savedSession?.isHoldoutMode ?? false,
};
let isActionRunning = false;
let isLoadingTask = false;
let wasQueueEmpty = false;
let changeListener;

export const getCurrentAnnotation = () => session.reopenedAnnotation ?? session.pendingAnnotations[0];
export const isBusy = () => isActionRunning;
/** Returns whether the server's queue was up to date and still had no task for this tab. */
export const isQueueExhausted = () => wasQueueEmpty;
const getTextIds = (annotations) => annotations.map((annotation) => annotation.task.id);
const quoteText = ({ codePoints }) =>
  `“${codePoints.slice(0, MAX_QUOTE_LENGTH).join("")}${codePoints.length > MAX_QUOTE_LENGTH ? "…" : ""}”`;

/** Returns the index of the current task in the worklist. */
export const getWorklistIndex = () =>
  session.worklist.tasks.findIndex((task) => task.id === session.reopenedAnnotation.task.id);

/** An open review hides earlier submissions from undo, except those from the same worklist. */
function canUndoSubmission() {
  const entry = session.undoStack.at(-1);
  if (!entry || !session.reopenedAnnotation) return Boolean(entry);
  return Boolean(session.worklist) && entry.worklistId === session.worklist.id;
}

export const canUndo = () => Boolean(getCurrentAnnotation()?.undoStack.length) || canUndoSubmission();
export const canRedo = () => Boolean(getCurrentAnnotation()?.canRedoEdit || getCurrentAnnotation()?.undoneAction);

export function onSessionChange(listener) {
  changeListener = listener;
}

/** Runs `action` unless another is running: a key pressed meanwhile was meant for a text that is not yet shown. */
async function runExclusively(failureMessage, action) {
  if (isActionRunning) return;
  isActionRunning = true;
  document.body.ariaBusy = true;
  // A delayed CSS transition would render frames during every request, and so delay the next text.
  const indicatorTimer = setTimeout(() => (getElement("waiting").hidden = false), WAITING_INDICATOR_DELAY_MS);
  await runWithErrorHandling("save", failureMessage, action);
  clearTimeout(indicatorTimer);
  getElement("waiting").hidden = true;
  isActionRunning = false;
  document.body.ariaBusy = false;
  changeListener();
}

/** Returns the request fields that make the response include the next task, if this tab will need one. */
function buildNextTaskFields() {
  const needsNextTask = !session.reopenedAnnotation && session.pendingAnnotations.length === 1;
  return { holdout: session.isHoldoutMode, advance: needsNextTask };
}

function pushUndoEntry(changeId) {
  const annotationJson = getCurrentAnnotation().toJSON();
  const wasReopened = Boolean(session.reopenedAnnotation);
  session.undoStack.push({ annotationJson, changeId, wasReopened, worklistId: session.worklist?.id });
  session.undoStack = session.undoStack.slice(-MAX_UNDO_STACK_SIZE);
}

/** Shows the worklist's task at `index`. If there is none, it closes the worklist. */
function showWorklistTask(index) {
  const task = session.worklist.tasks[index];
  session.reopenedAnnotation = task ? new Annotation({ task }) : null;
  if (task) return;
  showNotice(`${session.worklist.title}: that was the last text. This one is from the queue.`);
  session.worklist = null;
}

/** Closes the current annotation, and appends `nextTask` if there is one. */
function advanceSession(nextTask = null) {
  if (session.worklist) {
    const index = getWorklistIndex();
    const [{ id: textId }] = session.worklist.tasks.splice(index, 1);
    session.pendingAnnotations = session.pendingAnnotations.filter(({ task }) => task.id !== textId);
    showWorklistTask(index);
  } else if (session.reopenedAnnotation) {
    session.reopenedAnnotation = null;
  } else {
    session.pendingAnnotations.shift();
    session.resumeTextId = undefined;
    resetHistoryPaging();
  }
  if (nextTask) session.pendingAnnotations.push(new Annotation({ task: nextTask }));
  clearError("conflict");
  scheduleRefresh(REFRESH_DELAY_MS);
}

/** Requests a task if this tab has none. */
export async function loadNextTask() {
  if (isLoadingTask || isActionRunning || session.pendingAnnotations.length) return;
  isLoadingTask = true;
  const { isHoldoutMode } = session;
  const wasQueueUpToDate = projectState.settled;
  // project_state.js reports connection errors.
  const response = await postJson("next", { holdout: isHoldoutMode }).catch(() => null);
  isLoadingTask = false;
  if (!response || session.pendingAnnotations.length || isHoldoutMode !== session.isHoldoutMode) return;
  wasQueueEmpty = wasQueueUpToDate && !response.card;
  if (response.card) session.pendingAnnotations.push(new Annotation({ task: response.card }));
  if (!session.reopenedAnnotation) changeListener();
}

export function submitReview() {
  const annotation = getCurrentAnnotation();
  if (!annotation) return;
  return runExclusively("Your review was not saved, and is still on screen.", async () => {
    const { task, spans } = annotation;
    if (session.reopenedAnnotation && !session.worklist) {
      // Saving moves the review to the top of the history, so its older neighbor is looked up first.
      session.resumeTextId = (await fetchAdjacentReview(task.id, 1))?.id ?? null;
    }
    const body = { card: task, spans, labels: visibleLabels, reviewer: getReviewerName(), ...buildNextTaskFields() };
    const response = await postJson("answer", body);
    if (response.conflict) return showConflict(annotation, response.conflict);
    if (response.change) pushUndoEntry(response.change);
    advanceSession(response.card);
  });
}

/** Asks whether `annotation` should replace `storedTask`, the review of the same text that was stored first. */
function showConflict(annotation, storedTask) {
  const storedSpans = storedTask.spans.map((span) => `${annotation.getText(span)} (${span.label})`);
  const author = storedTask.reviewer || "Someone else";
  const message = `${author} reviewed this text meanwhile, and marked ${storedSpans.join(", ") || "nothing"}.`;
  clearError("conflict");
  showError("conflict", message, {
    "Keep theirs": () => {
      if (getCurrentAnnotation() === annotation) runExclusively("", advanceSession);
    },
    "Save mine instead": () => {
      annotation.task = { ...annotation.task, base: storedTask.base };
      if (getCurrentAnnotation() === annotation) submitReview();
    },
  });
}

/** Skips the current task, or closes a reopened review without saving it. */
export function skipTask() {
  if (session.worklist) return runExclusively("", () => showWorklistTask(getWorklistIndex() + 1));
  if (session.reopenedAnnotation) return runExclusively("", advanceSession);
  const annotation = getCurrentAnnotation();
  if (!annotation) return;
  return runExclusively("The text was not skipped.", async () => {
    const response = await postJson("skip", { id: annotation.task.id, ...buildNextTaskFields() });
    pushUndoEntry(null);
    advanceSession(response.card);
  });
}

/** Undoes the last edit or, if there is none, the last submission or skip, whose text is shown again. */
export function undoLastAction() {
  runExclusively("Nothing was undone.", async () => {
    if (getCurrentAnnotation()?.undoStack.length) showNotice(`Undid ${getCurrentAnnotation().undoEdit()}.`);
    else if (canUndoSubmission()) await undoSubmission();
    else showNotice("There is nothing to undo in this text.");
  });
}

async function undoSubmission() {
  const { annotationJson, changeId, wasReopened } = session.undoStack.at(-1);
  const { task, spans } = annotationJson;
  try {
    await postJson("undo", { id: task.id, change: changeId });
  } catch (error) {
    if (error.isInvalidRequest) session.undoStack.pop();
    throw error;
  }
  session.undoStack.pop();
  wasQueueEmpty = false;
  const showsStoredReview = wasReopened && !task.offered;
  const annotation = new Annotation({ task, spans: showsStoredReview ? task.spans : spans });
  annotation.undoneAction = { spans, isSkip: !changeId };
  if (session.worklist) session.worklist.tasks.splice(getWorklistIndex(), 0, task);
  session.reopenedAnnotation = wasReopened ? annotation : null;
  if (!wasReopened) session.pendingAnnotations.unshift(annotation);
  showNotice(`Undid your ${changeId ? "review" : "skip"} of ${quoteText(annotation)}.`);
  clearError("conflict");
  refreshState();
}

/** Repeats the edit, submission or skip that was last undone in the current text. */
export async function redoLastAction() {
  const annotation = getCurrentAnnotation();
  if (isActionRunning) return;
  if (!canRedo()) return showNotice("There is nothing to redo in this text.");
  if (annotation.canRedoEdit) return runExclusively("", () => showNotice(`Redid ${annotation.redoEdit()}.`));
  const { spans, isSkip } = annotation.undoneAction;
  annotation.spans = spans;
  await (isSkip ? skipTask() : submitReview());
  const hasAdvanced = getCurrentAnnotation() !== annotation;
  if (hasAdvanced) showNotice(`Redid your ${isSkip ? "skip" : "review"} of ${quoteText(annotation)}.`);
}

/** Shows `task` or, without one, the pending task. Throws if unsaved edits would be lost. */
function setReopenedTask(task, worklist = null) {
  if (session.reopenedAnnotation?.isEdited) throw new Error("Save the review that you edited, or cancel.");
  session.reopenedAnnotation = task ? new Annotation({ task }) : null;
  session.worklist = worklist;
  session.resumeTextId = undefined;
  clearError("conflict");
}

export function reopenReview(task) {
  location.hash = "review";
  runExclusively("That review was not opened.", () => setReopenedTask(task));
}

/** Shows `tasks` in sequence, from `firstTask` on, before the pending task. */
export function openWorklist(title, tasks, firstTask = tasks[0]) {
  location.hash = "review";
  const worklist = firstTask ? { id: Date.now(), title, tasks: [...tasks] } : null;
  runExclusively("The texts were not opened.", () => setReopenedTask(firstTask, worklist));
}

export function closeWorklist() {
  runExclusively("The list was not closed.", () => setReopenedTask(null));
}

function fetchAdjacentTask(step) {
  const { worklist, reopenedAnnotation, resumeTextId } = session;
  if (worklist) return worklist.tasks[getWorklistIndex() + step];
  if (reopenedAnnotation || resumeTextId === undefined) return fetchAdjacentReview(reopenedAnnotation?.task.id, step);
  return step > 0 && resumeTextId !== null ? fetchAdjacentReview(resumeTextId, 0) : undefined;
}

/** Opens the next older (`step` 1) or newer (-1) review. The pending task follows the newest review. */
export function openAdjacentReview(step) {
  runExclusively("That review was not opened.", async () => {
    const { worklist } = session;
    const task = await fetchAdjacentTask(worklist ? -step : step);
    if (task || (step < 0 && !worklist)) setReopenedTask(task, worklist);
    else showNotice(`There is no ${step > 0 ? "earlier" : "later"} ${worklist ? "text in this list" : "review"}.`);
  });
}

/** Applies the renaming or removal of labels to the open annotations. */
export async function updateSpanLabels() {
  const annotations = [session.reopenedAnnotation, ...session.pendingAnnotations].filter(Boolean);
  const names = annotations.flatMap(({ labels }) => labels).filter((label) => !visibleLabels.includes(label));
  // project_state.js reports connection errors.
  const response = names.length && (await postJson("resolve_labels", { names }).catch(() => null));
  if (!response) return;
  const newNames = new Map(names.map((name, index) => [name, response.names[index]]));
  for (const annotation of annotations) annotation.renameLabels(newNames);
  changeListener();
}

/** Unedited tasks are released to the queue, so that the new mode takes effect immediately. */
export function setHoldoutMode(isHoldoutMode) {
  session.isHoldoutMode = isHoldoutMode;
  runExclusively("", async () => {
    const uneditedAnnotations = session.pendingAnnotations.filter((annotation) => !annotation.isEdited);
    await postJson("release", { holding: getTextIds(uneditedAnnotations) });
    session.pendingAnnotations = session.pendingAnnotations.filter(
      (annotation) => !uneditedAnnotations.includes(annotation),
    );
    refreshState();
  });
}

setLeaseProvider(() => getTextIds(session.pendingAnnotations));
