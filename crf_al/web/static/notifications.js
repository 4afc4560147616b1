// Error messages, which stay until their cause is resolved, and a notice, which stays until the next input.

import { createElement, getElement, setText } from "./dom.js";

/** Each topic has at most one alert. */
const alertsByTopic = new Map();
/** The failure message of each topic whose alert is due to a lost connection. */
const connectionFailuresByTopic = new Map();

/** `actions` maps button captions to click handlers. */
export function showError(topic, message, actions = {}) {
  if (alertsByTopic.get(topic)?.firstChild.textContent === message) return;
  clearError(topic);
  const buttons = Object.entries(actions).map(([caption, onclick]) => createElement("button", { onclick }, caption));
  const paragraph = createElement("p", {}, message);
  const alert = createElement("div", { className: "alert", "data-topic": topic }, paragraph, buttons);
  alertsByTopic.set(topic, alert);
  getElement("alerts").append(alert);
}

export function clearError(topic) {
  alertsByTopic.get(topic)?.remove();
  alertsByTopic.delete(topic);
  connectionFailuresByTopic.delete(topic);
}

export const showNotice = (message) => setText("notice", message);

/** Replaces the alerts that a lost connection caused with a notice of what has to be repeated. */
export function clearConnectionErrors() {
  const failureMessages = [...connectionFailuresByTopic.values()];
  for (const topic of ["connection", ...connectionFailuresByTopic.keys()]) clearError(topic);
  if (failureMessages.length) showNotice(`The server is back. ${failureMessages.join(" ")} Try again.`);
}

/** Awaits `operation`, and returns whether it succeeded. If not, shows `failureMessage` and the error's message. */
export async function runWithErrorHandling(topic, failureMessage, operation) {
  try {
    await operation();
    clearError(topic);
    return true;
  } catch (error) {
    clearError(topic); // A repeated failure gets a new element, so that a screen reader announces it again.
    showError(topic, `${failureMessage} ${error.message}`, { Dismiss: () => clearError(topic) });
    if (error.isConnectionError) connectionFailuresByTopic.set(topic, failureMessage);
    return false;
  }
}

for (const eventType of ["keydown", "pointerdown"]) addEventListener(eventType, () => showNotice(""), true);
