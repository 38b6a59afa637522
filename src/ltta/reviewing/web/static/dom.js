// Creating elements and formatting numbers. Strings always become text nodes, never markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export const createSpan = (className, text = "") => createElement("span", { className }, text);

const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc" };

/** Create a button that each of `keys` also activates. The first key is shown on it. */
export function createButton({ content, keys, onClick, isPrimary = false }) {
  const keyName = KEY_NAMES[keys[0]] ?? (keys[0].length === 1 ? keys[0].toUpperCase() : keys[0]);
  const properties = { className: isPrimary ? "primary" : "", onclick: onClick };
  const button = createElement("button", properties, ...content, createElement("kbd", {}, keyName));
  button.dataset.key = keys.join(" ");
  return button;
}

export const formatCount = (count) => count.toLocaleString("en");

export const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
