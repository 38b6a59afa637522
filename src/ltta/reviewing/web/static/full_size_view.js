// The grid's current image at full size.

import { DetailView, preloadImage } from "./detail_panel.js";
import { formatCount } from "./dom.js";
import { correctImages, withdrawCorrections } from "./edits.js";
import { getFormerLabel, isCorrected } from "./store.js";

export class FullSizeView extends DetailView {
  tabId = "tab-grid";

  #tiles;
  #onClose;
  // The position of each image that was edited in this view, for `handleUndo`.
  #editedPositions = [];

  constructor({ tiles, onClose }) {
    super();
    this.#tiles = tiles;
    this.#onClose = onClose;
  }

  show() {
    this.#editedPositions = [];
    this.#showPosition(this.#tiles.cursor);
  }

  handleUndo() {
    this.#showPosition(this.#editedPositions.pop() ?? this.#tiles.cursor);
  }

  async #edit(request, nextPosition) {
    const position = this.#tiles.cursor;
    await request;
    this.#editedPositions.push(position);
    this.#showPosition(nextPosition);
  }

  #showPosition(position) {
    this.#tiles.moveCursor(position);
    const { ids, cursor, currentId } = this.#tiles;
    const formerLabel = getFormerLabel(currentId);
    const actions = [
      { name: "Previous", keys: ["ArrowLeft"], onClick: () => this.#showPosition(cursor - 1) },
      { name: "Next", keys: ["ArrowRight"], onClick: () => this.#showPosition(cursor + 1) },
      { name: "Close", keys: ["Escape", "v"], onClick: this.#onClose },
    ];
    if (isCorrected(currentId)) {
      actions.push({ name: "Withdraw", keys: ["w"], onClick: () => this.#edit(withdrawCorrections([currentId]), cursor) });
    }
    this.renderPanel({
      title: `Image ${formatCount(cursor + 1)} of ${formatCount(ids.length)}`,
      description: formerLabel === undefined ? "" : `Its label was ${formerLabel}.`,
      imageId: currentId,
      onAnswer: (label) => this.#edit(correctImages([currentId], label), cursor + 1),
      actions,
    });
    preloadImage(ids[cursor + 1]);
  }
}
