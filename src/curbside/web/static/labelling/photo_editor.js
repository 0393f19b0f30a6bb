// One large photo with its box and the task's answer buttons. The Label and Browse screens both use it.

import { button, el, kbd, setChildren } from "../dom.js";
import { percent } from "../format.js";
import { boxEditor } from "./box_editor.js";
import { classButtons } from "./class_buttons.js";
import { viewButtons } from "./view_buttons.js";

export const largeImage = (photo) => el("img", { src: `/photos/${photo.id}`, alt: "This photo can no longer be read." });

/**
 * Creates the editor. `onAnswer(photo, {label, reason, screen})` must save an answer, `screen` is the name that answers
 * and boxes are stored under, and `extraControls` are shown below the answer buttons.
 */
export function photoEditor(session, screen, onAnswer, ...extraControls) {
  const answerButtons = (session.isTriageTask ? viewButtons : classButtons)(session, answer);
  const viewer = boxEditor((box) => changeCurrentPhoto((photo) => saveBox(photo, box)));
  const caption = el("p.muted.truncate");
  const suggestion = el("div.suggestion");
  const element = el("div.photo-editor", {},
    el("div.viewer", {}, viewer.element, caption),
    el("div.panel", {}, suggestion, answerButtons.element,
      el("div.row", {}, extraControls, el("span.muted", {}, "Drag on the photo to correct its box."))));
  let currentPhoto = null;

  /** Shows a photo. After `show(null)`, the editor ignores all answers. */
  function show(photo) {
    currentPhoto = photo;
    if (!photo) return;
    element.dataset.photo = photo.id;
    photo.image ??= largeImage(photo);
    viewer.show(photo);
    setChildren(caption, [photo.name, ...photo.fields.map(([name, value]) => `${name}: ${value}`)].join(" · "));
    const [best] = photo.suggestions;
    const explanation = photo.blind ? "This held-out photo tests the model, so no suggestion is shown." : "There is no suggestion yet.";
    setChildren(suggestion, best
      ? button(".primary", acceptSuggestion, el("span.truncate", {}, `${best.label} · ${percent(best.confidence)}`), kbd("Enter"))
      : el("p.muted", {}, explanation));
    answerButtons.showSuggestions(photo);
  }

  /** Runs `change` on the photo that is on screen now. A box that is still being dragged is saved first. */
  function changeCurrentPhoto(change) {
    const photo = currentPhoto;
    if (!photo) return;
    session.changeIfIdle(async () => {
      const box = viewer.finishDrag();
      if (box) await saveBox(photo, box);
      await change(photo);
    });
  }

  async function saveBox(photo, box) {
    try {
      const { version } = await session.post("box", { photo: photo.id, box, version: photo.box_version, screen });
      Object.assign(photo, { box, box_version: version });
      session.showStatus("Saved: the box");
    } catch (error) {
      const [stored] = error.conflict?.photos ?? [];
      if (stored) Object.assign(photo, { box: stored.box, box_version: stored.box_version });
      throw error;
    } finally {
      if (photo === currentPhoto) viewer.show(photo);
    }
  }

  function answer(label, reason = null) {
    changeCurrentPhoto((photo) => onAnswer(photo, { label, reason, screen }));
  }

  function acceptSuggestion() {
    const label = currentPhoto?.suggestions[0]?.label;
    if (label !== undefined) answer(label, session.isTriageTask && label === "unusable" ? currentPhoto.reason : null);
  }

  /** Enter accepts the suggestion, and other keys go to the class buttons. Returns whether the key was used. */
  function onKey(event) {
    if (event.key !== "Enter" || event.target.matches("button, a")) return answerButtons.onKey(event);
    acceptSuggestion();
    return true;
  }

  return { element, show, changeCurrentPhoto, onKey };
}
