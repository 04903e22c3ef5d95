// A keyboard-driven grid of review cards. A decision is displayed optimistically, and saves are sent in order.

const QUEUES = {
  labels: {
    title: "Labels",
    prompt: "Is the face on the left the person on the right?",
    emptyMessage: "No label is in doubt.",
    hasBulkActions: true,
  },
  copies: {
    title: "Duplicates",
    prompt: "Is the photo on the left a copy of the one on the right?",
    emptyMessage: "No duplicate needs checking.",
    hasBulkActions: true,
  },
  merges: {
    title: "Merges",
    prompt: "Are these two names one person?",
    emptyMessage: "No two names seem to be one person.",
  },
  splits: {
    title: "Splits",
    prompt: "Move the second person to their own name, or drop them.",
    emptyMessage: "No name seems to cover two people.",
    hasBulkActions: true,
  },
  names: {
    title: "Names",
    prompt: "Wikidata knows several people by each of these names.",
    emptyMessage: "No name is ambiguous.",
  },
  groups: {
    title: "Groups",
    prompt: "These group estimates were too unsure to use.",
    emptyMessage: "No group estimate waits for review.",
  },
  audit: {
    title: "Audit",
    prompt: "Kept faces, drawn at random. Your answers estimate how many wrong labels remain.",
    emptyMessage: "No kept face is left to audit.",
    hasBulkActions: true,
  },
};
const KEYBOARD_HINT = "Arrow keys move between cards. Each decision is saved at once, under your name.";
const MAX_ROWS = 6;
// Pixels, as review_grid.css lays them out.
const GRID_GAP = 10;
const CARD_TEXT_HEIGHT = 78;
const COMPACT_CARD_TEXT_HEIGHT = 44;
const FOOTER_HEIGHT = 26;

function filterUndecided(cards) {
  return cards.filter((card) => !card.chosen);
}

/** Returns the id of the face that a decision on `card` applies to, or null for a card about people. */
function getSelectedFaceId(card) {
  return card.state && card.faces[0];
}

class ReviewGrid {
  /** The component's data: a `queue` under Review or a `filter` under Browse, and the labels of `states`. */
  #view;
  /** The displayed cards, including decisions that are not saved yet. */
  #cards = [];
  #focusedIndex = 0;
  /** The server's latest version of each card, by key. */
  #serverCards = new Map();
  #cardElements = new Map();
  /** The keys of the cards to reconcile with `#serverCards` once no save is pending. */
  #staleKeys = new Set();
  #skippedKeys = new Set();
  /** One record per action: the page's `cards`, `focusedIndex`, `previousCards`, and later `savedCards`. */
  #undoStack = [];
  /** Under Browse, the cursor of every page up to the current one, and of the next page (null at the end). */
  #pageCursors = [0];
  #nextCursor;
  #queueLengths;
  #noiseText;
  #previousPerson;
  #isLoading = false;
  /** Is incremented by each load, so that the response to an earlier one is discarded. */
  #loadId = 0;
  #lastSave = Promise.resolve();
  #pendingSaveCount = 0;
  #listeners = new AbortController();
  #dataSignature;

  #tabs = createElement("div.tabs", { role: "tablist" });
  #toolbar = createElement("div.bar");
  #alert = createElement("div.alert", { role: "alert" });
  #grid = createElement("div.grid");
  #pane = createElement("aside.pane", { "aria-label": "Details" });
  #footer = createElement("div.footer.soft");
  #root;

  constructor(parent) {
    const mainColumn = createElement("div", {}, this.#grid, this.#footer);
    const layout = createElement("div.layout", {}, mainColumn, this.#pane);
    this.#root = createElement("div.root", {}, this.#tabs, this.#toolbar, this.#alert, layout);
    parent.append(this.#root);
    const options = { signal: this.#listeners.signal };
    document.addEventListener("keydown", (event) => this.#onKeyDown(event), options);
    window.addEventListener("beforeunload", (event) => this.#pendingSaveCount && event.preventDefault(), options);
  }

  /** Opens the view `data`, unless it equals the data of the previous call. */
  setData(data) {
    const signature = JSON.stringify(data);
    if (signature !== this.#dataSignature) this.#openView(data);
    this.#dataSignature = signature;
  }

  dispose() {
    this.#listeners.abort();
    this.#root.remove();
  }

  get #isBrowsing() {
    return Boolean(this.#view.filter);
  }

  get #focusedCard() {
    return this.#cards[this.#focusedIndex];
  }

  get #hasNextPage() {
    return this.#isBrowsing ? this.#nextCursor !== null : this.#cards.length > 0;
  }

  get #columnCount() {
    return getComputedStyle(this.#grid).gridTemplateColumns.split(" ").length;
  }

  /** The number of cards that fit the viewport, so that a bulk action covers no card that is out of view. */
  get #pageSize() {
    const cardWidth = (this.#grid.clientWidth + GRID_GAP) / this.#columnCount - GRID_GAP;
    const cardHeight = this.#isBrowsing ? cardWidth + COMPACT_CARD_TEXT_HEIGHT : cardWidth / 2 + CARD_TEXT_HEIGHT;
    const availableHeight = window.innerHeight - Math.max(0, this.#grid.getBoundingClientRect().top) - FOOTER_HEIGHT;
    const rowCount = Math.floor((availableHeight + GRID_GAP) / (cardHeight + GRID_GAP));
    return this.#columnCount * Math.min(MAX_ROWS, Math.max(1, rowCount));
  }

  // Loading

  #openView(view) {
    this.#view = view;
    this.#cards = [];
    this.#skippedKeys = new Set();
    this.#undoStack = [];
    this.#pageCursors = [0];
    this.#root.classList.toggle("compact", this.#isBrowsing);
    this.#grid.className = `grid ${view.queue ?? ""}`;
    this.#alert.textContent = "";
    this.#loadPage();
  }

  #openQueue(queue) {
    this.#openView({ ...this.#view, queue });
  }

  #setLoading(isLoading) {
    this.#isLoading = isLoading;
    this.#root.ariaBusy = isLoading;
  }

  async #loadPage() {
    const loadId = ++this.#loadId;
    this.#setLoading(true);
    try {
      await this.#lastSave;
      this.#renderControls(); // Before the page size is measured, as they move the grid.
      const cards = await (this.#isBrowsing ? this.#fetchSearchResults(loadId) : this.#fetchQueueCards());
      if (loadId !== this.#loadId) return;
      cards.forEach((card) => this.#serverCards.set(card.key, card));
      this.#renderPage(cards, 0);
    } catch (error) {
      this.#alert.textContent = error.message;
    }
    if (loadId === this.#loadId) this.#setLoading(false);
  }

  async #fetchQueueCards() {
    const { queue } = this.#view;
    const response = await postJson("queue", { queue, count: this.#pageSize, skip: [...this.#skippedKeys] });
    this.#queueLengths = response.waiting;
    this.#noiseText = response.noise;
    // The lengths come from cached statistics, which may be out of date.
    if (!response.cards.length && !this.#skippedKeys.size) this.#queueLengths[queue] = 0;
    return response.cards;
  }

  /** The server scans a bounded number of photos per request, so a selective filter may take several requests. */
  async #fetchSearchResults(loadId) {
    const pageSize = this.#pageSize;
    const firstCursor = this.#pageCursors.at(-1);
    const cards = [];
    let cursor = firstCursor;
    while (cursor !== null && cards.length < pageSize && loadId === this.#loadId) {
      if (cursor !== firstCursor) this.#footer.textContent = `Searching: ${cards.length} found so far…`;
      const request = { filter: this.#view.filter, after: cursor, count: pageSize - cards.length };
      const response = await postJson("browse", request);
      cards.push(...response.cards);
      cursor = response.after;
    }
    if (loadId === this.#loadId) this.#nextCursor = cursor;
    return cards;
  }

  #loadNextPage() {
    if (this.#isLoading || !this.#hasNextPage) return;
    if (this.#isBrowsing) this.#pageCursors.push(this.#nextCursor);
    else filterUndecided(this.#cards).forEach((card) => this.#skippedKeys.add(card.key));
    this.#loadPage();
  }

  #loadPreviousPage() {
    if (this.#isLoading || !this.#isBrowsing || this.#pageCursors.length < 2) return;
    this.#pageCursors.pop();
    this.#loadPage();
  }

  // Rendering

  #renderPage(cards, focusedIndex) {
    this.#cards = cards.map((card) => ({ ...card }));
    this.#cardElements.clear();
    const elements = cards.length ? this.#cards.map((card) => this.#renderCard(card)) : [this.#createEmptyState()];
    this.#grid.replaceChildren(...elements);
    this.#root.classList.toggle("empty", !cards.length);
    this.#focusCard(focusedIndex);
  }

  #createEmptyState() {
    const createPlaceholder = (heading, nextStep) =>
      createElement("div.placeholder", {}, createElement("h3", {}, heading), nextStep);
    if (this.#isBrowsing) return createPlaceholder("No photo matches.", createCaption("Clear a filter to see more."));
    if (this.#skippedKeys.size) {
      const reloadButton = createButton("Show them again", () => this.#openView(this.#view));
      return createPlaceholder(`You passed over ${this.#skippedKeys.size}.`, reloadButton);
    }
    const nextQueue = Object.keys(QUEUES).find((queue) => this.#queueLengths[queue] && queue !== this.#view.queue);
    const nextStep = nextQueue
      ? createButton(`Go on to ${QUEUES[nextQueue].title}`, () => this.#openQueue(nextQueue))
      : createCaption("Next, freeze a dataset on the Datasets page. It takes in every decision.");
    return createPlaceholder(QUEUES[this.#view.queue].emptyMessage, nextStep);
  }

  #createCardContext(card) {
    return {
      isCompact: this.#isBrowsing,
      stateLabels: this.#view.states,
      onFocus: () => this.#focusCard(this.#cards.indexOf(card)),
      onSelectOption: (option) => this.#applyOption([card], option),
      onSelectFace: (faceId) => this.#updateCard(card, { faces: [faceId] }),
    };
  }

  #renderCard(card) {
    const element = renderCard(card, this.#cardElements.get(card.key), this.#createCardContext(card));
    element.classList.toggle("current", card === this.#focusedCard);
    this.#cardElements.set(card.key, element);
    return element;
  }

  #updateCard(card, changes) {
    Object.assign(card, changes);
    this.#renderCard(card);
    if (card === this.#focusedCard) this.#focusCard(this.#focusedIndex);
  }

  #focusCard(index) {
    this.#focusedIndex = Math.max(0, Math.min(index, this.#cards.length - 1));
    const card = this.#focusedCard;
    this.#cardElements.forEach((element, key) => element.classList.toggle("current", key === card?.key));
    this.#pane.replaceChildren(...(card ? createPaneContents(card, this.#createCardContext(card)) : []));
    this.#renderControls();
  }

  /** Renders the toolbar, the tabs and the footer. */
  #renderControls() {
    const canUndo = this.#undoStack.length > 0;
    const idleStatus = canUndo ? "Saved" : "";
    const statusText = this.#pendingSaveCount ? "Saving…" : idleStatus;
    const status = createElement("span.status.soft", { role: "status" }, statusText);
    const undoButton = createButton("Undo", () => this.#undoLastAction(), { shortcut: "U", disabled: !canUndo });
    const nextOptions = { shortcut: "N", disabled: !this.#hasNextPage };
    const nextButton = createButton("Next page", () => this.#loadNextPage(), nextOptions);
    if (this.#isBrowsing) {
      const pageLabel = createElement("span.prompt.soft", {}, `Page ${this.#pageCursors.length}`);
      const previousOptions = { shortcut: "P", disabled: this.#pageCursors.length < 2 };
      const previousButton = createButton("Previous", () => this.#loadPreviousPage(), previousOptions);
      this.#toolbar.replaceChildren(pageLabel, status, undoButton, previousButton, nextButton);
    } else {
      const promptText = (this.#view.queue === "audit" && this.#noiseText) || QUEUES[this.#view.queue].prompt;
      const prompt = createElement("span.prompt", {}, this.#cards.length > 0 && promptText);
      this.#toolbar.replaceChildren(prompt, status, ...this.#createBulkButtons(), undoButton, nextButton);
      this.#tabs.replaceChildren(...Object.keys(QUEUES).map((queue) => this.#createTab(queue)));
    }
    this.#footer.textContent = this.#cards.length ? KEYBOARD_HINT : "";
  }

  #createBulkButtons() {
    const cards = filterUndecided(this.#cards);
    if (!QUEUES[this.#view.queue].hasBulkActions || !cards.length) return [];
    return cards[0].offers.map((option) => {
      const label = option.label.includes(" ") ? `${option.label}: all` : `${option.label} all`;
      const shortcut = `⇧${option.key.toUpperCase()}`;
      return createButton(label, () => this.#applyOption(cards, option), { shortcut, classes: option.tone });
    });
  }

  #createTab(queue) {
    const length = this.#queueLengths?.[queue];
    return createElement(
      "button",
      { role: "tab", "aria-selected": queue === this.#view.queue, onclick: () => this.#openQueue(queue) },
      QUEUES[queue].title,
      length > 0 && createElement("b", {}, length.toLocaleString("en")),
    );
  }

  // Decisions

  #onKeyDown(event) {
    const isTyping = event.composedPath()[0].matches?.("input, textarea, select, [contenteditable], dialog *");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !this.#root.isConnected) return;
    const key = event.key.toLowerCase();
    const card = this.#focusedCard;
    const offset = { arrowleft: -1, arrowright: 1, arrowup: -this.#columnCount, arrowdown: this.#columnCount }[key];
    const option = card?.offers.find((candidate) => candidate.key === key);
    if (offset && this.#cards[this.#focusedIndex + offset]) {
      this.#focusCard(this.#focusedIndex + offset);
      this.#cardElements.get(this.#focusedCard.key).scrollIntoView({ block: "nearest" });
    } else if (event.repeat) {
      return; // Auto-repeat would decide cards that the reviewer has not seen.
    } else if (option) {
      const isBulkAction = event.shiftKey && card.state && !this.#isBrowsing;
      this.#applyOption(isBulkAction ? filterUndecided(this.#cards) : [card], option);
    } else if (key === "u") {
      this.#undoLastAction();
    } else if (key === "n") {
      this.#loadNextPage();
    } else if (key === "p") {
      this.#loadPreviousPage();
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Applies `option` to those of `candidateCards` that have it, as one action that can be undone. */
  async #applyOption(candidateCards, option) {
    const cards = candidateCards.filter((card) => card.offers.some(({ value }) => value === option.value));
    if (this.#isLoading || !cards.length) return;
    let person;
    if (option.value === "reassign") {
      const title = cards.length > 1 ? `Whose are these ${cards.length} faces?` : "Whose face is this?";
      person = await selectPerson(this.#root, title, this.#previousPerson);
      if (!person) return;
      this.#previousPerson = person;
    }
    this.#alert.textContent = "";
    const action = {
      cards: this.#cards,
      focusedIndex: this.#focusedIndex,
      previousCards: cards.map((card) => ({ ...card, faces: this.#serverCards.get(card.key).faces })),
    };
    const items = cards.map((card) => ({
      key: card.key,
      value: option.value,
      face: getSelectedFaceId(card),
      to: person,
    }));
    this.#undoStack.push(action);
    this.#adjustQueueLength(-filterUndecided(cards).length);
    this.#enqueueSave(action, () => items).then((savedCards) => (action.savedCards = savedCards));
    cards.forEach((card) => this.#updateCard(card, { chosen: option.value === "undo" ? null : option }));
    if (!this.#isBrowsing) await this.#focusNextUndecided();
  }

  /** If every card is decided, waits for the pending saves and loads the next page instead. */
  async #focusNextUndecided() {
    const cards = this.#cards;
    const undecidedIndices = [...cards.keys()].filter((index) => !cards[index].chosen);
    if (undecidedIndices.length) {
      this.#focusCard(undecidedIndices.find((index) => index > this.#focusedIndex) ?? undecidedIndices[0]);
      return;
    }
    this.#isLoading = true;
    await this.#lastSave;
    this.#isLoading = false;
    if (this.#cards === cards && cards.every((card) => card.chosen) && !this.#alert.textContent) this.#loadPage();
  }

  #undoLastAction() {
    const action = this.#undoStack.pop();
    if (!action) return;
    this.#loadId++; // Discards a page that is being loaded.
    this.#setLoading(false);
    this.#alert.textContent = "";
    this.#adjustQueueLength(filterUndecided(action.previousCards).length);
    const createUndoItem = (card, index) => ({
      key: card.key,
      made: action.savedCards[index].seen,
      value: card.chosen?.value,
      face: getSelectedFaceId(card),
    });
    this.#enqueueSave(action, () => action.savedCards && action.previousCards.map(createUndoItem));
    if (action.cards[0]?.key !== this.#cards[0]?.key) this.#renderPage(action.cards, action.focusedIndex);
    for (const previousCard of action.previousCards) {
      const card = this.#cards.find(({ key }) => key === previousCard.key);
      if (card) this.#updateCard(card, previousCard);
    }
    this.#focusCard(action.focusedIndex);
  }

  #adjustQueueLength(delta) {
    if (!this.#isBrowsing && this.#view.queue !== "audit") this.#queueLengths[this.#view.queue] += delta;
  }

  /**
   * Resolves to the saved cards, or to undefined if saving failed.
   * `getItems` is called after all earlier saves have finished, as it depends on their responses.
   * If it returns undefined, nothing is sent.
   */
  #enqueueSave(action, getItems) {
    this.#pendingSaveCount++;
    const isAudit = this.#view.queue === "audit";
    const result = this.#lastSave.then(async () => {
      let response = { cards: [] };
      try {
        const items = getItems()?.map((item) => ({ ...item, seen: this.#serverCards.get(item.key).seen }));
        if (items) response = await postJson("decide", { items, audit: isAudit });
      } catch (error) {
        response.problem = error.message;
      }
      this.#pendingSaveCount--;
      this.#handleSaveResponse(action, response);
      return response.problem ? undefined : response.cards;
    });
    // One more step than `result`, so that the caller's `then` runs before the next save.
    this.#lastSave = result.then(() => {});
    return result;
  }

  #handleSaveResponse(action, { cards, problem }) {
    cards.forEach((card) => this.#serverCards.set(card.key, card));
    if (problem) {
      this.#alert.textContent = `Not saved. ${problem}`;
      this.#undoStack = this.#undoStack.filter((other) => other !== action);
    }
    action.previousCards.forEach((card) => this.#staleKeys.add(card.key));
    if (this.#pendingSaveCount) return; // Reconciling now would hide a later decision on the same card.
    this.#cards.filter((card) => this.#staleKeys.has(card.key)).forEach((card) => this.#reconcileCard(card));
    this.#staleKeys.clear();
    this.#renderControls();
  }

  /** Updates `card` to the server's version, but keeps the images that would only be reshuffled by the decision. */
  #reconcileCard(card) {
    const { faces, beside, ...changes } = this.#serverCards.get(card.key);
    if (card.state) changes.faces = faces;
    if (card.state && card.title !== changes.title) changes.beside = beside;
    this.#updateCard(card, changes);
  }
}

const gridsByParent = new WeakMap();

export default function renderGrid({ data, parentElement }) {
  if (!gridsByParent.has(parentElement)) gridsByParent.set(parentElement, new ReviewGrid(parentElement));
  const grid = gridsByParent.get(parentElement);
  grid.setData(data);
  return () => {
    grid.dispose();
    gridsByParent.delete(parentElement);
  };
}
