// Requests to the server's /api routes, and the tab state that survives a reload.

const STORAGE_KEY = "crfal";
// A duplicated tab inherits sessionStorage. The item exists only while the page is unloaded, so a duplicate
// never inherits this tab's id or tasks.
const restoredState = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "{}");
sessionStorage.removeItem(STORAGE_KEY);

const stateProviders = {};
const tabId = persistState("tab", () => tabId) ?? crypto.getRandomValues(new Uint32Array(2)).join("-");

addEventListener("pagehide", () => {
  const entries = Object.entries(stateProviders).map(([name, getValue]) => [name, getValue()]);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(Object.fromEntries(entries)));
});
addEventListener("pageshow", () => sessionStorage.removeItem(STORAGE_KEY));

/** Saves `getValue()` under `name` when the page unloads. Returns the value that the previous unload saved, if any. */
export function persistState(name, getValue) {
  stateProviders[name] = getValue;
  return restoredState[name];
}

const serializeBody = (body) => JSON.stringify({ tab: tabId, ...body });

/** Returns the response's JSON. Throws an Error whose `isInvalidRequest` is true if a retry cannot succeed. */
export async function postJson(routeName, body = {}) {
  let response;
  let responseBody = { error: "The server failed. The traceback is in its terminal." };
  try {
    response = await fetch(`api/${routeName}`, { method: "POST", body: serializeBody(body) });
    if (response.status !== 500) responseBody = await response.json();
  } catch {
    const message = "The server is not responding. Start it again with crfal review.";
    throw Object.assign(new Error(message), { isConnectionError: true });
  }
  if (!response.ok) throw Object.assign(new Error(responseBody.error), { isInvalidRequest: response.status === 400 });
  return responseBody;
}

/** Sends a request that completes even if the page unloads. */
export function sendBeacon(routeName, body) {
  navigator.sendBeacon(`api/${routeName}`, serializeBody(body));
}
