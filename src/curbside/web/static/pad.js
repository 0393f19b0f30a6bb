// The answers for a view: a car from above with a position on every side, and the reasons for "unusable".

import { button, el, key } from "./dom.js";
import { keyHint } from "./keyboard.js";
import { session } from "./session.js";

// In reading order. Keys go by where they lie on the keyboard, whatever its language.
const POSITIONS = [
  ["front-left", "Q", 7], ["front", "W", 8], ["front-right", "E", 9],
  ["left", "A", 4], ["unusable", "S", 5], ["right", "D", 6],
  ["rear-left", "Z", 1], ["rear", "X", 2], ["rear-right", "C", 3],
];

export function viewPad(choose) {
  const places = new Map(POSITIONS.map(([label, letter]) => [label, button(".answer", () => choose(label), label, keyHint(`Key${letter}`))]));
  const reasons = new Map(session.state.reasons.map((reason, position) =>
    [reason, button(".answer", () => choose("unusable", reason), reason, key(position + 1))]));
  const car = el("img.car", { src: "/static/car.svg", alt: "A car seen from above, its nose at the top" });
  return {
    element: el("div.answers", {},
      el("div.pad", {}, [...places].map(([label, place]) => (label === "unusable" ? car : place))),
      el("div.reasons", {}, places.get("unusable"), [...reasons.values()]),
      el("p.soft.definitions", {},
        "Click where the camera stands. Sides are the car's own: with its nose toward the picture's left, it shows its left. ",
        el("b", {}, "Front"), " or ", el("b", {}, "rear"), ": within the track width. ",
        el("b", {}, "Left"), " or ", el("b", {}, "right"), ": within the wheelbase. Otherwise a diagonal. ",
        el("b", {}, "Usable"), ": the whole exterior, closed; a clipped tyre is fine.")),
    suggest(photo) {
      const label = photo.suggestions[0]?.label;
      const markedReason = label === "unusable" ? photo.reason : photo.stored_reason;
      for (const [name, place] of places) place.classList.toggle("suggested", name === label);
      for (const [reason, place] of reasons) place.classList.toggle("suggested", reason === markedReason);
    },
    onKey({ code }) {
      const position = POSITIONS.find(([, letter, digit]) => code === `Key${letter}` || code === `Numpad${digit}`);
      const place = position ? places.get(position[0]) : [...reasons.values()][code.match(/^Digit(\d)$/)?.[1] - 1];
      place?.click();
      return Boolean(place);
    },
  };
}
