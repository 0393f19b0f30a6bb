// Small photos side by side, and pages of them.

import { button, el } from "./dom.js";

export const labelWithReason = ({ label, stored_reason: reason }) => (reason ? `${label}: ${reason}` : label);

export function tile(photo, onclick, ...caption) {
  const image = el("img", { src: `/photos/${photo.id}?size=small`, alt: "Can't be read" });
  const face = onclick ? button(".face", onclick, image) : el("a.face", { href: `/photos/${photo.id}`, target: "_blank" }, image);
  const figure = el("figure", { title: photo.name }, face, caption.length > 0 && el("figcaption", {}, ...caption));
  figure.dataset.photo = photo.id;
  return figure;
}

export function pager(page, pages, go) {
  const step = (text, to) => Object.assign(button(".step", () => go(to), text), { disabled: to < 0 || to >= pages });
  return pages > 1 && el("div.row", {}, step("Previous", page - 1),
    el("span.soft", {}, `Page ${page + 1} of ${pages.toLocaleString("en")}`), step("Next", page + 1));
}
