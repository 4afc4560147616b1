// The team view: second reviews, the agreement between reviewers, and conflicts side by side.

import { postJson } from "./api.js";
import { createElement, formatCount, formatF1, getElement, replaceChildren, setText } from "./dom.js";
import { runWithErrorHandling } from "./notifications.js";
import { refreshState } from "./project_state.js";
import { openWorklist } from "./review_session.js";
import { getReviewerName } from "./reviewer.js";
import { createLabelTag, renderLabeledText } from "./span_rendering.js";

export function enterTeamView() {
  return runWithErrorHandling("team", "The reviewers were not loaded.", async () => {
    renderTeam(await postJson("team", { reviewer: getReviewerName() }));
  });
}

async function postAndReload(failureMessage, routeName, body) {
  await runWithErrorHandling("team-change", failureMessage, () => postJson(routeName, body));
  refreshState();
  enterTeamView();
}

function renderTeam({ reviewers, overlap, agreement, conflicts, due_count: dueCount, conflict_count: conflictCount }) {
  const textCounts = Object.entries(reviewers).map(([name, count]) => `${name}: ${formatCount(count, "text")}`);
  setText("reviewer-counts", textCounts.join(" · ") || "No review has a reviewer's name yet.");
  getElement("overlap").value = Number((100 * overlap).toFixed(2));
  const dueNote = `${formatCount(dueCount, "text")} for you to review a second time.`;
  setText("due-note", getReviewerName() ? dueNote : "Enter your name in the side panel to get second reviews.");
  getElement("review-due").hidden = !dueCount;
  replaceChildren(getElement("agreement"), agreement.map(createAgreementPanel));
  setText("conflict-count", conflictCount ? `${conflictCount} open` : "none open");
  const tasks = conflicts.map((conflict) => conflict.card);
  replaceChildren(getElement("conflicts"), conflicts.map((conflict) => createConflictElement(conflict, tasks)));
}

function createAgreementPanel({ reviewers, texts: textCount, total, labels }) {
  const createRow = (tagName, contents) =>
    createElement("tr", {}, contents.map((content) => createElement(tagName, {}, content)));
  const createScoreRow = (name, { f1, shared, spans }) =>
    createRow("td", [name, f1 === null ? "–" : formatF1(f1), ...[shared, ...spans].map(String)]);
  const labelRows = Object.entries(labels).map(([label, score]) => createScoreRow(createLabelTag(label), score));
  const headerRow = createRow("th", ["Label", "F1", "Marked by both", ...reviewers.map((name) => `By ${name}`)]);
  const note = createElement("small", {}, `their spans against each other, on ${formatCount(textCount, "text")}`);
  return createElement(
    "div",
    { className: "panel padded" },
    createElement("h2", {}, reviewers.join(" and "), note),
    createElement("table", {}, createElement("thead", {}, headerRow), createScoreRow("All", total), labelRows),
  );
}

function createConflictElement({ id, card: task, versions }, allTasks) {
  const createVersionElement = ({ reviewer, location, spans, current: isCurrent }, index) => {
    const body = { id, version: index + 1, reviewer: getReviewerName() };
    const onclick = () => postAndReload("The conflict was not settled.", "settle", body);
    return createElement(
      "div",
      { className: "version" },
      createElement("h2", {}, reviewer || location, isCurrent && createElement("small", {}, "current")),
      createElement("p", { dir: "auto" }, renderLabeledText(task.text, spans)),
      createElement("button", { onclick }, "Use this version"),
    );
  };
  const onclick = () => openWorklist("Conflicts", allTasks, task);
  return createElement(
    "div",
    { className: "conflict" },
    createElement("div", { className: "versions" }, versions.map(createVersionElement)),
    createElement("button", { className: "link", onclick }, "Combine them in the editor"),
  );
}

getElement("overlap").onchange = ({ target }) => {
  if (target.reportValidity()) postAndReload("The share was not saved.", "overlap", { fraction: target.value / 100 });
};
getElement("review-due").onclick = () =>
  runWithErrorHandling("team", "The texts were not loaded.", async () => {
    const { cards: tasks } = await postJson("second_reviews", { reviewer: getReviewerName() });
    openWorklist("Second reviews", tasks);
  });
getElement("reviewer").onchange = () => {
  if (!getElement("team-view").hidden) enterTeamView();
};
