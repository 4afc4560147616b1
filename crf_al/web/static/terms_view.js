// The terms view: deciding on term suggestions in bulk, and taking decisions back.

import { postJson } from "./api.js";
import { createElement, formatCount, formatPercent, getElement, replaceChildren, setText } from "./dom.js";
import { clearError, runWithErrorHandling, showError } from "./notifications.js";
import { projectState, refreshState } from "./project_state.js";
import { createLabelTag } from "./span_rendering.js";

const MAX_ROWS_PER_TABLE = 200;
const REJECT = { verb: "Reject", run: (rows) => submitDecision(rows, false, "Rejected") };
const ACCEPT = { verb: "Accept", run: (rows) => submitDecision(rows, true, "Accepted") };
const KEEP = { verb: "Keep", run: (rows) => submitDecision(rows, true, "Kept") };
const REMOVE = { verb: "Remove", run: (rows) => submitDecision(rows, false, "Removed") };
const WITHDRAW = { verb: "Take back", run: withdrawDecisions };
const SCORE_HEADINGS = ["Found", "Score", "Example"];
const TABLES_BY_KIND = {
  harmful: {
    title: "Entries that your reviews contradict",
    headings: ["Wrong", "Right", "Example"],
    actions: [KEEP, REMOVE],
  },
  new: { title: "New terms that the tagger is sure of", headings: SCORE_HEADINGS, actions: [REJECT, ACCEPT] },
  learnt: { title: "Terms that bootstrapping added", headings: SCORE_HEADINGS, actions: [REJECT, ACCEPT] },
  decided: { title: "Decisions", headings: ["Decision"], actions: [WITHDRAW] },
};

/** Rows are checked by key, so that reloading them preserves the selection. */
const checkedKeys = new Set();
let suggestions = [];
let decisions = [];
let renderedTables = [];
let loadedRevision = null;
let isLoading = false;
let isSubmitting = false;

const getRowKey = ({ kind, term, label }) => JSON.stringify([kind, term, label]);
const isChecked = (row) => checkedKeys.has(getRowKey(row));
const serializeRows = (rows) => rows.map(({ term, label }) => ({ term, label }));

export function enterTermsView() {
  if (loadedRevision !== projectState.revision) loadSuggestions();
}

async function loadDecisions() {
  decisions = (await postJson("decisions")).decisions.map((decision) => ({ ...decision, kind: "decided" }));
}

async function loadSuggestions() {
  if (isLoading) return;
  isLoading = true;
  getElement("suggest").disabled = true;
  setText("terms-note", "Looking for terms…");
  const hasSucceeded = await runWithErrorHandling("terms", "No terms could be suggested.", async () => {
    const { revision } = projectState;
    await loadDecisions();
    renderView("Looking for terms…");
    suggestions = (await postJson("terms")).terms;
    loadedRevision = revision;
  });
  isLoading = false;
  getElement("suggest").disabled = false;
  renderView(hasSucceeded && !suggestions.length ? "There is nothing to suggest. More reviews may bring some." : "");
}

function renderView(statusMessage = "") {
  const query = getElement("term-filter").value.trim().toLowerCase();
  const decidedKeys = new Set(decisions.map(getRowKey));
  const openSuggestions = suggestions.filter((row) => !decidedKeys.has(getRowKey({ ...row, kind: "decided" })));
  const allRows = [...openSuggestions, ...decisions];
  const matches = allRows.filter(({ term, label }) => `${term}\n${label}`.toLowerCase().includes(query));
  renderedTables = Object.keys(TABLES_BY_KIND).flatMap((kind) => {
    const rows = matches.filter((row) => row.kind === kind);
    return rows.length ? [createTable(kind, rows)] : [];
  });
  replaceChildren(getElement("term-tables"), renderedTables.map((table) => table.element));
  setText("terms-note", statusMessage || (allRows.length && !matches.length ? "No term matches the filter." : ""));
  renderSelection();
}

function createCheckbox(ariaLabel, rows) {
  const onchange = ({ target }) => {
    for (const key of rows.map(getRowKey)) {
      if (target.checked) checkedKeys.add(key);
      else checkedKeys.delete(key);
    }
    renderSelection();
  };
  return createElement("input", { type: "checkbox", ariaLabel, onchange });
}

function createRowElement({ term, label, count, score, example, decision }, checkbox) {
  const details = decision ? [decision] : [`${count}`, score === null ? "–" : `${formatPercent(score)}%`, example];
  const contents = [checkbox, term, createLabelTag(label), ...details];
  const onclick = ({ target }) => {
    if (target !== checkbox) checkbox.click();
  };
  return createElement("tr", { onclick }, contents.map((content) => createElement("td", {}, content)));
}

function createTable(kind, rows) {
  const { title, headings, actions } = TABLES_BY_KIND[kind];
  const visibleRows = rows.slice(0, MAX_ROWS_PER_TABLE);
  const headerCheckbox = createCheckbox(`Select all: ${title}`, visibleRows);
  const rowCheckboxes = visibleRows.map((row) => createCheckbox(`${row.term}, ${row.label}`, [row]));
  // An action applies only to visible rows, not to checked rows that the filter hides.
  const buttons = actions.map(({ verb, run }) =>
    createElement("button", { verb, onclick: () => run(visibleRows.filter(isChecked)) }),
  );
  const headerCells = [headerCheckbox, "Term", "Label", ...headings].map((heading) => createElement("th", {}, heading));
  const table = createElement(
    "table",
    { ariaLabel: title },
    createElement("thead", {}, createElement("tr", {}, headerCells)),
    createElement("tbody", {}, visibleRows.map((row, index) => createRowElement(row, rowCheckboxes[index]))),
  );
  const truncationNote = rows.length > MAX_ROWS_PER_TABLE ? `the first ${MAX_ROWS_PER_TABLE} of ` : "";
  const heading = createElement("h2", {}, title, createElement("small", {}, `${truncationNote}${rows.length}`));
  const element = createElement(
    "div",
    { className: "panel", "data-kind": kind },
    createElement("div", { className: "actions sticky" }, heading, buttons),
    createElement("div", { className: "table-scroller" }, table),
  );
  return { element, visibleRows, rowCheckboxes, headerCheckbox, buttons };
}

function renderSelection() {
  for (const { visibleRows, rowCheckboxes, headerCheckbox, buttons } of renderedTables) {
    rowCheckboxes.forEach((checkbox, index) => (checkbox.checked = isChecked(visibleRows[index])));
    const checkedCount = visibleRows.filter(isChecked).length;
    headerCheckbox.checked = checkedCount === visibleRows.length;
    headerCheckbox.indeterminate = !headerCheckbox.checked && checkedCount > 0;
    for (const button of buttons) {
      button.textContent = checkedCount ? `${button.verb} ${formatCount(checkedCount, "term")}` : button.verb;
      button.disabled = !checkedCount || isSubmitting;
    }
  }
}

/** `sendRequest` returns the status message if it stored the change of `rows`, and otherwise null. */
async function submitChange(rows, sendRequest) {
  if (isSubmitting) return;
  isSubmitting = true;
  renderSelection();
  clearError("term-conflict");
  await runWithErrorHandling("terms", "Your decision was not saved.", async () => {
    const statusMessage = await sendRequest();
    if (statusMessage === null) return;
    for (const row of rows) checkedKeys.delete(getRowKey(row));
    await loadDecisions();
    renderView(statusMessage);
    refreshState();
  });
  isSubmitting = false;
  renderSelection();
}

function submitDecision(rows, accept, pastTenseVerb, overwrite = false) {
  return submitChange(rows, async () => {
    const { conflicts } = await postJson("decide", { accept, overwrite, terms: serializeRows(rows) });
    if (!conflicts.length) return `${pastTenseVerb} ${formatCount(rows.length, "term")}.`;
    const otherDecisions = conflicts.map(({ term, decision }) => `“${term}” was ${decision}`).join(", ");
    showError("term-conflict", `Someone else decided otherwise, so nothing was saved: ${otherDecisions}.`, {
      "Keep theirs": () => submitChange([], () => "Kept their decisions."),
      "Save mine instead": () => submitDecision(rows, accept, pastTenseVerb, true),
    });
    return null;
  });
}

function withdrawDecisions(rows) {
  return submitChange(rows, async () => {
    await postJson("withdraw", { terms: serializeRows(rows) });
    return `Took back ${formatCount(rows.length, "decision")}.`;
  });
}

getElement("suggest").onclick = loadSuggestions;
getElement("term-filter").oninput = () => renderView();
