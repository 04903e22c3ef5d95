// Renders a review card, and the details pane of the focused card. api/cards.py documents a card's fields.

const MAX_PHOTO_HEIGHT = 230;

function createFaceTiles(faceIds, title) {
  const images = faceIds.map((faceId) => createFaceImage(faceId));
  return createElement(faceIds.length > 1 ? "div.tiles.four" : "div.tiles", { title }, images);
}

function createFaceRow(faceIds) {
  return createElement("div.images.row", {}, faceIds.map((faceId) => createFaceImage(faceId)));
}

/** The card's faces, or its whole photo if that has no face. */
function createSubjectTile(card) {
  if (card.faces.length) return createFaceTiles(card.faces, card.title);
  if (!card.photo) return createElement("div.tiles.blank", {}, "No picture");
  return createElement("div.tiles", {}, createElement("img", { src: `/photo/${card.photo.hash}?small`, alt: "" }));
}

function createReferenceTile(card) {
  if (!card.beside.length) return createElement("div.tiles.blank", {}, "No other photo");
  return createFaceTiles(card.beside, card.beside_title);
}

function createCardImages(card, isCompact) {
  const isAboutOnePerson = !card.state && !card.beside.length;
  if (isAboutOnePerson) return createFaceRow(card.faces);
  return createElement("div.images", {}, createSubjectTile(card), !isCompact && createReferenceTile(card));
}

function createOptionButtons(card, options, onSelectOption) {
  return options.map((option) => {
    const classes = card.chosen?.value === option.value ? `${option.tone}.selected` : option.tone;
    const shortcut = option.key.toUpperCase();
    const button = createButton(option.label, () => onSelectOption(option), { shortcut, classes });
    button.title = option.label;
    return button;
  });
}

function createCardFooter(card, { isCompact, stateLabels, onSelectOption }) {
  if (isCompact) {
    const note = createElement("span.clip", {}, card.state === "kept" ? "Kept" : card.note);
    return createElement(`div.line.state.${card.state}`, { title: stateLabels[card.state] }, note);
  }
  const options = card.offers.filter((option) => option.value !== "undo");
  return [
    createElement("div.soft.clip", {}, card.note),
    createElement("div.actions", {}, createOptionButtons(card, options, onSelectOption)),
  ];
}

/**
 * Returns the element of `card`, which replaces `previousElement` if there is one.
 * Unchanged images are reused, so that they neither flicker nor reload.
 */
function renderCard(card, previousElement, context) {
  const imageSignature = JSON.stringify([card.faces, context.isCompact || card.beside]);
  const images =
    previousElement?.dataset.images === imageSignature
      ? previousElement.querySelector(".images")
      : createCardImages(card, context.isCompact);
  const [kind] = card.key.split(":");
  const decisionClasses = card.chosen ? `decided.${card.chosen.tone}` : "";
  const title = createElement("strong.clip", { title: card.title }, card.title);
  const element = createElement(
    `article.card.${kind}.${decisionClasses}`,
    { onmousedown: context.onFocus, "aria-label": card.title, "data-key": card.key, "data-images": imageSignature },
    images,
    card.chosen && createElement(`span.badge.${card.chosen.tone}`, {}, card.chosen.done),
    createElement("div.line", {}, title, createElement("span.score", {}, card.score)),
    createCardFooter(card, context),
  );
  previousElement?.replaceWith(element);
  return element;
}

function createFaceBox(card, faceId, [left, top, right, bottom], onSelectFace) {
  const [width, height] = card.photo.size;
  const isSelected = card.faces.includes(faceId);
  const box = createElement(isSelected ? "button.box.selected" : "button.box", {
    title: isSelected ? "This face" : "This is the face that is meant",
    disabled: isSelected || !card.key.startsWith("face") || !card.offers.length,
    onclick: () => onSelectFace(faceId),
  });
  const insets = [top / height, 1 - right / width, 1 - bottom / height, left / width];
  box.style.inset = insets.map((fraction) => `${Math.max(0, 100 * fraction)}%`).join(" ");
  return box;
}

/** The whole photo, with a clickable box around each face. */
function createAnnotatedPhoto(card, onSelectFace) {
  const [width, height] = card.photo.size;
  const boxes = Object.entries(card.photo.boxes).map(([faceId, box]) =>
    createFaceBox(card, Number(faceId), box, onSelectFace),
  );
  const image = createElement("img", { src: `/photo/${card.photo.hash}`, alt: "The whole photo" });
  const frame = createElement("div.frame", {}, image, boxes);
  frame.style.aspectRatio = `${width} / ${height}`;
  frame.style.width = `min(100%, ${(MAX_PHOTO_HEIGHT * width) / height}px)`;
  const hint = boxes.length > 1 && createCaption("Click another face if that one is meant.");
  return createElement("div.photo", {}, frame, hint);
}

function createDetailRow({ label, text, link }) {
  const value = link ? createElement("a", { href: link, target: "_blank", rel: "noopener noreferrer" }, text) : text;
  return [createElement("dt", {}, label), createElement("dd", { title: text }, value)];
}

/** Returns the children of the details pane. */
function createPaneContents(card, { isCompact, stateLabels, onSelectOption, onSelectFace }) {
  const showsOptions = isCompact && card.offers.length > 0;
  const showsReferences = card.state && card.beside.length > 0;
  return [
    card.photo && createAnnotatedPhoto(card, onSelectFace),
    createElement("h3", {}, card.title),
    isCompact && createElement(`div.line.state.${card.state}`, {}, stateLabels[card.state]),
    createElement("p", {}, card.why),
    showsOptions && createElement("div.actions.wrap", {}, createOptionButtons(card, card.offers, onSelectOption)),
    showsReferences && createElement("div", {}, createCaption(card.beside_title), createFaceRow(card.beside)),
    card.facts.length > 0 && createElement("dl", {}, card.facts.flatMap(createDetailRow)),
    card.history.length > 0 && createElement("div.history", {}, card.history.map(createCaption)),
  ].filter(Boolean);
}
