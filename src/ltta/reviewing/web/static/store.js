// The page's copy of the labels. `payloads.py` describes its fields.

import { getJson } from "./api.js";

export const NONE_LABEL = "(none)";
const NO_LABEL = -1;
const BUSY_POLL_INTERVAL_MS = 100;
const IDLE_POLL_INTERVAL_MS = 2000;

export const store = { version: -1, predictions_version: -1 };

/** Dispatches "status" after each synchronization, and first "labels" if a label has changed. */
export const storeEvents = new EventTarget();

let pollTimer;
let latestSynchronization = Promise.resolve();

/** Fetch what has changed, and schedule the next poll. Calls run in sequence, so that no response is outdated. */
export function synchronize() {
  latestSynchronization = latestSynchronization.then(fetchStatus, fetchStatus);
  return latestSynchronization;
}

async function fetchStatus() {
  clearTimeout(pollTimer);
  let interval = IDLE_POLL_INTERVAL_MS;
  try {
    const status = await getJson("status", { version: store.version, predictions_version: store.predictions_version });
    Object.assign(store, status);
    if (store.is_relabelling && !store.error) interval = BUSY_POLL_INTERVAL_MS;
    if ("version" in status) storeEvents.dispatchEvent(new Event("labels"));
    storeEvents.dispatchEvent(new Event("status"));
  } finally {
    pollTimer = setTimeout(synchronize, interval);
  }
}

export const isCorrected = (id) => store.user_labels[id] !== NO_LABEL;

export const isUnsure = (id) => !isCorrected(id) && store.is_unsure[id] === 1;

export const getLabel = (id) => store.label_names[isCorrected(id) ? store.user_labels[id] : store.ranked_labels[0][id]];

/** Return the label that an uncorrected image had before it last changed, or undefined. */
export function getFormerLabel(id) {
  if (isCorrected(id)) return undefined;
  const formerIndices = [store.previous_labels[id], store.initial_labels[id]];
  return store.label_names[formerIndices.find((index) => index !== store.ranked_labels[0][id])];
}

/** Return the image's label and the next most probable ones, up to three, as `{ name, detail }`. */
export function listSuggestions(id) {
  const predictions = store.ranked_labels
    .map((labels, rank) => ({ name: store.label_names[labels[id]], detail: `${store.ranked_percents[rank][id]}%` }))
    .filter(({ name }) => name !== undefined);
  if (!isCorrected(id)) return predictions;
  const otherPredictions = predictions.filter(({ name }) => name !== getLabel(id));
  return [{ name: getLabel(id), detail: "✓ your label" }, ...otherPredictions.slice(0, 2)];
}
