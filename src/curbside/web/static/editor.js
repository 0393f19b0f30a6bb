// One large photo with its box and the task's answers. The Label screen and Browse both use it.

import { button, el, fill, key, percent } from "./dom.js";
import { viewPad } from "./pad.js";
import { classPicker } from "./picker.js";
import { announce, change, post, session } from "./session.js";
import { stage } from "./stage.js";

export const largeImage = (photo) => el("img", { src: `/photos/${photo.id}`, alt: "This photo can no longer be read." });

// `onAnswer(photo, {label, reason, screen})` saves an answer. `controls` go under the answers.
export function photoEditor(screen, onAnswer, ...controls) {
  const answers = (session.state.views ? viewPad : classPicker)(answer);
  const picture = stage((box) => changePhoto((photo) => saveBox(photo, box)));
  const [caption, verdict] = [el("p.soft.clip"), el("div.verdict")];
  const element = el("div.single", {},
    el("div.viewer", {}, picture.element, caption),
    el("div.panel", {}, verdict, answers.element,
      el("div.row", {}, controls, el("span.soft", {}, "Drag on the photo to correct its box."))));
  let shown = null;

  function show(photo) {
    shown = photo;
    if (!photo) return;
    element.dataset.photo = photo.id;
    photo.image ??= largeImage(photo);
    picture.show(photo);
    fill(caption, [photo.name, ...photo.fields.map((pair) => pair.join(": "))].join(" · "));
    const [best] = photo.suggestions;
    fill(verdict, best
      ? button(".primary", accept, el("span.clip", {}, `${best.label} · ${percent(best.confidence)}`), key("Enter"))
      : el("p.soft", {}, photo.blind ? "A random check of the model, so it suggests nothing." : "No suggestion yet."));
    answers.suggest(photo);
  }

  // Runs `work` on the photo that is on screen now. A box that is still being dragged is saved first, with that photo.
  function changePhoto(work) {
    const photo = shown;
    if (!photo) return;
    change(async () => {
      const box = picture.finishDrag();
      if (box) await saveBox(photo, box);
      await work(photo);
    });
  }

  async function saveBox(photo, box) {
    try {
      const { version } = await post("box", { photo: photo.id, box, version: photo.box_version, screen });
      Object.assign(photo, { box, box_version: version });
      announce("Saved: the box");
    } catch (error) {
      const [current] = error.conflict?.photos ?? [];
      if (current) Object.assign(photo, { box: current.box, box_version: current.box_version });
      throw error;
    } finally {
      if (photo === shown) picture.show(photo);
    }
  }

  function answer(label, reason = null) {
    changePhoto((photo) => onAnswer(photo, { label, reason, screen }));
  }

  function accept() {
    const label = shown?.suggestions[0]?.label;
    if (label !== undefined) answer(label, session.state.views && label === "unusable" ? shown.reason : null);
  }

  function onKey(event) {
    if (event.key !== "Enter" || event.target.matches("button, a")) return answers.onKey(event);
    accept();
    return true;
  }

  return { element, show, changePhoto, onKey };
}
