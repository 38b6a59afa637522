// A scrolling grid with a cursor and a selection. Only the tiles near the viewport exist as elements.

const MIN_TILE_WIDTH = 144;
const CAPTION_HEIGHT = 22;
const OVERSCAN_ROW_COUNT = 1;
// A browser opens six connections to a server. Thumbnails leave two of them free for corrections.
const MAX_CONCURRENT_LOADS = 4;

export class TileGrid {
  /** The images, in display order. */
  ids = [];
  /** The position of the cursor in `ids`. */
  cursor = 0;
  selectedIds = new Set();

  #viewport;
  #canvas;
  #callbacks;
  #tilesByPosition = new Map();
  #columnCount = 1;
  #tileWidth = MIN_TILE_WIDTH;
  #rangeAnchor = 0;
  #selectionBeforeRange = new Set();
  #loadCount = 0;

  /** `callbacks` has `createTile(id)`, `updateTile(tile, id)`, `onRender()` and `onOpen()`. A tile contains an `img`. */
  constructor(viewport, canvas, callbacks) {
    this.#viewport = viewport;
    this.#canvas = canvas;
    this.#callbacks = callbacks;
    viewport.addEventListener("scroll", () => this.#renderTiles({ updateExisting: false }), { passive: true });
    new ResizeObserver(() => {
      // A new size moves the rows, which must not hide a cursor that was on or near the screen.
      const wasCursorRendered = this.#tilesByPosition.has(this.cursor);
      this.#layOut();
      if (wasCursorRendered) this.#scrollToCursor();
    }).observe(viewport);
  }

  get currentId() {
    return this.ids[this.cursor];
  }

  /** The images that an action applies to: the selection, or else the one at the cursor. */
  get targetIds() {
    return this.selectedIds.size > 0 ? [...this.selectedIds] : this.ids.slice(this.cursor, this.cursor + 1);
  }

  get #tileHeight() {
    return this.#tileWidth + CAPTION_HEIGHT;
  }

  setIds(ids, cursor = 0) {
    this.ids = ids;
    this.selectedIds.clear();
    this.#removeTiles();
    this.#layOut();
    if (cursor === 0) this.#viewport.scrollTop = 0;
    this.moveCursor(cursor);
  }

  /** Move the cursor and scroll to it. With `extendSelection`, select the range from its last plain position. */
  moveCursor(position, { extendSelection = false } = {}) {
    this.cursor = Math.max(0, Math.min(position, this.ids.length - 1));
    if (extendSelection) {
      const range = this.ids.slice(Math.min(this.cursor, this.#rangeAnchor), Math.max(this.cursor, this.#rangeAnchor) + 1);
      this.selectedIds = this.#selectionBeforeRange.union(new Set(range));
    } else {
      this.#rangeAnchor = this.cursor;
      this.#selectionBeforeRange = new Set(this.selectedIds);
    }
    this.#scrollToCursor();
  }

  #scrollToCursor() {
    const top = Math.floor(this.cursor / this.#columnCount) * this.#tileHeight;
    const minScrollTop = top + this.#tileHeight - this.#viewport.clientHeight;
    this.#viewport.scrollTop = Math.min(top, Math.max(this.#viewport.scrollTop, minScrollTop));
    this.render();
  }

  /** Clear the selection, and move the cursor past the images that an action has applied to. */
  advance() {
    const isCursorOnTarget = this.selectedIds.size === 0 || this.selectedIds.has(this.currentId);
    let position = this.cursor + (isCursorOnTarget ? 1 : 0);
    while (this.selectedIds.has(this.ids[position])) position += 1;
    this.selectedIds.clear();
    this.moveCursor(position);
  }

  /** Apply a key that moves the cursor or changes the selection, and return whether it is one. */
  handleKey(event) {
    const pageSize = this.#columnCount * Math.max(1, Math.floor(this.#viewport.clientHeight / this.#tileHeight));
    const offset = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: this.cursor < this.#columnCount ? 0 : -this.#columnCount,
      ArrowDown: this.#columnCount,
      PageUp: -pageSize,
      PageDown: pageSize,
      Home: -this.ids.length,
      End: this.ids.length,
    }[event.key];
    const hasCommandKey = event.ctrlKey || event.metaKey;
    if (hasCommandKey && event.key.toLowerCase() === "a") this.#setSelection(this.ids);
    else if (hasCommandKey || this.ids.length === 0) return false;
    else if (offset !== undefined) this.moveCursor(this.cursor + offset, { extendSelection: event.shiftKey });
    else if (event.key === " ") this.#toggleSelection(this.cursor);
    else if (event.key === "Escape" && this.selectedIds.size > 0) this.#setSelection([]);
    else return false;
    return true;
  }

  render() {
    this.#renderTiles({ updateExisting: true });
    this.#viewport.setAttribute("aria-activedescendant", this.ids.length > 0 ? `tile-${this.currentId}` : "");
    this.#callbacks.onRender();
  }

  #setSelection(ids) {
    this.selectedIds = new Set(ids);
    this.moveCursor(this.cursor);
  }

  #toggleSelection(position) {
    if (!this.selectedIds.delete(this.ids[position])) this.selectedIds.add(this.ids[position]);
    this.moveCursor(position);
  }

  #handleClick(event, position) {
    if (event.shiftKey) {
      this.moveCursor(position, { extendSelection: true });
    } else if (event.ctrlKey || event.metaKey || event.target.matches(".checkbox")) {
      this.#toggleSelection(position);
    } else {
      this.cursor = position;
      this.#setSelection([this.ids[position]]);
    }
  }

  #layOut() {
    const width = this.#canvas.clientWidth;
    if (width === 0) return;
    const columnCount = Math.max(1, Math.floor(width / MIN_TILE_WIDTH));
    const tileWidth = Math.floor(width / columnCount);
    const isResized = columnCount !== this.#columnCount || tileWidth !== this.#tileWidth;
    this.#columnCount = columnCount;
    this.#tileWidth = tileWidth;
    this.#canvas.style.height = `${Math.ceil(this.ids.length / columnCount) * this.#tileHeight}px`;
    this.#canvas.style.setProperty("--tile-width", `${tileWidth}px`);
    this.#canvas.style.setProperty("--tile-height", `${this.#tileHeight}px`);
    if (isResized) this.#removeTiles();
    this.render();
  }

  #removeTiles() {
    this.#tilesByPosition.clear();
    this.#canvas.replaceChildren();
  }

  #renderTiles({ updateExisting }) {
    const { scrollTop, clientHeight } = this.#viewport;
    const firstRow = Math.max(0, Math.floor(scrollTop / this.#tileHeight) - OVERSCAN_ROW_COUNT);
    const endRow = Math.ceil((scrollTop + clientHeight) / this.#tileHeight) + OVERSCAN_ROW_COUNT;
    const start = firstRow * this.#columnCount;
    const end = Math.min(this.ids.length, endRow * this.#columnCount);

    for (const [position, tile] of this.#tilesByPosition) {
      if (position >= start && position < end) continue;
      tile.remove();
      this.#tilesByPosition.delete(position);
    }
    for (let position = start; position < end; position += 1) {
      const existingTile = this.#tilesByPosition.get(position);
      if (!existingTile || updateExisting) this.#updateTile(existingTile ?? this.#addTile(position), position);
    }
    this.#loadThumbnails();
  }

  #addTile(position) {
    const tile = this.#callbacks.createTile(this.ids[position]);
    Object.assign(tile, { id: `tile-${this.ids[position]}`, role: "option", ondblclick: this.#callbacks.onOpen });
    tile.onclick = (event) => this.#handleClick(event, position);
    tile.style.left = `${(position % this.#columnCount) * this.#tileWidth}px`;
    tile.style.top = `${Math.floor(position / this.#columnCount) * this.#tileHeight}px`;
    this.#tilesByPosition.set(position, tile);
    this.#canvas.append(tile);
    return tile;
  }

  #updateTile(tile, position) {
    tile.ariaSelected = String(this.selectedIds.has(this.ids[position]));
    tile.classList.toggle("is-current", position === this.cursor);
    this.#callbacks.updateTile(tile, this.ids[position]);
  }

  /** Request thumbnails only for tiles that still exist, so that fast scrolling builds up no backlog. */
  #loadThumbnails() {
    for (const [position, tile] of this.#tilesByPosition) {
      if (this.#loadCount >= MAX_CONCURRENT_LOADS) return;
      const image = tile.querySelector("img");
      if (image.hasAttribute("src")) continue;
      this.#loadCount += 1;
      image.onload = image.onerror = () => {
        this.#loadCount -= 1;
        this.#loadThumbnails();
      };
      image.src = `thumbnails/${this.ids[position]}`;
    }
  }
}
