// The view "Images". Its list changes only on request, so that no tile moves away while the user is acting on it.

import { getJson } from "./api.js";
import { createElement, createSpan, formatCount, formatQuantity, getElement } from "./dom.js";
import { correctImages, pickLabel, promptAddClass, promptRenameClass, withdrawCorrections } from "./edits.js";
import { describeFilter, listFilterOptions, renderSidebar } from "./filters.js";
import { pickOption } from "./picker.js";
import { NONE_LABEL, getFormerLabel, getLabel, isCorrected, isUnsure, listSuggestions, store, storeEvents } from "./store.js";
import { TileGrid } from "./tile_grid.js";

const ORDER_NAMES = { similarity: "By class, look-alikes together", confidence: "Least confident first", path: "By path" };
// The golden angle gives adjacent classes distant hues, which shows where one ends in the grid.
const HUE_STEP_DEGREES = 137.5;

export class GridView {
  element = getElement("grid-view");
  focusTarget = getElement("grid");
  tabId = "tab-grid";
  /** The `TileGrid` with the listed images. */
  tiles;

  #filter = { subset: "all" };
  // The filter and the image to return to from a list of similar images.
  #similarityOrigin = null;
  #order = "similarity";
  #listedVersion = -1;
  #requestCount = 0;
  #lastChosenLabel = null;

  /** `onOpen` shows the image at the cursor at full size. */
  constructor({ onOpen }) {
    this.tiles = new TileGrid(getElement("grid"), getElement("tiles"), {
      createTile,
      updateTile: (tile, id) => updateTile(tile, id, this.#filter),
      onRender: () => this.#renderToolbars(),
      onOpen,
    });
    const handlers = {
      confirm: () => this.#assignLabels(this.tiles.targetIds.map(getLabel)),
      relabel: () => this.#pickAndAssignLabel(),
      reject: () => this.#assignLabels(NONE_LABEL),
      repeat: () => this.#assignLabels(this.#lastChosenLabel),
      withdraw: () => withdrawCorrections(this.tiles.targetIds.filter(isCorrected)),
      enlarge: onOpen,
      refresh: () => this.setFilter(this.#filter, this.tiles.currentId),
      "find-similar": () => this.#showSimilarImages(),
      "pick-filter": () => this.#pickFilter(),
      "pick-order": () => this.#pickOrder(),
      "add-class": promptAddClass,
      "rename-class": () => this.#renameClass(),
    };
    for (const [id, handler] of Object.entries(handlers)) getElement(id).onclick = handler;
    storeEvents.addEventListener("labels", () => this.#render());
  }

  async show() {
    if (this.#listedVersion < 0) await this.setFilter(this.#filter);
    else this.tiles.moveCursor(this.tiles.cursor);
  }

  /** List the images of `filter`, with the cursor on `currentId` if that is one of them. */
  async setFilter(filter, currentId) {
    const isClassGone = filter.label !== undefined && !store.label_names.includes(filter.label);
    const validFilter = isClassGone ? { subset: "all" } : filter;
    const requestNumber = ++this.#requestCount;
    const version = store.version;
    const ids = await getJson("ids", { ...validFilter, order: this.#order });
    if (requestNumber !== this.#requestCount) return;
    this.#filter = validFilter;
    this.#listedVersion = version;
    this.tiles.setIds(ids, Math.max(0, ids.indexOf(currentId)));
    this.#render();
  }

  /** Apply a key that has no button, and return whether it is one. */
  handleKey(event) {
    if (this.tiles.handleKey(event)) return true;
    if (event.ctrlKey || event.metaKey || this.tiles.ids.length === 0) return false;
    const suggestion = listSuggestions(this.tiles.currentId)[Number(event.key) - 1];
    if (suggestion && !event.repeat) {
      this.#assignChosenLabel(suggestion.name);
    } else if (event.key === "Escape" && this.#filter.similar_to !== undefined) {
      this.setFilter(this.#similarityOrigin.filter, this.#similarityOrigin.id);
    } else {
      return false;
    }
    return true;
  }

  #assignLabels(labels, ids = this.tiles.targetIds) {
    this.tiles.advance();
    return correctImages(ids, labels);
  }

  #assignChosenLabel(label, ids) {
    this.#lastChosenLabel = label;
    return this.#assignLabels(label, ids);
  }

  async #pickAndAssignLabel() {
    const ids = this.tiles.targetIds;
    const label = await pickLabel({ title: `Label ${formatQuantity(ids.length, "image")} as`, imageId: ids[0] });
    if (label !== null) await this.#assignChosenLabel(label, ids);
  }

  #showSimilarImages() {
    if (this.#filter.similar_to === undefined) this.#similarityOrigin = { filter: this.#filter, id: this.tiles.currentId };
    return this.setFilter({ similar_to: this.tiles.currentId });
  }

  async #pickFilter() {
    const option = await pickOption({ title: "Show", options: listFilterOptions() });
    if (option !== null) await this.setFilter(option.filter);
  }

  async #pickOrder() {
    const options = Object.entries(ORDER_NAMES).map(([order, name]) => ({ order, name }));
    const option = await pickOption({ title: "Order", options });
    if (option === null) return;
    this.#order = option.order;
    await this.setFilter(this.#filter);
  }

  async #renameClass() {
    const newName = await promptRenameClass(this.#filter.label);
    if (newName !== null) await this.setFilter({ label: newName });
  }

  #render() {
    renderSidebar(this.#filter, (filter) => this.setFilter(filter));
    this.tiles.render();
  }

  #renderToolbars() {
    const { ids, selectedIds, targetIds } = this.tiles;
    const filter = this.#filter;
    const isSimilarityList = filter.similar_to !== undefined;
    getElement("filter-title").textContent = describeFilter(filter);
    getElement("filter-count").textContent = isSimilarityList ? "Esc goes back" : formatQuantity(ids.length, "image");
    getElement("rename-class").hidden = filter.label === NONE_LABEL || !store.label_names.includes(filter.label);
    getElement("refresh").hidden = isSimilarityList || this.#listedVersion === store.version;
    getElement("order-name").textContent = ORDER_NAMES[this.#order];
    getElement("pick-order").hidden = isSimilarityList;
    getElement("grid-empty").hidden = ids.length > 0;

    getElement("selection-count").textContent = selectedIds.size > 0 ? `${formatCount(selectedIds.size)} selected` : "This image";
    for (const button of getElement("grid-actions").querySelectorAll("button")) button.disabled = ids.length === 0;
    getElement("withdraw").disabled = !targetIds.some(isCorrected);
    getElement("repeat").hidden = !store.label_names.includes(this.#lastChosenLabel);
    getElement("repeat-name").textContent = this.#lastChosenLabel;
  }
}

function createTile(id) {
  return createElement(
    "div",
    { className: "tile" },
    createElement("img", { alt: store.paths[id], draggable: false }),
    createElement("div", { className: "caption" }, createSpan("name"), createSpan("count")),
    createSpan("was name"),
    createElement("span", { className: "checkbox", ariaHidden: "true" }, "✓"),
  );
}

function updateTile(tile, id, filter) {
  const [, caption, formerLabelBadge] = tile.children;
  const suggestions = listSuggestions(id);
  const formerLabel = getFormerLabel(id);
  caption.firstChild.textContent = suggestions[0].name;
  caption.lastChild.textContent = isCorrected(id) ? "✓" : suggestions[0].detail;
  formerLabelBadge.hidden = formerLabel === undefined;
  formerLabelBadge.textContent = formerLabel === undefined ? "" : `was ${formerLabel}`;
  tile.title = [store.paths[id], ...suggestions.map(({ name, detail }, rank) => `${rank + 1}: ${name}, ${detail}`)].join("\n");
  tile.style.setProperty("--hue", HUE_STEP_DEGREES * store.label_names.indexOf(getLabel(id)));
  tile.classList.toggle("is-corrected", isCorrected(id));
  tile.classList.toggle("is-unsure", isUnsure(id));
  tile.classList.toggle("is-filtered-out", filter.label !== undefined && filter.label !== getLabel(id));
}
