// The tiles that show photos side by side in Grid, Review and Browse.

import { button, el } from "../dom.js";

/** Returns a photo's label as text, with the reason if a person gave one for "unusable". */
export const labelWithReason = ({ label, stored_reason: reason }) => (reason ? `${label}: ${reason}` : label);

/** Creates a thumbnail with an optional caption. Without `onclick`, a click opens the photo in a new tab. */
export function photoTile(photo, onclick, ...caption) {
  const image = el("img", { src: `/photos/${photo.id}?size=small`, alt: "This photo can't be read." });
  const thumbnail = onclick ? button(".thumbnail", onclick, image) : el("a.thumbnail", { href: `/photos/${photo.id}`, target: "_blank" }, image);
  const tile = el("figure", { title: photo.name }, thumbnail, caption.length > 0 && el("figcaption", {}, ...caption));
  tile.dataset.photo = photo.id;
  return tile;
}
