// The labels view: adding, describing, renaming and removing labels.

import { postJson } from "./api.js";
import { createElement, formatCount, getElement, replaceChildren } from "./dom.js";
import { runWithErrorHandling, showNotice } from "./notifications.js";
import { onStateUpdate, projectState, refreshState } from "./project_state.js";
import { applyLabelColor } from "./span_rendering.js";

const listElement = getElement("label-list");
let renderedNamesJson = null;
let lastChange = Promise.resolve();

/** Requests are sent in order: leaving an edited field by clicking a button causes two. Resolves to true on success. */
function changeLabels(routeName, body, notice) {
  const sendRequest = async () => {
    await postJson(routeName, body);
    await refreshState();
    showNotice(notice);
  };
  lastChange = lastChange.then(() => runWithErrorHandling("label", "The labels were not changed.", sendRequest));
  return lastChange;
}

function createRow(name) {
  const createInput = (properties, routeName, notice) => {
    const onchange = ({ target }) => changeLabels(routeName, { name, value: target.value }, notice);
    return createElement("input", { type: "text", dir: "auto", onchange, ...properties });
  };
  const nameInput = createInput({ value: name, ariaLabel: `Name of ${name}` }, "rename_label", `Renamed ${name}.`);
  const descriptionInput = createInput(
    { ariaLabel: `Description of ${name}`, placeholder: "What counts, and what does not" },
    "describe_label",
    `Saved the description of ${name}.`,
  );
  const onclick = () => changeLabels("drop_label", { name }, `Removed ${name}. Undo restores it with its spans.`);
  return createElement(
    "li",
    { label: name, descriptionInput },
    applyLabelColor(nameInput, name),
    descriptionInput,
    createElement("small"),
    createElement("button", { className: "quiet", ariaLabel: `Remove the label ${name}`, onclick }, "Remove"),
  );
}

/** Rebuilds the rows only if the names changed, so that a poll does not interrupt typing. */
export function enterLabelsView() {
  const { label_names: names, labels: spanCounts, descriptions } = projectState;
  if (JSON.stringify(names) !== renderedNamesJson) replaceChildren(listElement, names.map(createRow));
  renderedNamesJson = JSON.stringify(names);
  for (const row of listElement.children) {
    row.descriptionInput.defaultValue = Object.hasOwn(descriptions, row.label) ? descriptions[row.label] : "";
    row.querySelector("small").textContent = formatCount(spanCounts[row.label] ?? 0, "span");
  }
}

onStateUpdate(() => {
  if (!getElement("labels-view").hidden) enterLabelsView();
});
getElement("label-form").onsubmit = async (event) => {
  event.preventDefault();
  const name = getElement("new-label").value.trim();
  if (await changeLabels("add_label", { name }, `Added ${name}.`)) event.target.reset();
};
getElement("undo-label").onclick = async () => {
  await changeLabels("undo_label_change", {}, "Undid the last change of the labels.");
  renderedNamesJson = null;
  enterLabelsView();
};
