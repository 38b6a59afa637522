// The filters of the grid, and the sidebar that lists them. A filter is a query of the route `ids`.

import { createElement, createSpan, formatCount, getElement } from "./dom.js";
import { NONE_LABEL, store } from "./store.js";

const SUBSET_NAMES = {
  all: "All images",
  unsure: "Unsure",
  new: "New",
  corrected: "Corrected",
  changed: "Changed",
  last_changed: "Changed by the last update",
};
const SIDEBAR_SUBSETS = ["all", "unsure", "new", "corrected", "changed"];

export function describeFilter(filter) {
  if (filter.similar_to !== undefined) return `Similar to ${store.paths[filter.similar_to]}`;
  return filter.label ?? SUBSET_NAMES[filter.subset];
}

function createOption(filter, count) {
  return { filter, count, name: describeFilter(filter), detail: formatCount(count) };
}

const listSubsetOptions = (subsets) => subsets.map((subset) => createOption({ subset }, store.subset_counts[subset]));

const listLabelOptions = () => store.label_names.map((label, index) => createOption({ label }, store.label_counts[index]));

/** Return every filter as an option of the picker. */
export const listFilterOptions = () => [...listSubsetOptions(Object.keys(SUBSET_NAMES)), ...listLabelOptions()];

/** Update the buttons in place, so that the focus and a click in progress survive a relabelling. */
function renderButtons(container, options, currentFilter, onSelect) {
  while (container.children.length > options.length) container.lastChild.remove();
  while (container.children.length < options.length) {
    container.append(createElement("button", {}, createSpan("name"), createSpan("count")));
  }
  options.forEach(({ filter, count, name, detail }, index) => {
    const button = container.children[index];
    button.firstChild.textContent = button.title = name;
    button.lastChild.textContent = detail;
    button.classList.toggle("is-empty", count === 0);
    button.ariaCurrent = String(filter.subset === currentFilter.subset && filter.label === currentFilter.label);
    button.onclick = () => onSelect(filter);
  });
}

export function renderSidebar(currentFilter, onSelect) {
  const labelOptions = listLabelOptions();
  const noneOption = labelOptions.findLast(({ name }) => name === NONE_LABEL);
  const classOptions = labelOptions.filter((option) => option !== noneOption);
  const subsetOptions = listSubsetOptions(SIDEBAR_SUBSETS).toSpliced(2, 0, noneOption);
  renderButtons(getElement("subset-filters"), subsetOptions, currentFilter, onSelect);
  renderButtons(getElement("class-filters"), classOptions, currentFilter, onSelect);
}
