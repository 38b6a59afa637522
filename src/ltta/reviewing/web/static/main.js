// Starts the page, switches between its views, and routes the keys.

import { getJson } from "./api.js";
import { AuditView } from "./audit_view.js";
import { clearDetailPanel } from "./detail_panel.js";
import { getElement } from "./dom.js";
import { undoEdit } from "./edits.js";
import { FullSizeView } from "./full_size_view.js";
import { GridView } from "./grid_view.js";
import { NextView } from "./next_view.js";
import { initializeStatus } from "./status.js";
import { store, synchronize } from "./store.js";

let activeView = null;

async function showView(view) {
  if (activeView !== null) {
    activeView.isActive = false;
    activeView.element.hidden = true;
  }
  clearDetailPanel();
  activeView = view;
  view.isActive = true;
  view.element.hidden = false;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = String(tab.id === view.tabId);
  view.focusTarget.focus();
  await view.show();
}

/** Click the visible button whose `data-key` lists the key, and return whether there is one. */
function clickButtonForKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if ((event.ctrlKey || event.metaKey) && key !== "z") return false;
  const button = [...document.querySelectorAll("button[data-key]")].find(
    (candidate) => candidate.dataset.key.split(" ").includes(key) && candidate.checkVisibility(),
  );
  // A key that is held down must not label a run of unseen images.
  if (!event.repeat || key.startsWith("Arrow")) button?.click();
  return button !== undefined;
}

function handleKey(event) {
  const isButtonActivation = event.target.matches("button") && ["Enter", " "].includes(event.key);
  if (event.defaultPrevented || event.altKey || isButtonActivation || document.querySelector("dialog[open]")) return;
  if (activeView.handleKey(event) || clickButtonForKey(event)) event.preventDefault();
}

/** Return the focus to the view after a button is used, so that Enter confirms a label instead of repeating it. */
function restoreFocus(event) {
  if (event.target.closest("button")) activeView.focusTarget.focus({ preventScroll: true });
}

async function startApp() {
  const [files] = await Promise.all([getJson("files"), synchronize()]);
  store.paths = files.paths;
  getElement("title").textContent = files.title;
  document.title = `${files.title} · ltta review`;

  const gridView = new GridView({ onOpen: () => showView(fullSizeView) });
  const fullSizeView = new FullSizeView({ tiles: gridView.tiles, onClose: () => showView(gridView) });
  for (const view of [gridView, new NextView(), new AuditView()]) getElement(view.tabId).onclick = () => showView(view);
  getElement("show-help").onclick = () => getElement("help").showModal();
  getElement("show-changes").onclick = async () => {
    await showView(gridView);
    await gridView.setFilter({ subset: "last_changed" });
  };
  getElement("undo").onclick = async () => {
    await undoEdit();
    await activeView.handleUndo?.();
  };
  document.addEventListener("keydown", handleKey);
  document.addEventListener("click", restoreFocus, { capture: true });
  await showView(gridView);
}

initializeStatus();
startApp();
