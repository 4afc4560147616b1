// Polls the project's state. Each request also renews this tab's task leases.

import { postJson, sendBeacon } from "./api.js";
import { clearConnectionErrors, showError } from "./notifications.js";

const IDLE_POLL_INTERVAL_MS = 1000;
const TRAINING_POLL_INTERVAL_MS = 250;

const updateListeners = [];
let getLeasedTextIds = () => [];
let pollTimer;
let latestRequestId = 0;
let latestAppliedRequestId = 0;

/** The latest response of /api/state, or null before the first. */
export let projectState = null;

export function onStateUpdate(listener) {
  updateListeners.push(listener);
}

/** `provider` returns the ids of the texts whose leases this tab renews. They are released when the page unloads. */
export function setLeaseProvider(provider) {
  getLeasedTextIds = provider;
  addEventListener("pagehide", () => sendBeacon("state", { holding: [] }));
}

/** Reschedules the next poll. */
export function scheduleRefresh(delayMs) {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(refreshState, delayMs);
}

/** Fetches the state immediately, notifies the listeners, and schedules the next poll. */
export async function refreshState() {
  clearTimeout(pollTimer);
  const requestId = ++latestRequestId;
  try {
    const newState = await postJson("state", { holding: getLeasedTextIds() });
    if (requestId < latestAppliedRequestId) return;
    latestAppliedRequestId = requestId;
    projectState = newState;
    clearConnectionErrors();
    for (const listener of updateListeners) listener(projectState);
  } catch (error) {
    showError("connection", `${error.message} Your saved reviews are safe, and this page reconnects automatically.`);
  } finally {
    const pollIntervalMs = projectState?.training ? TRAINING_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
    if (requestId === latestRequestId) pollTimer = setTimeout(refreshState, pollIntervalMs);
  }
}
