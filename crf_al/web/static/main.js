// The page's entry point: view routing, the theme switch and key dispatch.

import { enterAuditView } from "./audit_view.js";
import { getElement } from "./dom.js";
import { isComposing, isTextInputEvent, normalizeKey } from "./keyboard.js";
import { enterLabelsView } from "./labels_view.js";
import "./progress.js";
import { onStateUpdate, projectState, refreshState } from "./project_state.js";
import { enterReviewView, handleKeyPress } from "./review_view.js";
import { enterSearchView } from "./search_view.js";
import { enterTaggerView } from "./tagger_view.js";
import { enterTeamView } from "./team_view.js";
import { enterTermsView } from "./terms_view.js";

const VIEW_ENTRY_HANDLERS = {
  review: enterReviewView,
  search: enterSearchView,
  audit: enterAuditView,
  team: enterTeamView,
  labels: enterLabelsView,
  terms: enterTermsView,
  tagger: enterTaggerView,
};
const VIEW_NAMES = Object.keys(VIEW_ENTRY_HANDLERS);
let activeView = null;

function showRequestedView() {
  const requestedView = VIEW_NAMES.find((name) => `#${name}` === location.hash) ?? "review";
  if (!projectState || requestedView === activeView) return;
  activeView = requestedView;
  for (const name of VIEW_NAMES) getElement(`${name}-view`).hidden = name !== activeView;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${activeView}` ? "page" : null;
  }
  VIEW_ENTRY_HANDLERS[activeView]();
}

function focusSearch() {
  location.hash = "search";
  showRequestedView();
  getElement("search-query").focus();
}

/** Ignores the second click of a double click, which would apply to the next text or to a replaced button. */
function suppressRepeatedClick(event) {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeatable])")) return;
  event.preventDefault();
  event.stopPropagation();
}

function dispatchKeyDown(event) {
  showRequestedView(); // The browser may deliver a key before the hashchange event of the previous action.
  if (document.querySelector("dialog[open]")) return;
  if (isTextInputEvent(event)) {
    if (event.key === "Escape" && !isComposing(event)) event.target.blur();
    return;
  }
  const key = normalizeKey(event);
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  // Ctrl-Z is undo. Some layouts type brackets with AltGr, which is Ctrl and Alt on Windows, and Alt on macOS.
  const allowsModifier = key === "z" || "[]".includes(event.key);
  if (hasModifier && !allowsModifier) return;
  if (key === "Enter" && event.target.matches("button, a, summary")) return;

  if (key === "?") getElement("help").showModal();
  else if (key === "/") focusSearch();
  else if (key === "v") location.hash = VIEW_NAMES[(VIEW_NAMES.indexOf(activeView) + 1) % VIEW_NAMES.length];
  else if (activeView !== "review" || !handleKeyPress(key, event)) return;
  event.preventDefault();
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
getElement("theme").onclick = toggleTheme;
getElement("show-help").onclick = () => getElement("help").showModal();
for (const dialog of document.querySelectorAll("dialog")) {
  dialog.onclick = ({ target }) => {
    const isBackdropClick = target === dialog;
    if (isBackdropClick || target.matches(".close")) dialog.close();
  };
}
// A clicked button must not keep the focus, or Enter would activate it again instead of submitting the review.
addEventListener("mousedown", (event) => {
  if (!event.target.closest("button, a, summary")) return;
  event.preventDefault();
  document.activeElement.blur();
});
addEventListener("click", suppressRepeatedClick, true);
addEventListener("keydown", dispatchKeyDown);
addEventListener("hashchange", showRequestedView);
onStateUpdate(showRequestedView);
refreshState();
