// The Grid screen, which shows similar photos under one suggested label. The user deselects the wrong ones and confirms.

import { button, el, emptyState, kbd, link, options, setChildren } from "../dom.js";
import { pluralise } from "../format.js";
import { classInput } from "./class_input.js";
import { REACTION_MILLISECONDS } from "./repeat_guard.js";
import { photoTile } from "./thumbnails.js";

export function gridScreen(root, session, undone) {
  const classSelect = el("select", { ariaLabel: "Which photos", onchange: () => loadGrid().catch(session.showError) });
  const tiles = el("div.tiles");
  const confirmText = el("span");
  let photos = [];
  let deselectedIds = new Set();
  let labelInput = null;
  const shownIds = () => photos.map((photo) => photo.id);
  const selectedPhotos = () => photos.filter((photo) => !deselectedIds.has(photo.id));

  function renderClassSelect() {
    const previousValue = classSelect.value;
    setChildren(classSelect, options([["", "Class with the fewest labels"], ...session.classNames]));
    if (session.classNames.includes(previousValue)) classSelect.value = previousValue;
  }

  async function loadGrid() {
    renderGrid(await session.post("grid", { label: classSelect.value || null }));
  }

  /** Replaces a grid that has been answered. If the next can't be fetched, the old one is still removed. */
  async function advanceToNextGrid() {
    await loadGrid().catch((error) => {
      renderGrid({ photos: [] });
      throw error;
    });
    const imagesDecoded = Promise.allSettled([...tiles.querySelectorAll("img")].map((image) => image.decode()));
    session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.grid, imagesDecoded);
  }

  function renderGrid(grid, initiallyDeselectedIds = []) {
    photos = grid.photos;
    deselectedIds = new Set(initiallyDeselectedIds);
    labelInput = classInput(session, { value: grid.label ?? "", onEnter: confirmGrid });
    setChildren(tiles, photos.map((photo) => photoTile(photo, () => toggleSelection(photo.id))));
    renderSelection();
    const question = [
      el("h2", {}, "Are these all"), labelInput.element,
      button(".primary", confirmGrid, confirmText, kbd("Enter")), button("", skipGrid, "Show others"),
    ];
    setChildren(root,
      el("div.row", {}, photos.length > 0 && question, el("span.grow"), classSelect),
      photos.length
        ? [el("p.muted", {}, "Click the wrong ones to leave them out. The Label screen will then ask about them one at a time."), tiles]
        : emptyState("No unlabelled photos for a grid", el("p", {}, "Choose another class, or ", link("#label", "label one at a time"), ".")));
  }

  function toggleSelection(id) {
    if (deselectedIds.has(id)) deselectedIds.delete(id);
    else deselectedIds.add(id);
    renderSelection();
  }

  function renderSelection() {
    for (const tile of tiles.children) tile.classList.toggle("deselected", deselectedIds.has(tile.dataset.photo));
    setChildren(confirmText, `Confirm ${pluralise(selectedPhotos().length, "photo")}`);
  }

  function removePhotos(ids) {
    photos = photos.filter((photo) => !ids.includes(photo.id));
    for (const tile of [...tiles.children]) if (ids.includes(tile.dataset.photo)) tile.remove();
    renderSelection();
    if (!photos.length) advanceToNextGrid().catch(session.showError);
  }

  function confirmGrid() {
    session.changeIfIdle(async () => {
      const answer = { label: labelInput.requireClass(), screen: "grid", shown: shownIds() };
      await session.saveAnswer(selectedPhotos(), answer, (conflict) => removePhotos(conflict.changed));
      await advanceToNextGrid();
    });
  }

  function skipGrid() {
    session.changeIfIdle(async () => {
      await session.post("pass-grid", { photos: selectedPhotos().map((photo) => photo.id), shown: shownIds(), label: labelInput.text() });
      await advanceToNextGrid();
    });
  }

  renderClassSelect();
  if (undone) renderGrid(undone, undone.photos.map((photo) => photo.id).filter((id) => !(id in undone.picked)));
  else loadGrid().catch(session.showError);
  return {
    leasedPhotos: shownIds,
    onClassesChanged: renderClassSelect,
    onLeasesLost(ids) {
      session.showStatus(`${pluralise(ids.length, "photo")} of this grid went to another tab`);
      removePhotos(ids);
    },
    onKey(event) {
      if (event.key !== "Enter" || !photos.length || event.target.matches("button, a")) return false;
      confirmGrid();
      return true;
    },
  };
}
