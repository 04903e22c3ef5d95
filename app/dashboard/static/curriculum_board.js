// Shows the curriculum's stages as rows of faces. Dragging a face to another stage, or clicking it, pins it.

// Pixels, as in curriculum_board.css.
const TILE_PITCH = 72;
const STAGE_HEADER_WIDTH = 190;
const MIN_UNPINNED_TILES = 4;

function formatDifficulty(difficulty, stageCount) {
  if (stageCount === 1) return "All";
  if (difficulty === 0) return "Easiest";
  if (difficulty === stageCount - 1) return "Hardest";
  const label = 2 * difficulty < stageCount ? "Easier" : "Harder";
  return stageCount > 4 ? `${label} (${difficulty + 1} of ${stageCount})` : label;
}

/** Returns every pinned face, followed by evenly spaced others up to `capacity` in all. */
function selectVisibleFaces(faces, capacity) {
  const pinnedFaces = faces.filter((face) => face.pinned);
  const otherFaces = faces.filter((face) => !face.pinned);
  const count = Math.min(otherFaces.length, Math.max(capacity - pinnedFaces.length, MIN_UNPINNED_TILES));
  const stride = otherFaces.length / count;
  return [...pinnedFaces, ...Array.from({ length: count }, (_, index) => otherFaces[Math.floor(index * stride)])];
}

function openPinDialog(root, face, stages, sendEdit) {
  function createStageButtons(label, pinKind, target) {
    const sendPin = (stage) => sendEdit({ ...target, stage });
    return createElement(
      "div.choice",
      { role: "group", "aria-label": label },
      createCaption(label),
      stages.map((_, index) => createButton(`Stage ${index + 1}`, () => sendPin(index))),
      face.pinned === pinKind && createButton("Unpin", () => sendPin(null), { classes: "bad" }),
    );
  }

  const closeButton = createButton("Close", null, { shortcut: "Esc" });
  const dialog = createElement(
    "dialog",
    { onclose: () => dialog.remove(), onclick: (event) => event.target.closest("button") && dialog.close() },
    createElement("div.header", {}, createFaceImage(face.face), createElement("h3", {}, face.name), closeButton),
    createStageButtons("Pin this photo to", "photo", { person: face.person, tag: face.tag }),
    createStageButtons("Pin all of this person's photos to", "person", { person: face.person }),
  );
  root.append(dialog);
  dialog.showModal();
}

export default function renderBoard({ data: stages, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".root") ?? parentElement.appendChild(createElement("div.root"));
  const sendEdit = (edit) => setTriggerValue("edit", edit);
  const tileCapacity = Math.floor((root.clientWidth - STAGE_HEADER_WIDTH) / TILE_PITCH);
  let draggedFace;

  function createSwapButton(index, otherIndex, direction, arrow) {
    const order = stages.map((stage) => stage.difficulty);
    [order[index], order[otherIndex]] = [order[otherIndex], order[index]];
    const properties = {
      title: `Train ${direction}`,
      "aria-label": `Train stage ${index + 1} ${direction}`,
      disabled: !stages[otherIndex],
      onclick: () => sendEdit({ order }),
    };
    return createElement("button", properties, arrow);
  }

  function createTile(face) {
    const properties = {
      title: face.pinned ? `${face.name} (the ${face.pinned} is pinned)` : face.name,
      draggable: true,
      "data-tag": face.tag,
      ondragstart: () => (draggedFace = face),
      onclick: () => openPinDialog(root, face, stages, sendEdit),
    };
    const selector = face.pinned ? "button.tile.pinned" : "button.tile";
    return createElement(selector, properties, createFaceImage(face.face, face.name));
  }

  function createStageRow(stage, index) {
    const title = `Stage ${index + 1}`;
    const properties = {
      "aria-label": title,
      ondragover: (event) => draggedFace && event.preventDefault(),
      ondrop: () => sendEdit({ person: draggedFace.person, tag: draggedFace.tag, stage: index }),
    };
    const swapButtons = [
      createSwapButton(index, index - 1, "earlier", "↑"),
      createSwapButton(index, index + 1, "later", "↓"),
    ];
    const labels = [
      createElement("h3", {}, title),
      createElement("p", {}, formatDifficulty(stage.difficulty, stages.length)),
      createCaption(stage.photos),
    ];
    return createElement(
      "section.stage",
      properties,
      createElement("div.arrows", {}, swapButtons),
      createElement("div.title", {}, labels),
      createElement("div.strip", {}, selectVisibleFaces(stage.faces, tileCapacity).map(createTile)),
    );
  }

  // Only the rows are replaced, so an open dialog survives a rerun.
  root.querySelectorAll(".stage").forEach((row) => row.remove());
  root.prepend(...stages.map(createStageRow));
}
