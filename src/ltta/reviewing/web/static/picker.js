// A modal dialog that searches a list of options, or asks for a text.

import { createElement, createSpan, getElement } from "./dom.js";

const MAX_LISTED_OPTIONS = 200;

const normalize = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase().trim();

/** Return the options that contain `text`: an exact match first, then prefixes, word prefixes and the rest. */
function searchOptions(options, text) {
  const query = normalize(text);
  const rankMatch = (name) =>
    [name === query, name.startsWith(query), name.includes(` ${query}`), name.includes(query)].indexOf(true);
  return options
    .map((option) => ({ option, rank: rankMatch(normalize(option.name)) }))
    .filter(({ rank }) => rank >= 0)
    .sort((first, second) => first.rank - second.rank)
    .map(({ option }) => option);
}

/** Open the dialog. Return a promise of its result, and a function that closes it with a result. */
function openDialog({ title, placeholder, initialText = "" }) {
  const dialog = getElement("picker");
  const input = getElement("picker-input");
  const { promise, resolve } = Promise.withResolvers();
  getElement("picker-title").textContent = title;
  getElement("picker-options").replaceChildren();
  Object.assign(input, { value: initialText, placeholder, oninput: null });
  dialog.oncancel = () => resolve(null);
  dialog.showModal();
  input.select();

  function close(result) {
    dialog.close();
    resolve(result);
  }
  return { input, promise, close };
}

const isSubmitKey = (event) => event.key === "Enter" && !event.isComposing;

/** Return the text that the user enters, or null if they cancel. */
export function promptText({ title, initialText }) {
  const { input, promise, close } = openDialog({ title, initialText, placeholder: "Type a name, then press Enter" });
  input.onkeydown = (event) => {
    if (!isSubmitKey(event)) return;
    event.preventDefault();
    close(input.value.trim() || null);
  };
  return promise;
}

/**
 * Return the `{ name, detail }` option that the user chooses, or null if they cancel.
 * `createOption` turns a text that equals no name into a last option. It is never preselected, as the text may be a typo.
 */
export function pickOption({ title, options, createOption }) {
  const { input, promise, close } = openDialog({ title, placeholder: "Type to search" });
  const list = getElement("picker-options");
  let listedOptions = [];
  let activeIndex = -1;

  function setActiveIndex(index) {
    list.children[activeIndex]?.setAttribute("aria-selected", "false");
    activeIndex = index;
    list.children[index]?.setAttribute("aria-selected", "true");
    list.children[index]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  }

  function renderOptions() {
    const text = input.value.trim();
    const matches = searchOptions(options, text).slice(0, MAX_LISTED_OPTIONS);
    const isNewName = text !== "" && normalize(matches[0]?.name ?? "") !== normalize(text);
    listedOptions = createOption && isNewName ? [...matches, createOption(text)] : matches;
    const items = listedOptions.map((option, index) => {
      const properties = { id: `option-${index}`, role: "option", onclick: () => close(option) };
      return createElement("li", properties, createSpan("name", option.name), createSpan("count", option.detail));
    });
    list.replaceChildren(...items);
    setActiveIndex(matches.length > 0 ? 0 : -1);
  }

  input.oninput = renderOptions;
  input.onkeydown = (event) => {
    if (event.key === "ArrowDown") setActiveIndex(Math.min(activeIndex + 1, listedOptions.length - 1));
    else if (event.key === "ArrowUp") setActiveIndex(activeIndex > 0 ? activeIndex - 1 : activeIndex);
    else if (isSubmitKey(event) && activeIndex >= 0) close(listedOptions[activeIndex]);
    else return;
    event.preventDefault();
  };
  renderOptions();
  return promise;
}
