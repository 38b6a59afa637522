// One large image beside its possible answers. The full-size view, "Review next" and "Audit" share this panel.

import { createButton, createElement, createSpan, getElement } from "./dom.js";
import { pickLabel } from "./edits.js";
import { NONE_LABEL, listSuggestions, store } from "./store.js";

let isBusy = false;

/** Run `action` unless another is running, so that a fast key press never answers an image that was not yet shown. */
async function runExclusively(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    await action();
  } finally {
    isBusy = false;
  }
}

function createAnswerButtons({ imageId, onAnswer, canAddClass }) {
  const createAnswerButton = (name, detail, keys, isPrimary) => {
    const content = [createSpan("name", name), createSpan("count", detail)];
    return createButton({ content, keys, isPrimary, onClick: () => runExclusively(() => onAnswer(name)) });
  };
  const suggestions = listSuggestions(imageId);
  const buttons = suggestions.map(({ name, detail }, rank) => {
    const keys = [...(rank === 0 ? ["Enter"] : []), String(rank + 1), ...(name === NONE_LABEL ? ["x"] : [])];
    return createAnswerButton(name, detail, keys, rank === 0);
  });
  if (!suggestions.some(({ name }) => name === NONE_LABEL)) {
    buttons.push(createAnswerButton(NONE_LABEL, "no listed class", ["x"], false));
  }

  async function pickAnswer() {
    const label = await pickLabel({ title: "Label this image as", imageId, canAddClass });
    if (label !== null) await onAnswer(label);
  }
  const content = [createSpan("name", "Another class…")];
  return [...buttons, createButton({ content, keys: ["l"], onClick: () => runExclusively(pickAnswer) })];
}

function renderImage(imageId) {
  getElement("detail-figure").hidden = imageId === undefined;
  if (imageId === undefined || getElement("detail-image").dataset.imageId === String(imageId)) return;
  // A reused element would keep showing the previous image until the new one has loaded.
  const image = createElement("img", { id: "detail-image", alt: "", src: `images/${imageId}` });
  image.dataset.imageId = imageId;
  image.onerror = () => (image.alt = "This file cannot be shown. It may have been changed or removed.");
  getElement("detail-image").replaceWith(image);
  getElement("detail-path").textContent = store.paths[imageId];
}

/** Make the browser cache the full-size image, if there is one. */
export function preloadImage(imageId) {
  if (imageId !== undefined) new Image().src = `images/${imageId}`;
}

/**
 * Fill the panel. Without `imageId`, it has only the texts, the actions and the report.
 * Each action is `{ name, keys, onClick, isPrimary }`, and `report` is an array of elements.
 */
function renderDetailPanel({ title, description, imageId, onAnswer, canAddClass = true, actions = [], report = [] }) {
  const answerButtons = imageId === undefined ? [] : createAnswerButtons({ imageId, onAnswer, canAddClass });
  const actionButtons = actions.map(({ name, onClick, ...options }) =>
    createButton({ content: [name], onClick: () => runExclusively(onClick), ...options }),
  );
  renderImage(imageId);
  getElement("detail-title").textContent = title;
  getElement("detail-description").textContent = description;
  getElement("answers").replaceChildren(...answerButtons);
  getElement("detail-actions").replaceChildren(...actionButtons);
  getElement("detail-report").replaceChildren(...report);
}

/** The base class of the views that use the panel. Only the active view may render it. */
export class DetailView {
  element = getElement("detail-view");
  focusTarget = this.element;
  isActive = false;

  handleKey() {
    return false;
  }

  renderPanel(content) {
    if (this.isActive) renderDetailPanel(content);
  }
}

export function clearDetailPanel() {
  renderDetailPanel({ title: "", description: "" });
}
