// The Review screen, which lists the labels that are likeliest to be wrong, for the user to keep or change.

import { button, el, emptyState, link, setChildren } from "../dom.js";
import { percent } from "../format.js";
import { classInput } from "./class_input.js";
import { REACTION_MILLISECONDS } from "./repeat_guard.js";
import { labelWithReason, photoTile } from "./thumbnails.js";

export function reviewScreen(root, session, undone) {
  const tiles = el("div.tiles.wide");

  /** Fetches the suspect labels and renders them after `pinnedPhotos`, which an undo has just restored. */
  function loadSuspects(pinnedPhotos = []) {
    const isNotPinned = (photo) => !pinnedPhotos.some(({ id }) => id === photo.id);
    return session.get("review").then(({ photos }) => render([...pinnedPhotos, ...photos.filter(isNotPinned)]), session.showError);
  }

  function reviewTile(photo) {
    function showCurrentLabel(conflict) {
      tile.replaceWith(...conflict.photos.filter(({ label }) => label !== null).map(reviewTile));
      session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.list);
    }

    // `getLabel` is called inside the change, so that any error that it throws is shown.
    function saveLabel(getLabel) {
      session.changeIfIdle(async () => {
        await session.saveAnswer([photo], { label: getLabel(), screen: "review" }, showCurrentLabel);
        tile.remove();
        if (!tiles.children.length) await loadSuspects();
        session.repeatGuard.ignoreRepeats(REACTION_MILLISECONDS.list);
      });
    }

    const alternative = photo.suggestions.find(({ label }) => label !== photo.label);
    const saveTypedLabel = () => saveLabel(labelInput.requireClass);
    const labelInput = classInput(session, { placeholder: "Another class, then Enter", onEnter: saveTypedLabel, onClick: saveTypedLabel });
    const tile = photoTile(photo, null,
      button(".answer.keep", () => saveLabel(() => photo.label),
        el("span.truncate", {}, "Keep ", el("b", {}, labelWithReason(photo))), el("small", {}, photo.source)),
      alternative && button(".answer.change", () => saveLabel(() => alternative.label),
        el("span.truncate", {}, "Change to ", el("b", {}, alternative.label)), el("small", {}, percent(alternative.confidence))),
      labelInput.element);
    tile.classList.toggle("undone", Boolean(undone?.photos.includes(photo)));
    return tile;
  }

  function render(photos) {
    setChildren(tiles, photos.map(reviewTile));
    if (photos.length) {
      setChildren(root,
        el("h2", {}, "Labels that may be wrong"),
        el("p.muted", {}, "The most suspicious come first, judged by a model that never saw the photo's group. Stop when they look right."),
        tiles);
    } else {
      setChildren(root, emptyState("Nothing to review",
        el("p", {}, "The model needs a few dozen labels before it can find wrong ones. ", link("#label", "Label some photos"), ".")));
    }
  }

  const firstLoad = loadSuspects(undone?.photos);
  return {
    async onPoll() {
      await firstLoad;
      if (!tiles.children.length) await loadSuspects();
    },
  };
}
