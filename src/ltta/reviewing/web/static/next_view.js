// The view "Review next", which asks about the images whose answers help most.

import { postJson } from "./api.js";
import { DetailView, preloadImage } from "./detail_panel.js";
import { formatQuantity } from "./dom.js";
import { correctImages } from "./edits.js";
import { isCorrected } from "./store.js";

// `scripts/auto/simulate_review.py` simulates batches of this size.
const BATCH_SIZE = 5;

export class NextView extends DetailView {
  tabId = "tab-next";

  #queuedIds = [];
  #answeredIds = [];
  #skippedIds = [];

  show() {
    this.#queuedIds = [];
    return this.#showNextImage();
  }

  handleUndo() {
    if (this.#answeredIds.length > 0 && !isCorrected(this.#answeredIds.at(-1))) {
      this.#queuedIds.unshift(this.#answeredIds.pop());
    }
    return this.#showNextImage();
  }

  async #showNextImage() {
    this.#queuedIds = this.#queuedIds.filter((id) => !isCorrected(id) && !this.#skippedIds.includes(id));
    if (this.#queuedIds.length === 0) {
      this.#queuedIds = await postJson("next", { count: BATCH_SIZE, exclude: this.#skippedIds });
    }
    const [imageId, followingId] = this.#queuedIds;
    if (imageId === undefined) {
      this.renderPanel({ title: "Nothing is left to review", description: "You have labelled or skipped every image." });
      return;
    }
    const progress = this.#answeredIds.length > 0 ? ` ${formatQuantity(this.#answeredIds.length, "answer")} so far.` : "";
    this.renderPanel({
      title: "What is this?",
      description: `These are the images whose answers should improve the labels most.${progress}`,
      imageId,
      onAnswer: (label) => this.#answer(imageId, label),
      actions: [{ name: "Skip", keys: ["ArrowRight"], onClick: () => this.#skip(imageId) }],
    });
    preloadImage(followingId);
  }

  async #answer(imageId, label) {
    await correctImages([imageId], label);
    this.#answeredIds.push(imageId);
    await this.#showNextImage();
  }

  #skip(imageId) {
    this.#skippedIds.push(imageId);
    return this.#showNextImage();
  }
}
