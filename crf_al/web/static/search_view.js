// The search view: finding texts by words, regular expression, label or disagreement, and reviewing the hits.

import { postJson } from "./api.js";
import { createElement, formatCount, getElement, replaceChildren, setText } from "./dom.js";
import { runWithErrorHandling } from "./notifications.js";
import { projectState } from "./project_state.js";
import { openWorklist } from "./review_session.js";
import { createTaskRows } from "./task_list.js";

const WORKLIST_TITLE = "Search";
const labelSelect = getElement("search-label");
let hitTasks = [];
let searchedRevision = null;
let latestRequestId = 0;

export function enterSearchView() {
  const selectedLabel = labelSelect.value;
  const createOption = (value) => createElement("option", { value, selected: value === selectedLabel }, value);
  const anyLabelOption = createElement("option", { value: "" }, "Any label");
  replaceChildren(labelSelect, anyLabelOption, projectState.label_names.map(createOption));
  if (searchedRevision !== null && searchedRevision !== projectState.revision) searchTexts();
}

async function searchTexts() {
  const requestId = ++latestRequestId;
  const query = getElement("search-query").value;
  const filter = {
    match: query.trim() ? query : null,
    is_regex: getElement("search-regex").checked,
    label: labelSelect.value || null,
    sources_disagree: getElement("search-disagreement").checked,
  };
  searchedRevision = null;
  if (!filter.match && !filter.label && !filter.sources_disagree) return renderHits([], "Enter words, or choose a label.");
  renderHits([], "Searching…");
  const { revision } = projectState;
  const hasSucceeded = await runWithErrorHandling("search", "The search failed.", async () => {
    const { cards: tasks, more: hasMore } = await postJson("search", filter);
    if (requestId !== latestRequestId) return;
    searchedRevision = revision;
    renderHits(tasks, `${hasMore ? "Showing the first" : "Found"} ${formatCount(tasks.length, "text")}.`);
  });
  if (!hasSucceeded && requestId === latestRequestId) renderHits([], "");
}

function renderHits(tasks, note) {
  hitTasks = tasks;
  setText("search-note", note);
  getElement("review-hits").hidden = !tasks.length;
  const describeTask = (task) => (task.base ? "Reviewed" : "");
  replaceChildren(getElement("search-hits"), createTaskRows(WORKLIST_TITLE, tasks, describeTask));
}

getElement("search-form").onsubmit = (event) => {
  event.preventDefault();
  searchTexts();
};
getElement("review-hits").onclick = () => openWorklist(WORKLIST_TITLE, hitTasks);
