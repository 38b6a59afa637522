// The requests that change the review. They are sent one at a time, in the order of the user's actions.

import { postJson } from "./api.js";
import { formatQuantity } from "./dom.js";
import { pickOption, promptText } from "./picker.js";
import { hideError, showEditStatus } from "./status.js";
import { NONE_LABEL, listSuggestions, store, synchronize } from "./store.js";

let latestEdit = Promise.resolve();
let pendingEditCount = 0;

/** Resolve once the server has saved the edit and the store shows it. `describe` receives the response. */
export async function sendEdit(path, body, { progressText = "Saving…", describe }) {
  showEditStatus(progressText);
  const post = () => postJson(path, body);
  latestEdit = latestEdit.then(post, post);
  pendingEditCount += 1;
  try {
    showEditStatus(describe(await latestEdit));
    hideError();
  } catch (error) {
    showEditStatus("");
    throw new Error(`Not saved. ${error.message}`);
  } finally {
    pendingEditCount -= 1;
  }
  await synchronize();
}

window.addEventListener("beforeunload", (event) => {
  if (pendingEditCount > 0) event.preventDefault();
});

/** Set the label of images, given one name for all of them or an array of one name each. */
export function correctImages(ids, labels) {
  const names = new Set([labels].flat());
  const subject = formatQuantity(ids.length, "image");
  const describe = () => (names.size === 1 ? `Saved ${subject} as ${[...names][0]}.` : `Confirmed ${subject}.`);
  return sendEdit("correct", { ids, labels }, { describe });
}

export function withdrawCorrections(ids) {
  return sendEdit("withdraw", { ids }, { describe: () => `Withdrew your label of ${formatQuantity(ids.length, "image")}.` });
}

export function undoEdit() {
  return sendEdit("undo", {}, { progressText: "Undoing…", describe: (description) => `Undid ${description}.` });
}

function addClass(name) {
  return sendEdit("classes/add", { name }, { progressText: `Adding ${name}…`, describe: () => `Added ${name}.` });
}

/** Ask for a name and add that class. */
export async function promptAddClass() {
  const name = await promptText({ title: "Add a class" });
  if (name !== null) await addClass(name);
}

/** Ask for a class's new name and rename it. Return that name, or null if the user cancels. */
export async function promptRenameClass(oldName) {
  const newName = await promptText({ title: `Rename ${oldName}`, initialText: oldName });
  if (newName === null || newName === oldName) return null;
  const messages = { progressText: `Renaming ${oldName}…`, describe: () => `Renamed ${oldName} to ${newName}.` };
  await sendEdit("classes/rename", { old_name: oldName, new_name: newName }, messages);
  return newName;
}

/** Let the user choose a label, starting with the suggestions for one image. Return it, or null if they cancel. */
export async function pickLabel({ title, imageId, canAddClass = true }) {
  const suggestions = listSuggestions(imageId);
  const suggestedNames = new Set(suggestions.map(({ name }) => name));
  const otherOptions = store.label_names
    .filter((name) => !suggestedNames.has(name))
    .map((name) => ({ name, detail: name === NONE_LABEL ? "no listed class" : "" }));
  const createOption = (text) => ({ name: `Add the class “${text}”`, detail: "select with ↓", newName: text });

  const option = await pickOption({ title, options: [...suggestions, ...otherOptions], createOption: canAddClass && createOption });
  if (option?.newName === undefined) return option?.name ?? null;
  await addClass(option.newName);
  return option.newName;
}
