// The answer buttons of triage's tasks: the eight views around a car seen from above, and the reasons for "unusable".

import { button, el, kbd } from "../dom.js";

// Each entry is a label, its letter key on QWERTY and its digit on the number pad. They are in reading order.
const LAYOUT = [
  ["front-left", "Q", 7], ["front", "W", 8], ["front-right", "E", 9],
  ["left", "A", 4], ["unusable", "S", 5], ["right", "D", 6],
  ["rear-left", "Z", 1], ["rear", "X", 2], ["rear-right", "C", 3],
];

/** Creates the buttons, which call `onChoose(label, reason)`. The result has the same members as `classButtons`. */
export function viewButtons(session, onChoose) {
  const { reasons } = session.state;
  const labelButtons = new Map(LAYOUT.map(([label, letter]) =>
    [label, button(".answer", () => onChoose(label), label, session.keyboardLayout.hint(`Key${letter}`))]));
  const reasonButtons = reasons.map((reason, index) => button(".answer", () => onChoose("unusable", reason), reason, kbd(index + 1)));
  const car = el("img.car", { src: "/static/labelling/car.svg", alt: "A car seen from above, with its nose at the top" });
  return {
    element: el("div.answers", {},
      el("div.view-buttons", {}, LAYOUT.map(([label]) => (label === "unusable" ? car : labelButtons.get(label)))),
      el("div.reasons", {}, labelButtons.get("unusable"), reasonButtons),
      el("p.muted.definitions", {},
        "Click where the camera stands. Left and right are the car's own: with its nose toward the photo's left, it shows its left. ",
        el("b", {}, "Front"), " or ", el("b", {}, "rear"), " means that the camera is within the track width, and ",
        el("b", {}, "left"), " or ", el("b", {}, "right"), " that it is within the wheelbase. Other views are diagonal. A ",
        el("b", {}, "usable"), " photo shows the whole exterior, closed; a clipped tyre is fine.")),
    showSuggestions(photo) {
      const suggestedLabel = photo.suggestions[0]?.label;
      const suggestedReason = suggestedLabel === "unusable" ? photo.reason : photo.stored_reason;
      for (const [label, element] of labelButtons) element.classList.toggle("suggested", label === suggestedLabel);
      reasonButtons.forEach((element, index) => element.classList.toggle("suggested", reasons[index] === suggestedReason));
    },
    onKey({ code }) {
      const [label] = LAYOUT.find(([, letter, digit]) => code === `Key${letter}` || code === `Numpad${digit}`) ?? [];
      const pressed = labelButtons.get(label) ?? reasonButtons.find((_, index) => code === `Digit${index + 1}`);
      pressed?.click();
      return Boolean(pressed);
    },
  };
}
