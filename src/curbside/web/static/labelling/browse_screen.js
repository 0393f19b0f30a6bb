// The Browse screen, where the user finds photos, labels a selection of them, or opens one to correct it.

import { button, el, emptyState, kbd, setChildren } from "../dom.js";
import { formatNumber, percent, pluralise } from "../format.js";
import { classInput } from "./class_input.js";
import { filterForm } from "./filter_form.js";
import { photoEditor } from "./photo_editor.js";
import { REACTION_MILLISECONDS } from "./repeat_guard.js";
import { labelWithReason, photoTile } from "./thumbnails.js";

/** Returns a caption with a photo's label and its source, or else with the model's suggestion. */
function labelCaption(photo) {
  if (photo.label !== null) return [el("b", {}, labelWithReason(photo)), ` ${photo.source}`];
  const [best] = photo.suggestions;
  return best ? `${best.label}? ${percent(best.confidence)}` : "no label";
}

/** Creates the Previous and Next buttons, unless there is only one page. Pages are numbered from 0. */
function pagination(page, pageCount, goToPage) {
  const pageButton = (text, target) =>
    Object.assign(button(".repeatable", () => goToPage(target), text), { disabled: target < 0 || target >= pageCount });
  return pageCount > 1 && el("div.row", {},
    pageButton("Previous", page - 1), el("span.muted", {}, `Page ${page + 1} of ${formatNumber(pageCount)}`), pageButton("Next", page + 1));
}

export function browseScreen(root, session, undone) {
  const { browse } = session;
  const { selection } = browse;
  let photos = [];
  let matchCount = 0;
  let latestRequestId = 0;
  let lastClickedIndex = null;
  let openIndex = null;
  let shownWorkingSet = null;

  const form = filterForm(session, browse.filters, (changedControl) => {
    if (changedControl === "words") browse.similarTo = null;
    goToPage(0);
  });
  const labelInput = classInput(session, { onEnter: labelSelection });
  const labelButton = button(".primary", labelSelection);
  const summary = el("span.inline");
  const selectionControls = el("span.inline");
  const results = el("div");
  const tiles = el("div.tiles");
  const undoneStrip = el("div.undone-photos", { hidden: !undone });
  const toolbar = el("div.row.toolbar", {}, summary, selectionControls, el("span.grow"), labelInput.element, labelButton);
  const scope = el("div.row", { id: "search-scope", hidden: true });
  const listView = el("div", {}, undoneStrip, form.element, scope, toolbar, results);

  const currentLabel = el("span", { id: "current-label" });
  const editor = photoEditor(session, "browse", correctLabel);
  const openPrevious = () => openPhoto(openIndex - 1);
  const openNext = () => openPhoto(openIndex + 1);
  const detailView = el("div.detail-view", { hidden: true },
    el("div.row", {},
      button("", closePhoto, "Back ", kbd("Esc")),
      button(".repeatable", openPrevious, "Previous ", kbd("←")),
      button(".repeatable", openNext, "Next ", kbd("→")),
      currentLabel),
    editor.element);

  /** Remembers the form's values, and returns them as the query of a search. */
  function readQuery() {
    browse.filters = form.values();
    const { lowest, highest } = browse.filters;
    return { ...browse.filters, lowest: lowest / 100, highest: (highest || 100) / 100, like: browse.similarTo?.id ?? "" };
  }

  /** Fetches and renders the current page, unless a newer request has been sent meanwhile. */
  async function loadPage() {
    const requestId = ++latestRequestId;
    const response = await session.get("browse", { ...readQuery(), page: browse.page });
    if (requestId !== latestRequestId) return;
    if (response.photos.length || browse.page === 0) return renderPage(response);
    browse.page = Math.max(0, response.pages - 1); // Labelling has emptied the last page.
    await loadPage();
  }

  function goToPage(page) {
    browse.page = page;
    undoneStrip.hidden = true;
    loadPage().then(() => session.showError(null), session.showError);
  }

  /** In a large workspace, says that the results are from the working set, and offers to search all of it. */
  function renderScope() {
    const { working_set: workingSet, photos: photoCount } = session.state;
    scope.hidden = !workingSet;
    if (!workingSet) return;
    const searchAll = () => session.changeIfIdle(() => session.post("search-workspace", { filters: readQuery() }));
    setChildren(scope,
      el("span.muted", {}, `These results are from the working set of ${pluralise(photoCount, "photo")}.`),
      button("", searchAll, `Search all ${formatNumber(workingSet.total)}`));
  }

  /** Shows the photos of a new working set, such as one that has the results of a search. */
  async function followWorkingSet() {
    const { working_set: workingSet, photos: photoCount, job } = session.state;
    const current = workingSet && JSON.stringify([workingSet.is_loading, photoCount, job?.number, job?.outcome]);
    if (current === shownWorkingSet || openIndex !== null) return;
    shownWorkingSet = current;
    renderScope();
    await loadPage();
  }

  function findSimilar(photo) {
    browse.similarTo = photo;
    goToPage(0);
  }

  function renderPage(response) {
    photos = response.photos;
    matchCount = response.total;
    lastClickedIndex = null;
    for (const photo of photos) if (selection.has(photo.id)) selection.set(photo.id, photo.version);
    setChildren(tiles, photos.map((photo, index) => photoTile(photo, (event) => toggleSelection(index, event.shiftKey),
      el("span.truncate", {}, labelCaption(photo)),
      el("div.spread", {}, button(".link", () => openFromList(index), "Open"), button(".link", () => findSimilar(photo), "Similar")))));
    const isRanked = browse.similarTo || browse.filters.words;
    setChildren(summary,
      el("b", { id: "total" }, `${isRanked ? "The best " : ""}${pluralise(matchCount, "photo")}`),
      browse.similarTo && button("", () => findSimilar(null), `Similar to ${browse.similarTo.name} ✕`));
    const noMatches = emptyState(session.state.working_set ? "No photo in the working set matches" : "No photo matches",
      el("p", {}, "Loosen a filter. Splits come from the latest run, and verdicts and views come from this command:"),
      el("code", {}, session.cliCommand("triage")));
    setChildren(results, photos.length ? tiles : noMatches, pagination(browse.page, response.pages, goToPage));
    renderSelection();
  }

  function renderSelection() {
    for (const tile of tiles.children) tile.classList.toggle("selected", selection.has(tile.dataset.photo));
    const offPageCount = selection.size - photos.filter((photo) => selection.has(photo.id)).length;
    labelButton.disabled = !selection.size;
    setChildren(labelButton, `Label ${formatNumber(selection.size)} selected`);
    setChildren(selectionControls,
      photos.length > 0 && button(".link", () => setSelected(photos, true), "Select this page"),
      matchCount > photos.length && button(".link", () => session.changeIfIdle(selectAllMatches), `Select all ${formatNumber(matchCount)}`),
      selection.size > 0 && button(".link", () => setSelected(selectedPhotos(), false), "Clear selection"),
      offPageCount > 0 && el("span.muted", { id: "selected-elsewhere" }, `${formatNumber(offPageCount)} selected but not shown here`));
  }

  function selectedPhotos() {
    return [...selection].map(([id, version]) => ({ id, version }));
  }

  function setSelected(changedPhotos, isSelected) {
    for (const { id, version } of changedPhotos) {
      if (isSelected) selection.set(id, version);
      else selection.delete(id);
    }
    renderSelection();
  }

  /** Selects or deselects a photo or, with `isRange`, every photo from the one that was clicked last. */
  function toggleSelection(index, isRange) {
    const anchor = isRange ? lastClickedIndex ?? index : index;
    setSelected(photos.slice(Math.min(anchor, index), Math.max(anchor, index) + 1), !selection.has(photos[index].id));
    lastClickedIndex = index;
  }

  async function selectAllMatches() {
    const matches = Object.entries(await session.get("matches", readQuery())).map(([id, version]) => ({ id, version }));
    // Photos that are on screen keep the version that is shown.
    setSelected([...matches, ...photos], true);
    if (matches.length < matchCount) {
      session.showStatus(`Selected the first ${pluralise(matches.length, "photo")}, which is the limit for one answer`);
    }
  }

  /** Asks before a person's or imported labels are replaced, since some selected photos may be out of sight. */
  async function confirmReplacement(label) {
    const labelledIds = selectedPhotos().filter(({ version }) => version).map(({ id }) => id);
    const replacedCount = labelledIds.length && await session.post("replaced-labels", { photos: labelledIds, label });
    return !replacedCount || confirm(`Label ${pluralise(selection.size, "photo")} as “${label}”? `
      + `This changes ${pluralise(replacedCount, "existing label")}, given by a person or imported. You can undo this.`);
  }

  function labelSelection() {
    session.changeIfIdle(async () => {
      const label = labelInput.requireClass();
      if (!await confirmReplacement(label)) return session.showStatus("Nothing was labelled");
      await session.saveAnswer(selectedPhotos(), { label, screen: "browse" }, (conflict) => {
        for (const id of conflict.changed) selection.delete(id);
        return loadPage();
      });
      selection.clear();
      undoneStrip.hidden = true;
      await loadPage();
    });
  }

  function openPhoto(index) {
    const photo = photos[index];
    if (!photo) return;
    openIndex = index;
    listView.hidden = true;
    detailView.hidden = false;
    setChildren(currentLabel, photo.label === null ? "No label" : ["Label: ", labelCaption(photo)]);
    editor.show(photo);
  }

  function openFromList(index) {
    openPhoto(index);
    session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.list);
  }

  function closePhoto() {
    listView.hidden = false;
    detailView.hidden = true;
    editor.show(null);
    tiles.children[openIndex]?.scrollIntoView({ block: "center" });
    openIndex = null;
  }

  /** Saves an answer for the open photo and returns to the list, or shows the photo's new label after a conflict. */
  async function correctLabel(photo, answer) {
    await session.saveAnswer([photo], answer, (conflict) => {
      Object.assign(photo, conflict.photos[0]);
      openPhoto(openIndex);
    });
    undoneStrip.hidden = true;
    await loadPage().finally(closePhoto);
    session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.list);
  }

  if (undone) {
    const restored = Object.entries(undone.picked);
    if (restored.length > 1 && !selection.size) for (const [id, version] of restored) selection.set(id, version);
    setChildren(undoneStrip, el("b", {}, `Undone for ${pluralise(restored.length, "photo")}`),
      el("div.strip", {}, undone.photos.map((photo) => photoTile(photo, null, el("span.truncate", {}, labelCaption(photo))))));
  }
  setChildren(root, listView, detailView);
  renderSelection();
  renderScope();
  loadPage().catch(session.showError);
  return {
    onPoll: followWorkingSet,
    onKey(event) {
      if (openIndex === null) return false;
      const navigate = { Escape: closePhoto, ArrowLeft: openPrevious, ArrowRight: openNext }[event.key];
      if (!navigate) return editor.onKey(event);
      navigate();
      return true;
    },
  };
}
