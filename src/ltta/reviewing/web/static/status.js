// The status line, the Undo button and the error banner.

import { DisconnectedError } from "./api.js";
import { formatQuantity, getElement } from "./dom.js";
import { store, storeEvents } from "./store.js";

// Whether the banner shows a condition that the next status may end, instead of a failed action.
let isErrorTransient = false;

export function showEditStatus(text) {
  getElement("edit-status").textContent = text;
}

export function showError(message, { isTransient = false } = {}) {
  getElement("error-text").textContent = message;
  getElement("error").hidden = false;
  isErrorTransient = isTransient;
}

export function hideError() {
  getElement("error").hidden = true;
}

function describeRelabelling() {
  if (store.is_relabelling) return store.error ? "" : "Updating the other labels…";
  if (store.predictions_version === 0) return "";
  const changedCount = store.subset_counts.last_changed;
  return changedCount ? `${formatQuantity(changedCount, "other label")} changed.` : "No other label changed.";
}

function renderStatus() {
  getElement("relabel-status").textContent = describeRelabelling();
  getElement("show-changes").hidden = store.is_relabelling || store.subset_counts.last_changed === 0;
  getElement("undo").disabled = store.undo_description === null;
  getElement("undo").title = store.undo_description ? `Undo ${store.undo_description}` : "";
  if (store.error) showError(`Updating the labels failed: ${store.error}`, { isTransient: true });
  else if (isErrorTransient) hideError();
}

export function initializeStatus() {
  storeEvents.addEventListener("status", renderStatus);
  getElement("dismiss-error").onclick = hideError;
  window.addEventListener("unhandledrejection", (event) => {
    event.preventDefault();
    const isPollFailure = event.reason instanceof DisconnectedError;
    if (isPollFailure && !getElement("error").hidden) return;
    showError(event.reason.message, { isTransient: isPollFailure });
  });
}
