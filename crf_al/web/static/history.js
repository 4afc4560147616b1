// The list of stored reviews, newest first. A click reopens a review.

import { postJson } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { onStateUpdate } from "./project_state.js";
import { renderLabeledText } from "./span_rendering.js";

const PAGE_SIZE = 50;
/** The number of code points before the first span that a row shows. */
const EXCERPT_PREFIX_LENGTH = 40;
const EXCERPT_LENGTH = 200;

const listElement = getElement("history");
const searchInput = getElement("history-search");
let rowsByTaskJson = new Map();
let openListener;
let openTextId = null;
let renderedRevision = null;
let latestRequestId = 0;
let maxRowCount = PAGE_SIZE;

export function onReviewOpen(listener) {
  openListener = listener;
}

/** Returns the newest reviews that match the search, and renders them unless a later request has started. */
async function loadHistory() {
  const requestId = ++latestRequestId;
  const body = { containing: searchInput.value, max_count: maxRowCount };
  const { cards: tasks, more: hasMore } = await postJson("reviewed", body);
  if (requestId === latestRequestId) {
    renderHistory(tasks);
    getElement("show-older").hidden = !hasMore;
  }
  return { tasks, hasMore };
}

/** Limits the next reload to one page, because every submission causes a reload. */
export function resetHistoryPaging() {
  maxRowCount = PAGE_SIZE;
}

function renderHistory(tasks) {
  const rowEntries = tasks.map((task) => {
    const taskJson = JSON.stringify(task);
    return [taskJson, rowsByTaskJson.get(taskJson) ?? createRow(task)];
  });
  rowsByTaskJson = new Map(rowEntries);
  const emptyMessage = searchInput.value ? "No reviewed text matches." : "Your reviews appear here, ready to edit.";
  updateRows(tasks.length ? [...rowsByTaskJson.values()] : [createElement("li", { className: "muted" }, emptyMessage)]);
  highlightOpenReview(openTextId);
}

/** Leaves unchanged rows in the DOM, which avoids their relayout and preserves the focus. */
function updateRows(rows) {
  for (const row of [...listElement.children]) {
    if (!rows.includes(row)) row.remove();
  }
  rows.forEach((row, index) => {
    const existingRow = listElement.children[index] ?? null;
    if (existingRow !== row) listElement.insertBefore(row, existingRow);
  });
}

function renderExcerpt({ text, spans }) {
  const codePoints = [...text];
  const isLong = codePoints.length > EXCERPT_LENGTH;
  const start = isLong ? Math.max(0, (spans[0]?.start ?? 0) - EXCERPT_PREFIX_LENGTH) : 0;
  const excerptSpans = spans
    .map((span) => ({ ...span, start: span.start - start, end: span.end - start }))
    .filter((span) => span.start < EXCERPT_LENGTH);
  const excerpt = codePoints.slice(start, start + EXCERPT_LENGTH).join("");
  return createElement("span", { className: "excerpt" }, start > 0 && "…", renderLabeledText(excerpt, excerptSpans));
}

function createRow(task) {
  const details = [task.holdout && "Holdout", task.reviewer && `by ${task.reviewer}`].filter(Boolean).join(" · ");
  const properties = { dir: "auto", onclick: () => openListener(task) };
  const button = createElement("button", properties, renderExcerpt(task), createElement("small", {}, details));
  return createElement("li", { "data-id": task.id }, button);
}

export function highlightOpenReview(textId) {
  openTextId = textId;
  for (const row of listElement.children) {
    const ariaCurrent = String(row.dataset.id === String(textId));
    if (row.ariaCurrent !== ariaCurrent) row.ariaCurrent = ariaCurrent;
  }
}

/** Returns the review `step` rows older than that of `textId`, loading further pages. Without an id, 1 is the newest. */
export async function fetchAdjacentReview(textId, step) {
  for (;;) {
    const { tasks, hasMore } = await loadHistory();
    const index = tasks.findIndex((task) => task.id === textId);
    const isLoaded = (index >= 0 || textId === undefined) && index + step < tasks.length;
    if (isLoaded || !hasMore) return tasks[index + step];
    maxRowCount *= 2;
  }
}

function reloadHistory() {
  // project_state.js reports connection errors. Resetting the revision makes its next update retry.
  loadHistory().catch(() => (renderedRevision = null));
}

onStateUpdate(({ revision }) => {
  if (revision === renderedRevision) return;
  renderedRevision = revision;
  reloadHistory();
});
searchInput.oninput = reloadHistory;
getElement("show-older").onclick = () => {
  maxRowCount += PAGE_SIZE;
  reloadHistory();
};
