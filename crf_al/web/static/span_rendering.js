// Elements for labels and labeled text. A label's name is always shown, so no information depends on color.

import { createElement } from "./dom.js";
import { projectState } from "./project_state.js";

const BASE_HUES = [255, 70, 155, 350, 200, 305, 30, 115];
const HUE_SHIFT_PER_CYCLE = 17;

/** Gives `element` the color of `label`, and returns it. */
export function applyLabelColor(element, label) {
  const labelIndex = Math.max(0, projectState?.label_names.indexOf(label) ?? 0);
  const cycleCount = Math.floor(labelIndex / BASE_HUES.length);
  element.style.setProperty("--hue", BASE_HUES[labelIndex % BASE_HUES.length] + HUE_SHIFT_PER_CYCLE * cycleCount);
  element.classList.add("label-colored");
  return element;
}

export function createLabelTag(label, suffixElement = null) {
  return applyLabelColor(createElement("span", { className: "tag" }, label, suffixElement), label);
}

/** Returns a text's nodes in order: `renderSpan(span)` for each sorted span, and `renderGap(range)` around them. */
export function interleaveSpans(textLength, spans, renderGap, renderSpan) {
  const nodes = [];
  let gapStart = 0;
  for (const span of spans) {
    nodes.push(renderGap({ start: gapStart, end: span.start }), renderSpan(span));
    gapStart = span.end;
  }
  nodes.push(renderGap({ start: gapStart, end: textLength }));
  return nodes.flat();
}

/** Returns read-only nodes for `text` with its `spans`. `createSuffix(span)` returns what follows a label's name. */
export function renderLabeledText(text, spans, createSuffix = () => null) {
  const codePoints = [...text];
  const getText = ({ start, end }) => codePoints.slice(start, end).join("");
  const renderSpan = (span) => {
    const markElement = createElement("mark", {}, getText(span), createLabelTag(span.label, createSuffix(span)));
    return applyLabelColor(markElement, span.label);
  };
  return interleaveSpans(codePoints.length, spans, getText, renderSpan);
}
