// Labels that are probably wrong, the most suspicious first.

import { classField } from "./class_field.js";
import { button, el, empty, fill, percent } from "./dom.js";
import { GLANCE_MILLISECONDS, ignoreRepeats } from "./repeats.js";
import { change, get, report, saveAnswer } from "./session.js";
import { labelWithReason, tile } from "./tiles.js";

export function reviewScreen(root, undone) {
  const tiles = el("div.tiles.wide");
  const load = (first = []) => get("review").then(({ photos }) =>
    draw([...first, ...photos.filter((photo) => !first.some(({ id }) => id === photo.id))]), report);

  function card(photo) {
    const rival = photo.suggestions.find(({ label }) => label !== photo.label);
    const showCurrent = ({ photos }) => {
      figure.replaceWith(...photos.filter(({ label }) => label !== null).map(card));
      ignoreRepeats(GLANCE_MILLISECONDS.list);
    };
    const settle = (label) => change(async () => {
      await saveAnswer([photo], { label: label(), screen: "review" }, showCurrent);
      figure.remove();
      if (!tiles.children.length) await load();
      ignoreRepeats(GLANCE_MILLISECONDS.list);
    });
    const settleAsTyped = () => settle(field.chosen);
    const field = classField({ placeholder: "Another class, then Enter", onEnter: settleAsTyped, onPick: settleAsTyped });
    const figure = tile(photo, null,
      button(".answer.keep", () => settle(() => photo.label), el("span.clip", {}, "Keep ", el("b", {}, labelWithReason(photo))), el("small", {}, photo.source)),
      rival && button(".answer.switch", () => settle(() => rival.label), el("span.clip", {}, "Change to ", el("b", {}, rival.label)), el("small", {}, percent(rival.confidence))),
      field.element);
    figure.classList.toggle("undone", Boolean(undone?.photos.includes(photo)));
    return figure;
  }

  function draw(photos) {
    fill(tiles, photos.map(card));
    fill(root, photos.length
      ? [el("h2", {}, "Labels that may be wrong"), el("p.soft", {}, "The most suspicious come first, judged by a model that never saw the photo's group. Stop when they look right."), tiles]
      : empty("Nothing to review", el("p", {}, "Doubts need a few dozen labels. ", el("a", { href: "#label" }, "Label some photos"), ".")));
  }

  let loading = load(undone?.photos);
  return { tick: () => loading.then(() => tiles.children.length || (loading = load())) };
}
