// Labels that are probably wrong, the most suspicious first.

import { button, el, empty, fill, percent } from "./dom.js";
import { classField } from "./picker.js";
import { change, get, report, save } from "./session.js";
import { tile } from "./tiles.js";

export function reviewScreen(root) {
  const tiles = el("div.tiles.wide");
  const load = () => get("review").then(draw, report);

  function card(photo) {
    const rival = photo.suggestions.find((own) => own.label !== photo.label);
    const settle = (label) => change(async () => {
      await save("answer", { photos: [photo.id], label: label(), screen: "review" }, `Saved: ${label()}`, () => tiles.prepend(figure));
      figure.remove();
      if (!tiles.children.length) await load();
    });
    const other = Object.assign(classField(), { placeholder: "Another class", onchange: () => settle(other.chosen) });
    const figure = tile(photo, null,
      button(".answer.keep", () => settle(() => photo.label), el("span.clip", {}, "Keep ", el("b", {}, photo.label)), el("small", {}, photo.source)),
      button(".answer.switch", () => settle(() => rival.label), el("span.clip", {}, "Change to ", el("b", {}, rival.label)), el("small", {}, percent(rival.confidence))),
      other);
    return figure;
  }

  function draw({ photos }) {
    fill(tiles, photos.map(card));
    fill(root, photos.length
      ? [el("h2", {}, "Labels that may be wrong"), el("p.soft", {}, "The most suspicious come first, judged by a model that never saw the photo's group. Stop when they look right."), tiles]
      : empty("Nothing to review", el("p", {}, "Doubts need a few dozen labels. ", el("a", { href: "#label" }, "Label some photos"), ".")));
  }

  load();
  return { tick: () => tiles.children.length || load() };
}
