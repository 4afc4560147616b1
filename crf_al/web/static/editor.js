// The span editor: renders an Annotation, and handles selecting and resizing with the pointer.

import { isSameRange, rangesOverlap } from "./annotation_model.js";
import { postJson } from "./api.js";
import { createElement, getElement, replaceChildren, setText } from "./dom.js";
import { getLabelDescription } from "./labels.js";
import { applyLabelColor, createLabelTag, interleaveSpans } from "./span_rendering.js";

const LONG_TEXT_LENGTH = 400;
const MAX_HINT_QUOTE_LENGTH = 30;
/** Makes any cell on the pointer's line nearer than every cell on another line. */
const VERTICAL_DISTANCE_WEIGHT = 1000;

const editorElement = getElement("text");
let annotation = null;
/** The annotation's cells, each as `{ start, end, element }`. */
let cells = [];
/** `{ span, edge, startCell, anchorCell, hasMoved }` while the pointer is down. `edge` is set when resizing `span`. */
let dragState = null;

export const isCharacterMode = () => getElement("characters").ariaPressed === "true";

const isDisputed = (range) => annotation.disputedSpans.some((span) => rangesOverlap(span, range));
const findCells = (range) => cells.filter((cell) => rangesOverlap(cell, range));
const findCellElements = (range) => findCells(range).map((cell) => cell.element);

export function renderEditor(newAnnotation) {
  const isNewText = newAnnotation !== annotation;
  if (isNewText) dragState = null;
  annotation = newAnnotation;
  cells = annotation.cells.map((range) => ({ ...range, element: createCellElement(range) }));
  const textLength = annotation.codePoints.length;
  replaceChildren(editorElement, interleaveSpans(textLength, annotation.spans, findCellElements, createSpanElement));
  editorElement.dataset.id = annotation.task.id;
  editorElement.classList.toggle("long", textLength > LONG_TEXT_LENGTH);
  highlightRange(annotation.selectedSpan ? null : annotation.selection);
  setText("hint", formatHint());
  if (!isNewText) return;
  renderNeighbors(annotation.task.neighbors);
  if (!annotation.task.neighbors) loadNeighbors(annotation.task.id);
  // Scrolling forces a layout, so it follows all changes.
  getElement("text-scroller").scrollTop = 0;
  scrollTo(0, 0);
}

function renderNeighbors(neighbors) {
  setText("text-before", neighbors?.before.join(" ") ?? "");
  setText("text-after", neighbors?.after.join(" ") ?? "");
}

/** Only a task from the queue includes its neighbors. project_state.js reports connection errors. */
async function loadNeighbors(textId) {
  const neighbors = await postJson("neighbors", { id: textId }).catch(() => null);
  if (textId === annotation.task.id) renderNeighbors(neighbors);
}

export function scrollToSelection() {
  editorElement.querySelector(".selected, .in-selection")?.scrollIntoView({ block: "nearest" });
}

function createCellElement(range) {
  const character = annotation.getText(range);
  const className = character.trim() && isDisputed(range) ? "disputed-character" : "";
  return createElement("span", { className, "data-start": range.start }, character);
}

function createSpanElement(span) {
  const createHandle = (edge) => createElement("i", { className: `handle ${edge}`, "data-edge": edge });
  const ariaLabel = `Remove ${span.label}`;
  const removeButton = createElement("button", { className: "remove", tabIndex: -1, ariaLabel });
  const markElement = createElement(
    "mark",
    { span },
    createHandle("start"),
    findCellElements(span),
    createHandle("end"),
    createLabelTag(span.label, removeButton),
  );
  markElement.classList.toggle("disputed", isDisputed(span));
  markElement.classList.toggle("selected", span === annotation.selectedSpan);
  return applyLabelColor(markElement, span.label);
}

function highlightRange(range) {
  for (const cell of cells) cell.element.classList.toggle("in-selection", Boolean(range && rangesOverlap(cell, range)));
}

function formatHint() {
  const { selection, selectedSpan } = annotation;
  if (!selection) return "Drag over words or use the arrow keys, then choose a label.";
  const quoteEnd = Math.min(selection.end, selection.start + MAX_HINT_QUOTE_LENGTH);
  const ellipsis = quoteEnd < selection.end ? "…" : "";
  const quote = `“${annotation.getText({ start: selection.start, end: quoteEnd })}${ellipsis}”`;
  if (!selectedSpan) return `Choose a label for ${quote}. Shift and the arrows extend the selection.`;
  const description = getLabelDescription(selectedSpan.label);
  if (description) return `${selectedSpan.label}: ${description}`;
  return `${quote} is ${selectedSpan.label}. X removes it; [ and ] move its start, Shift and the arrows its end.`;
}

/** Returns the cell under the pointer or, between lines and past their ends, the nearest one. */
function findNearestCell({ clientX, clientY }) {
  const computeDistance = (coordinate, low, high) => Math.max(low - coordinate, coordinate - high, 0);
  const distances = cells.map(({ element }) => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return VERTICAL_DISTANCE_WEIGHT * computeDistance(clientY, top, bottom) + computeDistance(clientX, left, right);
  });
  return cells[distances.indexOf(Math.min(...distances))];
}

/** Returns the range that the drag would select or resize its span to, or null if that range is empty. */
function computeDragRange(event) {
  const pointerCell = findNearestCell(event);
  const byCharacter = event.altKey || isCharacterMode();
  const { anchorCell, span, edge } = dragState;
  const start = Math.min(anchorCell.start, pointerCell.start);
  const end = Math.max(anchorCell.end, pointerCell.end);
  if (!edge) return annotation.snapToUnits({ start, end }, byCharacter);
  // Only the dragged edge snaps. The other one keeps its offset, even inside a token.
  const unsnappedRange = edge === "end" ? { start: span.start, end } : { start, end: span.end };
  const snappedRange = annotation.snapToUnits(unsnappedRange, byCharacter);
  const resizedSpan = { ...span, [edge]: snappedRange?.[edge] };
  return resizedSpan.start < resizedSpan.end ? resizedSpan : null;
}

/** `applyEdit(edit)` must call `edit` if the annotation is editable, and then render it. */
export function registerEditorHandlers(applyEdit) {
  editorElement.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const span = event.target.closest("mark")?.span;
    if (event.target.matches(".remove")) return applyEdit(() => annotation.removeOverlappingSpans(span));
    const { edge } = event.target.dataset;
    const startCell = findNearestCell(event);
    dragState = { span, edge, startCell, anchorCell: startCell, hasMoved: false };
    if (edge) dragState.anchorCell = findCells(span).at(edge === "end" ? 0 : -1);
    editorElement.setPointerCapture(event.pointerId);
  };
  editorElement.onpointermove = (event) => {
    if (!dragState) return;
    dragState.hasMoved ||= !isSameRange(findNearestCell(event), dragState.startCell);
    if (dragState.hasMoved) highlightRange(computeDragRange(event));
  };
  editorElement.onpointerup = (event) => {
    if (!dragState) return;
    const { span, edge, hasMoved } = dragState;
    const range = computeDragRange(event);
    dragState = null;
    applyEdit(() => {
      if (span && !hasMoved) annotation.setSelection(span);
      else if (edge && range) annotation.addSpan(range, span);
      else annotation.setSelection(range);
    });
  };
  editorElement.onpointercancel = () => {
    dragState = null;
    highlightRange(null);
  };
  // Native selection is disabled in the editor, so copying has to use the annotation's selection.
  document.addEventListener("copy", (event) => {
    if (!annotation?.selection || !editorElement.offsetParent || !getSelection().isCollapsed) return;
    if (document.activeElement.matches("input")) return;
    event.clipboardData.setData("text/plain", annotation.getText(annotation.selection));
    event.preventDefault();
  });
}
