// The audit view: the reviews that are most likely to be wrong, as a worklist.

import { postJson } from "./api.js";
import { formatCount, getElement, replaceChildren, setText } from "./dom.js";
import { projectState } from "./project_state.js";
import { openWorklist } from "./review_session.js";
import { createTaskRows } from "./task_list.js";

const WORKLIST_TITLE = "Audit";
let suspectTasks = [];
let auditedRevision = null;
let isLoading = false;

export async function enterAuditView() {
  if (isLoading || auditedRevision === projectState.revision) return;
  isLoading = true;
  renderSuspects([], "Checking the reviews…");
  const { revision } = projectState;
  try {
    const { cards: tasks } = await postJson("audit");
    auditedRevision = revision;
    renderSuspects(tasks, tasks.length ? `${formatCount(tasks.length, "review")} to check.` : "No review is suspect.");
  } catch (error) {
    renderSuspects([], error.message); // Usually there are too few reviews, which needs no alert.
  }
  isLoading = false;
}

function renderSuspects(tasks, note) {
  suspectTasks = tasks;
  setText("audit-note", note);
  getElement("review-suspects").hidden = !tasks.length;
  replaceChildren(getElement("suspects"), createTaskRows(WORKLIST_TITLE, tasks, (task) => task.note));
}

getElement("review-suspects").onclick = () => openWorklist(WORKLIST_TITLE, suspectTasks);
